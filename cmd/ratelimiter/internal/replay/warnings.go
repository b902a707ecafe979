package replay

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// logFacts are what the log shows, and what some of its lines leave out.
type logFacts struct {
	requests, untrusted                        int // untrusted were forwarded by a proxy that is not in trustedProxies
	from, to                                   int64
	wholeSeconds, noDuration, noHost, noClient bool
	trustedProxy, untrustedProxy               netip.Addr // one of each, if any forwarded a request
}

func (f *logFacts) note(r *accesslog.Request) {
	f.requests++
	f.to = r.Time
	if f.from == 0 {
		f.from = r.Time
	}
	f.wholeSeconds = f.wholeSeconds || r.WholeSeconds
	f.noDuration = f.noDuration || r.Duration < 0
	f.noHost = f.noHost || r.Host == ""
}

func (r *replay) logWarnings(stats *accesslog.Stats) []string {
	warnings := stats.Warnings
	if stats.Late > 0 {
		warnings = append(warnings, fmt.Sprintf("Some lines (%s) were too far out of order, and were replayed at the time of the line before them.", humanize.Comma(int64(stats.Late))))
	}
	if r.log.noClient {
		warnings = append(warnings, `Some lines show no client address, so they count as one client, "local". Envoy logs one if use_remote_address is set.`)
	}
	// Any client can send the header, so a few that do prove nothing.
	if proxy := r.log.untrustedProxy; proxy.IsPrivate() || proxy.IsLoopback() || 4*r.log.untrusted > r.log.requests {
		warnings = append(warnings, fmt.Sprintf("Requests came through a proxy at %s, so all clients behind it count as one. List it in trustedProxies.", proxy))
	}
	return warnings
}

// roughBelow is the shortest time that a stamp of whole seconds measures to within a fifth.
const roughBelow = 5 * time.Second

func (r *replay) ruleWarnings(t *tally) (warnings []string) {
	if t.matched.total == 0 {
		return nil
	}
	rule, log := t.rule, &r.log
	refill := refillTime(&rule.Quota)
	switch {
	case rule.InFlight() && log.noDuration:
		warnings = append(warnings, "The log does not say how long requests took, so it cannot judge a limit on requests in flight.")
	case rule.InFlight() && log.wholeSeconds:
		warnings = append(warnings, "The log has only whole seconds, so it shows more requests in flight at once than there were.")
	case rule.InFlight() || rule.Quota.Limit == 0:
	case log.wholeSeconds && refill < time.Second:
		warnings = append(warnings, "The log has only whole seconds, so it cannot judge an allowance that comes back in less than a second. Expect fewer refusals than these.")
	case log.wholeSeconds && refill < roughBelow:
		warnings = append(warnings, "The log has only whole seconds, so these figures are rough.")
	case log.to-log.from < int64(rule.Quota.Per):
		warnings = append(warnings, fmt.Sprintf("The log covers less than %s, so the real peaks may be higher.", rulefile.FormatDuration(rule.Quota.Per)))
	}
	if rule.Wait > 0 && !rule.Shadow {
		warnings = append(warnings, "This rule makes requests wait. A key that only waited counts as refused in the peaks and lowest limits, "+
			"and the figures for each algorithm are estimates.")
	} else if i := slices.Index(compared[:], rule.Algorithm); t.compares && t.refusedBy[i] > t.refused.total && r.refused > t.refused.total {
		warnings = append(warnings, fmt.Sprintf("Other rules refused some of this rule's requests first. Alone, it would have refused %s.",
			humanize.Comma(int64(t.refusedBy[i]))))
	}
	if t.keyless > 0 {
		warnings = append(warnings, fmt.Sprintf("The log lacks the rule's key (the %s) in %s of %s requests. Those were counted by client address.",
			strings.TrimPrefix(rule.Key.Describe(), "for each "), humanize.Comma(int64(t.keyless)), humanize.Comma(int64(t.matched.total))))
	}
	if rule.Plans != nil && t.otherQuota == 0 {
		warnings = append(warnings, "The log shows no plan, so every request had the rule's own limit.")
	}
	if log.noHost && slices.ContainsFunc(rule.Routes, route.Pattern.HasHost) {
		warnings = append(warnings, "The log does not show the host, so requests to any host were counted.")
	}
	return warnings
}
