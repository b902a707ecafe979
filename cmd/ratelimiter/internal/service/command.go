// Package service is the ratelimiter command.
package service

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
	"github.com/ratelimiter/ratelimiter/cmd/internal/version"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/replay"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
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
  ratelimiter check FILE...  validate rule files, and print them in plain words
  ratelimiter replay LOG...  run access logs through a rule file, or suggest limits from them
  ratelimiter top            show whom a running service refuses most, and who is blocked

A rule file looks like this, and is reloaded when it changes or on SIGHUP:
  {"routes": [{"route": "/api/*", "limit": 10, "interval": "1m"}]}

In the default mode a backend asks about each of its requests, and gets 200 or 429:
  curl -i -H 'X-Original-Path: /api/items' -H 'X-Rate-Limit-Key: alice' http://127.0.0.1:4000

Flags:
`

const (
	defaultFile = "./config/config.json"
	storageEnv  = "RATELIMITER_STORAGE"
	tokenEnv    = "RATELIMITER_ADMIN_TOKEN"
)

type config struct {
	file, listen, mode, upstream string
	upstreamHost                 hostSource
	storage, name                string
	tls                          store.TLSFiles
	maxKeys                      int
	timeout                      time.Duration
	admin, token                 string
	probes                       string
	shutdownDelay                time.Duration
	logDecisions, logJSON        bool
	version                      bool
}

func (c *config) flags() *flag.FlagSet {
	f := flag.NewFlagSet("ratelimiter", flag.ContinueOnError)
	f.StringVar(&c.file, "f", "", "the rule `file` (default "+defaultFile+", or sample rules if that does not exist)")
	f.StringVar(&c.listen, "p", "127.0.0.1:4000", "the `address` to listen on; :4000 is every interface, and a bare port is loopback")
	f.StringVar(&c.mode, "mode", defaultMode, "`who` asks: default (a backend), traefik, caddy or nginx")
	f.StringVar(&c.upstream, "upstream", "", "be a reverse proxy, and pass allowed requests to this `URL`")
	f.Func("upstream-host", "`whose` Host header the backend gets: client or upstream (default: client for http://, upstream for https://)", c.upstreamHost.set)
	f.StringVar(&c.storage, "storage", "", "`where` use is kept (default $"+storageEnv+", or else a file in the state directory):\n"+store.Forms)
	f.StringVar(&c.tls.CA, "storage-ca", "", "a PEM `file` of the authorities to trust for a rediss:// storage (default: the system's)")
	f.StringVar(&c.tls.Cert, "storage-cert", "", "a PEM `file` with the client certificate for a rediss:// storage")
	f.StringVar(&c.tls.Key, "storage-key", "", "a PEM `file` with that certificate's key")
	f.StringVar(&c.name, "name", "", "a `name` for these rules, to keep them apart from others in the same storage")
	f.IntVar(&c.maxKeys, "max-keys", 0, "the most keys that a file, memory or ristretto holds (default: the storage's own)")
	f.DurationVar(&c.timeout, "storage-timeout", 250*time.Millisecond, "how long the storage may be silent before the file's onFailure decides")
	f.StringVar(&c.admin, "admin", "", "serve health, metrics and the JSON API on this `address`; beyond loopback it needs a token")
	f.StringVar(&c.token, "admin-token", "", "the bearer `token` that -admin asks for (default $"+tokenEnv+")")
	f.StringVar(&c.probes, "probes", "", "serve /healthz and /readyz, and nothing else, on this `address`; it needs no token")
	f.DurationVar(&c.shutdownDelay, "shutdown-delay", 0, "how long to go on serving after SIGTERM, while /readyz fails")
	f.BoolVar(&c.logDecisions, "log-decisions", false, "log each decision, with its latency")
	f.BoolVar(&c.logJSON, "log-json", false, "log in JSON")
	f.BoolVar(&c.version, "version", false, "print the version")
	return f
}

// Run returns the exit code: 1 for a failure, 2 for a bad command line.
func (c Command) Run(ctx context.Context, args []string) int {
	err := c.run(ctx, args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(c.Stderr, "ratelimiter:", err)
	if cli.IsUsage(err) {
		fmt.Fprintln(c.Stderr, "Run ratelimiter -h for help.")
		return 2
	}
	return 1
}

func (c Command) run(ctx context.Context, args []string) error {
	var cfg config
	flags := cfg.flags()
	err := cli.Parse(flags, args, usage, c.Stdout)
	checking := err == nil && flags.Arg(0) == "check"
	if checking {
		err = cli.Parse(flags, flags.Args()[1:], usage, c.Stdout)
	}
	switch {
	case err != nil:
		return err
	case cfg.version:
		fmt.Fprintln(c.Stdout, "ratelimiter", version.Describe(c.Version))
		return nil
	case checking && flags.NArg() == 0:
		return c.check(cmp.Or(cfg.file, defaultFile))
	case checking:
		return c.check(flags.Args()...)
	case flags.Arg(0) == "top":
		return c.printTop(ctx, &cfg, flags.Args()[1:])
	case flags.Arg(0) == "replay":
		return replay.Command{Rules: cfg.file, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr}.Run(ctx, flags.Args()[1:])
	case flags.NArg() > 0:
		return cli.Usage(errors.New("the commands are check, replay and top; a rule file goes after -f"))
	}
	// The environment is not the flags' default, which -h would print. A secret
	// that came from a file often ends in a newline.
	cfg.storage = strings.TrimSpace(cmp.Or(cfg.storage, c.Getenv(storageEnv)))
	cfg.token = strings.TrimSpace(cmp.Or(cfg.token, c.Getenv(tokenEnv)))
	if err := cfg.validate(); err != nil {
		return cli.Usage(err)
	}
	var handler slog.Handler = slog.NewTextHandler(c.Stderr, nil)
	if cfg.logJSON {
		handler = slog.NewJSONHandler(c.Stderr, nil)
	}
	s := &service{Command: c, config: cfg, log: slog.New(handler)}
	slog.SetDefault(s.log) // for the warnings of the packages below
	return s.run(ctx)
}

func (c *config) validate() error {
	c.listen, c.admin, c.probes = address(c.listen), address(c.admin), address(c.probes)
	_, known := modes[c.mode]
	switch {
	case c.listen == "":
		return errors.New("-p needs an address, such as 127.0.0.1:4000")
	case !known:
		return fmt.Errorf("unknown -mode %q; use default, traefik, caddy or nginx", c.mode)
	case c.upstream != "" && c.mode != defaultMode:
		return errors.New("-upstream serves clients itself, so it takes no -mode; leave one out")
	case c.upstreamHost != "" && c.upstream == "":
		return errors.New("-upstream-host needs -upstream")
	case c.admin != "" && c.token == "" && !isLoopback(c.admin):
		return fmt.Errorf("-admin %s is beyond loopback, so it needs a token; set $%s, or use 127.0.0.1 (health checks can use -probes)", c.admin, tokenEnv)
	case c.shutdownDelay < 0 || c.shutdownDelay > maxShutdownDelay:
		return fmt.Errorf("-shutdown-delay must be from 0s to %v, got %v", maxShutdownDelay, c.shutdownDelay)
	case c.maxKeys < 0:
		return fmt.Errorf("-max-keys must not be negative, got %d", c.maxKeys)
	case c.timeout <= 0:
		return fmt.Errorf("-storage-timeout must be positive, got %v", c.timeout)
	}
	return nil
}

func address(flag string) string {
	if _, err := strconv.Atoi(flag); err == nil {
		return "127.0.0.1:" + flag
	}
	return flag
}

func (c Command) check(paths ...string) error {
	var errs []error
	for _, path := range paths {
		file, err := rulefile.Load(path)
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
