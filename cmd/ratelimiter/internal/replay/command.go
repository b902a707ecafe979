package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

const usage = `ratelimiter replay runs access logs through a rule file, and tells whom it would have refused.

Usage:
  ratelimiter replay -f rules.json LOG...   judge the rules
  ratelimiter replay LOG...                 suggest limits for each client address

A log is in the default format of nginx, Apache, Caddy, Traefik, Envoy or AWS's load balancer,
and may be gzipped. Several are merged by time. With no LOG, or with -, it reads standard input.

Flags:
`

// A Command is "ratelimiter replay", with what it needs of its process.
type Command struct {
	Rules          string // the file, if -f came before the word "replay"
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run takes the arguments that follow "replay".
func (c Command) Run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("replay", flag.ContinueOnError)
	rules := flags.String("f", c.Rules, "the rule `file`; without one, limits are suggested")
	asJSON := flags.Bool("json", false, "print JSON instead of tables")
	page := flags.String("html", "", "also write a web page with charts to this `file`")

	stdin, _ := c.Stdin.(*os.File)
	logs, err := c.parseAnywhere(flags, args)
	switch {
	case err != nil:
		return err
	case len(logs) == 0 && isTerminal(stdin):
		return cli.Usage(errors.New("replay needs an access log, as in: ratelimiter replay -f rules.json access.log"))
	case len(logs) == 0:
		logs = []string{"-"}
	}
	if err := checkPage(*page); err != nil {
		return err
	}
	opts := Options{Logs: logs, Stdin: c.Stdin}
	if *rules != "" {
		if opts.Rules, err = rulefile.Load(*rules); err != nil {
			return err
		}
	}
	result, err := c.replay(ctx, opts)
	if errors.Is(err, context.Canceled) {
		return errors.New("the replay was interrupted")
	}
	if err != nil {
		return err
	}
	return errors.Join(c.print(result, *asJSON), writePage(result, *page))
}

// parseAnywhere lets flags follow the other arguments, which it returns.
func (c Command) parseAnywhere(flags *flag.FlagSet, args []string) (others []string, err error) {
	for {
		if err := cli.Parse(flags, args, usage, c.Stdout); err != nil || flags.NArg() == 0 {
			return others, err
		}
		if slices.Contains(args[:len(args)-flags.NArg()], "--") {
			return append(others, flags.Args()...), nil
		}
		others, args = append(others, flags.Arg(0)), flags.Args()[1:]
	}
}

func isTerminal(f *os.File) bool { return f != nil && term.IsTerminal(int(f.Fd())) }

// checkPage keeps "-html *.log", with the page's name forgotten, from overwriting a log.
func checkPage(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // nothing can be lost; writePage reports a bad path
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, 512))
	if err == nil && !bytes.HasPrefix(bytes.TrimSpace(start), []byte("<")) {
		return cli.Usage(fmt.Errorf("-html would overwrite %s, which is not a web page; give a name such as report.html", path))
	}
	return err
}

func (c Command) replay(ctx context.Context, opts Options) (*report.Report, error) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the engine's warnings are for a live server; the report has its own
	if stderr, _ := c.Stderr.(*os.File); isTerminal(stderr) {
		bar := progressbar.NewOptions64(-1, progressbar.OptionSetWriter(c.Stderr), progressbar.OptionSetDescription("replaying"),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
		defer bar.Clear() //nolint:errcheck // a bar that cannot be drawn is no reason to fail
		opts.Progress = func(read, total int64) {
			if total > 0 && total != bar.GetMax64() {
				bar.ChangeMax64(total)
			}
			_ = bar.Set64(read)
		}
	}
	return Run(ctx, opts)
}

func (c Command) print(result *report.Report, asJSON bool) error {
	if !asJSON {
		return result.WriteText(c.Stdout)
	}
	text, err := json.Marshal(result)
	if err == nil {
		_, err = fmt.Fprintln(c.Stdout, cli.VisibleJSON(text))
	}
	return err
}

func writePage(result *report.Report, path string) error {
	if path == "" {
		return nil
	}
	var page bytes.Buffer
	if err := result.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o600) // it names clients
}
