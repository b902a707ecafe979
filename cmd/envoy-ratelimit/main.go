// Command envoy-ratelimit is Envoy's global rate limit service. It takes the files and the
// environment of envoyproxy/ratelimit. Run it with -h, or see docs/envoy.md.
package main

import (
	"os"
	"runtime"
	_ "time/tzdata" // the image has no zone data, and a limit may name any zone

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/server"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// version is set by the linker in a release.
var version string

func main() {
	ctx, reload := daemon.Signals()

	// These pages are never touched. They space out the collections of a small heap, each of which shrinks the workers' stacks.
	ballast := make([]byte, 32<<20)

	command := server.Command{Version: version, Environ: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr, Reload: reload}
	args := os.Args[1:]
	if len(args) > 0 && args[0] == os.Args[0] {
		args = args[1:] // the original's image has no entry point, so its users name the command, and Docker appends that to ours
	}
	code := command.Run(ctx, args)
	runtime.KeepAlive(ballast)
	os.Exit(code)
}
