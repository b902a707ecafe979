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

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/service"
)

// version is set by the linker in a release.
var version string

func main() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the drain

	command := service.Command{Version: version, Getenv: os.Getenv, Stdout: os.Stdout, Stderr: os.Stderr, Reload: hangups}
	os.Exit(command.Run(ctx, os.Args[1:]))
}
