// Package command reads the ratelimiter command line, and runs the service or one of the subcommands.
package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/replay"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/service"
)

// A Command is the program, with what it needs of its process.
type Command struct {
	Version        string // if empty, the module's
	Getenv         func(string) string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Reload         <-chan os.Signal
}

const usage = `ratelimiter enforces a file of rate limits for any backend.

Usage:
  ratelimiter [flags]        serve
  ratelimiter check FILE...  validate rule files, and print them in plain words;
                             with -mode or -upstream, also that the service can enforce them that way
  ratelimiter replay LOG...  run access logs through a rule file, or suggest limits from them
  ratelimiter show KEY       show the usage and any block of a key or an address, under each rule
  ratelimiter top            show whom a running service refuses most, and who is blocked

A rule file looks like this, and is reloaded when it changes or on SIGHUP:
  {"routes": [{"route": "/api/*", "limit": 10, "interval": "1m"}]}

In the default mode a backend asks about each of its requests, and gets 200 or 429:
  curl -i -H 'X-Original-Path: /api/items' -H 'X-Rate-Limit-Key: alice' http://127.0.0.1:4000

Flags:
`

// Run returns the exit code: 1 for a failure, 2 for a bad command line.
func (c Command) Run(ctx context.Context, args []string) int {
	return cli.ExitCode("ratelimiter", c.run(ctx, args), c.Stderr)
}

func (c Command) run(ctx context.Context, args []string) error {
	var cfg service.Config
	flags := flag.NewFlagSet("ratelimiter", flag.ContinueOnError)
	cfg.AddFlags(flags)
	printVersion := flags.Bool("version", false, "print the version")
	err := cli.Parse(flags, args, usage, c.Stdout)
	checking := err == nil && flags.Arg(0) == "check"
	if checking {
		err = cli.Parse(flags, flags.Args()[1:], usage, c.Stdout)
	}
	switch {
	case err != nil:
		return err
	case *printVersion:
		fmt.Fprintln(c.Stdout, "ratelimiter", cli.Version(c.Version))
		return nil
	case checking && flags.NArg() == 0:
		return c.check(&cfg, cmp.Or(cfg.File, service.DefaultFile))
	case checking:
		return c.check(&cfg, flags.Args()...)
	case flags.Arg(0) == "top":
		return c.printTop(ctx, &cfg, flags.Args()[1:])
	case flags.Arg(0) == "show":
		return c.printUsage(ctx, &cfg, flags.Args()[1:])
	case flags.Arg(0) == "replay":
		return replay.Command{Rules: cfg.File, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr}.Run(ctx, flags.Args()[1:])
	case flags.NArg() > 0:
		return cli.Usage(errors.New("the commands are check, replay, show and top; a rule file goes after -f"))
	}
	return service.Run(ctx, cfg, service.Process{Getenv: c.Getenv, Stdout: c.Stdout, Stderr: c.Stderr, Reload: c.Reload})
}

func (c Command) check(cfg *service.Config, paths ...string) error {
	var errs []error
	for _, path := range paths {
		file, err := cfg.Load(path)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		if len(paths) > 1 {
			fmt.Fprintf(c.Stdout, "%s: ", path)
		}
		fmt.Fprint(c.Stdout, file)
	}
	return errors.Join(errs...)
}
