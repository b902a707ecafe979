// Command ratelimiter enforces a file of rate limits for any backend: as a
// service that is asked about each request, behind a proxy's forward
// authentication, or as a reverse proxy of its own. Run it with -h, or see
// docs/service.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // the image has no zone data, and a rule may name any zone

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/service"
)

// version is set by the linker in a release.
var version string

func main() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	program := command.Command{Version: version, Getenv: os.Getenv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Reload: hangups}
	os.Exit(program.Run(untilSignal(), os.Args[1:]))
}

// untilSignal returns a context that ends on SIGINT or SIGTERM, and tells which.
func untilSignal() context.Context {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		var cause error
		if <-signals == syscall.SIGTERM {
			cause = service.ErrTerminated
		}
		signal.Stop(signals) // a second signal does not wait for the drain
		cancel(cause)
	}()
	return ctx
}
