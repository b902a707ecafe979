package command

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/service"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/top"
)

const topUsage = `ratelimiter top shows the keys that a running service has refused most of late, and those that are blocked.
The service must have been started with -admin.

Flags:
`

const (
	defaultAdmin = "127.0.0.1:4001"
	topTimeout   = 15 * time.Second
)

// printTop is the top command. outer has the flags that came before its name.
func (c Command) printTop(ctx context.Context, outer *service.Config, args []string) error {
	flags := flag.NewFlagSet("top", flag.ContinueOnError)
	admin := flags.String("admin", cmp.Or(outer.Admin, defaultAdmin), "the `address` that the service was given as -admin")
	tokenFlag := flags.String("admin-token", "", "the service's bearer `token` (default $"+service.TokenEnv+")")
	asJSON := flags.Bool("json", false, "print JSON instead of a table")
	switch err := cli.Parse(flags, args, topUsage, c.Stdout); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return cli.Usage(errors.New("top takes only flags; the service's address goes after -admin"))
	}
	base, ok := adminURL(*admin)
	if !ok {
		return cli.Usage(errors.New("-admin must be a host and a port, such as " + defaultAdmin))
	}
	token := strings.TrimSpace(cmp.Or(*tokenFlag, outer.Token, c.Getenv(service.TokenEnv)))
	report, err := fetchTop(ctx, base, token)
	if err != nil {
		return err
	}
	if *asJSON {
		return report.WriteJSON(c.Stdout)
	}
	curl := "curl " + base + "/v1/reset -H 'Content-Type: application/json'"
	if token != "" {
		curl += ` -H "Authorization: Bearer $` + service.TokenEnv + `"`
	}
	return report.WriteTable(c.Stdout, time.Now(), curl)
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

func fetchTop(ctx context.Context, base, token string) (report top.Report, err error) {
	ctx, cancel := context.WithTimeout(ctx, topTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/v1/top", nil)
	if err != nil {
		return report, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A bare Transport uses no proxy and follows no redirect, so the token goes only to this address.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return report, fmt.Errorf("no answer from %s (%w); start the service with -admin, and give top the same address", request.Host, err)
	}
	defer response.Body.Close()

	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized && token == "":
		return report, fmt.Errorf("the service needs its token; set $%s, or give -admin-token", service.TokenEnv)
	case status == http.StatusUnauthorized:
		return report, fmt.Errorf("the service refused the token; check $%s or -admin-token", service.TokenEnv)
	case status == http.StatusForbidden:
		return report, errors.New("the service refused the call; one that has no token answers only to localhost or a loopback address")
	case status != http.StatusOK || json.NewDecoder(response.Body).Decode(&report) != nil || report.Rules == nil:
		return report, fmt.Errorf("%s answered %d, and not with a list of keys; give the address of the service's -admin, not of its -p", request.Host, status)
	}
	return report, nil
}
