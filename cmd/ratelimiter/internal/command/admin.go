package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/service"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/show"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/top"
)

const topUsage = `ratelimiter top shows the keys that a running service has refused most of late, and those that are blocked.
The service must have been started with -admin.

Flags:
`

const showUsage = `ratelimiter show KEY prints the usage, limit and block of a key or an address under every rule that could apply.
It asks a running service, which must have been started with -admin. Put commas between the values of a key that is a list.

Flags:
`

const (
	defaultAdmin = "127.0.0.1:4001"
	adminTimeout = 15 * time.Second
)

// printTop is the top command. outer has the flags that came before its name.
func (c Command) printTop(ctx context.Context, outer *service.Config, args []string) error {
	flags := flag.NewFlagSet("top", flag.ContinueOnError)
	admin := newAdminClient(flags, outer, c.Getenv)
	switch err := cli.Parse(flags, args, topUsage, c.Stdout); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return cli.Usage(errors.New("top takes only flags; the service's address goes after -admin"))
	}
	return printReport[top.Report](ctx, admin, c.Stdout, http.MethodGet, "/v1/top", nil)
}

// printUsage is the show command.
func (c Command) printUsage(ctx context.Context, outer *service.Config, args []string) error {
	flags := flag.NewFlagSet("show", flag.ContinueOnError)
	admin := newAdminClient(flags, outer, c.Getenv)
	var req show.Request
	flags.StringVar(&req.Plan, "plan", "", "the key's `plan` (default: each plan whose limit its usage would count against)")
	err := cli.Parse(flags, args, showUsage, c.Stdout)
	if err == nil && flags.NArg() > 0 { // flags may follow the key too
		req.Key = flags.Arg(0)
		err = cli.Parse(flags, flags.Args()[1:], showUsage, c.Stdout)
	}
	switch {
	case err != nil:
		return err
	case req.Key == "" || flags.NArg() > 0:
		return cli.Usage(errors.New("show takes one key or address, as in: ratelimiter show 203.0.113.7"))
	}
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	return printReport[show.Report](ctx, admin, c.Stdout, http.MethodPost, "/v1/show", body)
}

// An adminClient asks a running service.
type adminClient struct {
	address, tokenFlag, otherToken string
	asJSON                         bool
}

func newAdminClient(flags *flag.FlagSet, outer *service.Config, getenv func(string) string) *adminClient {
	a := &adminClient{otherToken: cmp.Or(outer.Token, getenv(service.TokenEnv))}
	flags.StringVar(&a.address, "admin", cmp.Or(outer.Admin, defaultAdmin), "the `address` that the service was given as -admin")
	flags.StringVar(&a.tokenFlag, "admin-token", "", "the service's bearer `token` (default $"+service.TokenEnv+")")
	flags.BoolVar(&a.asJSON, "json", false, "print JSON instead of a table")
	return a
}

type printable[Report top.Report | show.Report] interface {
	*Report
	WriteTable(w io.Writer, now time.Time, curl string) error
}

func printReport[Report top.Report | show.Report, Printable printable[Report]](ctx context.Context, a *adminClient, out io.Writer, method, path string, body []byte) error {
	base, ok := adminURL(a.address)
	if !ok {
		return cli.Usage(errors.New("-admin must be a host and a port, such as " + defaultAdmin))
	}
	token := strings.TrimSpace(cmp.Or(a.tokenFlag, a.otherToken))
	answer, err := call(ctx, method, base+path, token, body)
	if err != nil {
		return err
	}
	var report Report
	if err := json.Unmarshal(answer, &report); err != nil {
		return fmt.Errorf("reading the answer: %w", err)
	}
	if a.asJSON {
		return cli.WriteJSON(out, report)
	}
	curl := "curl " + base + "/v1/reset -H 'Content-Type: application/json'"
	if token != "" {
		curl += ` -H "Authorization: Bearer $` + service.TokenEnv + `"`
	}
	return Printable(&report).WriteTable(out, time.Now(), curl)
}

// adminURL takes whatever the service takes as -admin, where no host means every interface.
func adminURL(flag string) (base string, ok bool) {
	host, port, err := net.SplitHostPort(service.Address(strings.TrimSuffix(strings.TrimPrefix(flag, "http://"), "/")))
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	hostport := net.JoinHostPort(host, port)
	parsed, parseErr := url.Parse("http://" + hostport)
	return "http://" + hostport, err == nil && parseErr == nil && port != "" && parsed.Host == hostport
}

// call returns the body of an answer that is no error.
func call(ctx context.Context, method, url, token string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A bare Transport uses no proxy and follows no redirect, so the token goes only to this address.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s (%w); start the service with -admin, and give the same address here", request.Host, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)

	var failure struct{ Error string }
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized && token == "":
		return nil, fmt.Errorf("the service needs its token; set $%s, or give -admin-token", service.TokenEnv)
	case status == http.StatusUnauthorized:
		return nil, fmt.Errorf("the service refused the token; check $%s or -admin-token", service.TokenEnv)
	case response.Header.Get("Content-Type") != "application/json":
		return nil, fmt.Errorf("%s answered %d, and not as this release's admin listener does; give the address of the service's -admin, not of its -p", request.Host, status)
	case status != http.StatusOK && json.Unmarshal(answer, &failure) == nil:
		return nil, fmt.Errorf("the service answered %d: %s", status, cli.Printable(failure.Error))
	}
	return answer, err
}
