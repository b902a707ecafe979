package web

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// The two fields of draft-ietf-httpapi-ratelimit-headers-10 are lists, with a member for each limit.

const maxInteger = 999_999_999_999_999 // of a structured field

type policy struct {
	name     string
	result   ratelimiter.Result
	inFlight bool
}

func eachIETF(d *requestlimit.Decision, add func(name, value string)) {
	policies := appendPolicies(make([]policy, 0, 4), d)
	if len(policies) == 0 {
		return
	}
	quotas, states := make([]byte, 0, 128), make([]byte, 0, 128)
	for i := range policies {
		quotas = appendQuota(appendMember(quotas, policies, i), &policies[i])
		states = appendState(appendMember(states, policies, i), &policies[i].result)
	}
	add(ietfPolicy, string(quotas))
	add(ietfState, string(states))
}

func appendPolicies(policies []policy, d *requestlimit.Decision) []policy {
	charges := d.Charges()
	if len(charges) < 2 || !Decided(d.Err) {
		if hasLimit(&d.Result, d.Err) {
			policies = append(policies, policy{cmp.Or(d.Name, "default"), d.Result, len(charges) == 1 && isInFlight(&charges[0])})
		}
		return policies
	}
	var last *requestlimit.Policy
	for i := range charges {
		switch c := &charges[i]; {
		case c.Policy.Shadow || !hasLimit(&c.Result, c.Err):
		case c.Policy != last:
			policies, last = append(policies, policy{c.Policy.Name, c.Result, isInFlight(c)}), c.Policy
		default: // another of the request's keys under the same limit
			p := &policies[len(policies)-1]
			p.result = ratelimiter.Results{p.result, c.Result}.Strictest()
		}
	}
	return policies
}

func isInFlight(c *requestlimit.Charge) bool { return c.Bucket.Algorithm() == algorithms.InFlight{} }

// appendMember begins a member with its name, and numbers a name that is already in the list.
func appendMember(text []byte, policies []policy, i int) []byte {
	if i > 0 {
		text = append(text, ", "...)
	}
	name := appendPrintable(make([]byte, 0, 32), policies[i].name)
	for _, earlier := range policies[:i] {
		if strings.EqualFold(earlier.name, policies[i].name) {
			name = strconv.AppendInt(append(name, '-'), int64(i+1), 10)
			break
		}
	}
	return strconv.AppendQuote(text, string(name)) // for printable ASCII, Go's quoting is a structured field's
}

// appendQuota restates a limit for a window of whole seconds, so 1 in 10 ms is 100 in 1 s.
func appendQuota(text []byte, p *policy) []byte {
	r := &p.result
	if p.inFlight {
		return append(appendParameter(text, 'q', int64(r.Limit)), `;qu="concurrent-requests"`...)
	}
	if r.Per == algorithms.Never {
		return appendParameter(text, 'q', int64(r.Limit))
	}
	window := Seconds(r.Per)
	quota := float64(r.Limit) * (float64(window) / r.Per.Seconds())
	// Per was rounded to a nanosecond, so 1 in a third of a second falls just short of 3.
	if nearest := math.Round(quota); math.Abs(nearest-quota) <= quota/float64(r.Per) {
		quota = nearest
	}
	return appendParameter(appendParameter(text, 'q', int64(min(quota, maxInteger))), 'w', window)
}

func appendState(text []byte, r *ratelimiter.Result) []byte {
	text = appendParameter(text, 'r', int64(r.Remaining))
	// Retry-After must not be earlier than t.
	if more := cmp.Or(r.RetryAfter, r.ResetAfter); more != algorithms.Never {
		text = appendParameter(text, 't', Seconds(more))
	}
	return text
}

func appendParameter(text []byte, name byte, n int64) []byte {
	return strconv.AppendInt(append(text, ';', name, '='), min(n, maxInteger), 10)
}
