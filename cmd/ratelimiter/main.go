// Command ratelimiter enforces a file of rate limits for any backend: as a
// service that is asked about each request, behind a proxy's forward
// authentication, or as a reverse proxy of its own. Run it with -h, or see
// docs/service.md.
package main

import (
	"os"
	_ "time/tzdata" // the image has no zone data, and a rule may name any zone

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
)

// version is set by the linker in a release.
var version string

func main() {
	ctx, reload := daemon.Signals()

	program := command.Command{Version: version, Getenv: os.Getenv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Reload: reload}
	os.Exit(program.Run(ctx, os.Args[1:]))
}
