// Command envoy-ratelimit is Envoy's global rate limit service. It takes the files and the
// environment of envoyproxy/ratelimit. Run it with -h, or see docs/envoy.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	_ "time/tzdata" // the image has no zone data, and a limit may name any zone

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/server"
)

// version is set by the linker in a release.
var version string

func main() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the calls under way

	// These pages are never touched. They space out the collections of a small heap, each of which shrinks the workers' stacks.
	ballast := make([]byte, 32<<20)

	command := server.Command{Version: version, Environ: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr, Reload: hangups}
	code := command.Run(ctx, os.Args[1:])
	runtime.KeepAlive(ballast)
	os.Exit(code)
}
