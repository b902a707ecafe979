package replay

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A demand is what one request asks of one key.
type demand struct {
	at, cost int64
	duration time.Duration // negative if it is not known
	status   int
	counts   bool // false if countStatus refunds it: it must fit, but spends nothing
}

// A trial is one key under another algorithm, as if its rule were the only one. An engine
// for each algorithm would take five times as long.
type trial struct {
	state        algorithms.State
	blockedUntil int64
}

// try reports whether a request would have passed, and from when the trial is as good as new.
func (t *trial) try(a algorithms.Algorithm, rule *rulefile.Rule, q *algorithms.Quota, d *demand) (allowed bool, endsAt int64) {
	if d.at < t.blockedUntil || d.cost > int64(algorithms.Capacity(a, *q)) {
		return false, t.blockedUntil
	}

	// A held request is charged as of when it fits, so those after it queue behind it.
	now := max(d.at, t.state.At)
	v := t.decide(a, q, d, now)
	if fits := arithmetic.SaturatingAdd(now, v.RetryAfter); v.RetryAfter > 0 && !rule.Shadow && fits-d.at <= int64(rule.Wait) {
		now, v = fits, t.decide(a, q, d, fits)
	}
	if v.RetryAfter > 0 {
		t.blockedUntil = arithmetic.SaturatingAdd(d.at, rule.Block)
	}
	return v.RetryAfter == 0, max(t.blockedUntil, arithmetic.SaturatingAdd(now, v.ResetAfter))
}

func (t *trial) decide(a algorithms.Algorithm, q *algorithms.Quota, d *demand, now int64) algorithms.Verdict {
	if !d.counts {
		if _, v := a.Decide(t.state, *q, algorithms.Request{Now: now}); d.cost <= v.Remaining {
			return v
		}
	}
	state, v := a.Decide(t.state, *q, algorithms.Request{Now: now, Cost: d.cost})
	if v.RetryAfter == 0 && d.cost > 0 {
		t.state, t.state.At = state, now
	}
	return v
}
