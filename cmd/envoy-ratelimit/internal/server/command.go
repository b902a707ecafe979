// Package server is the command envoy-ratelimit: its settings, its listeners and its reloads.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// A Command is the program, with what it needs of its process.
type Command struct {
	Version        string // if empty, the module's
	Environ        []string
	Stdout, Stderr io.Writer
	Reload         <-chan os.Signal
}

const usage = `envoy-ratelimit is Envoy's global rate limit service, in place of envoyproxy/ratelimit.

Usage:
  envoy-ratelimit            serve
  envoy-ratelimit check DIR  validate a folder of YAML files, and print its limits
  envoy-ratelimit -version

It reads the environment variables of envoyproxy/ratelimit. This serves the files in ./config, with no Redis:
  RUNTIME_ROOT=. BACKEND_TYPE=memory envoy-ratelimit
`

// Run returns the exit code: 1 for a failure, 2 for a bad command line.
func (c Command) Run(ctx context.Context, args []string) int {
	var err error
	switch {
	case len(args) == 0:
		err = c.serve(ctx)
	case len(args) == 2 && args[0] == "check":
		err = c.check(args[1])
	case args[0] == "-version" || args[0] == "--version":
		fmt.Fprintln(c.Stdout, "envoy-ratelimit", cli.Version(c.Version))
	case args[0] == "-h" || args[0] == "-help" || args[0] == "--help":
		fmt.Fprint(c.Stdout, usage)
	default:
		err = cli.Usage(errors.New("the only command is check DIR; the settings are environment variables"))
	}
	return cli.ExitCode("envoy-ratelimit", err, c.Stderr)
}

func (c Command) check(dir string) error {
	s, err := readSettings(c.Environ) // all, so that a switch from the original does not pass here and then fail to start
	if err != nil {
		return err
	}
	opts := s.Decide.Config
	files, err := config.List(dir, opts)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return fmt.Errorf("%s has no files, so nothing would be limited", dir)
	}
	loaded, err := config.Load(files, opts)
	if err != nil {
		return err
	}
	loaded.Print(c.Stdout)
	return nil
}

func (c Command) serve(ctx context.Context) (err error) {
	s := &server{Command: c}
	if s.settings, err = readSettings(c.Environ); err != nil {
		return err
	}
	if s.grpcTLS, err = s.GRPC.TLS.config(); err != nil {
		return err
	}
	s.log = daemon.NewLogger(c.Stderr, slog.Level(s.LogLevel), strings.EqualFold(s.LogFormat, "json"))
	if len(s.ignored) > 0 {
		s.log.Warn("these variables have no effect here, and change no decision", "names", s.ignored)
	}
	return s.run(ctx)
}
