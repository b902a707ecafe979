package replay

import (
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A tally is what is known of one rule so far.
type tally struct {
	rule             *rulefile.Rule
	matched, refused series
	held             int
	keys             map[string]*key

	compares            bool // whether other algorithms are tried
	refusedBy           [len(compared)]int
	keyless, otherQuota int // requests that lacked the rule's key; that had a plan's or an override's limit

	active  []*key // those that have a history
	sweepAt int
	free    []*history
}

// A key is kept to the end of the replay, so it is small.
type key struct {
	matched, refused int
	peak             int64
	first, last      int64    // refusals
	history          *history // nil while the key is as good as new
	refusedBy        uint8    // a bit for each of compared
	otherQuota       bool
}

func (k *key) refuse(at int64) {
	k.refused++
	if k.refused == 1 || at < k.first { // a held request is refused after later ones
		k.first = at
	}
	k.last = max(k.last, at)
}

// A history is as much of a key's past as still bears on its next request.
type history struct {
	meter  peakMeter
	trials *[len(compared)]trial
	endsAt int64
}

func newTally(rule *rulefile.Rule, compares bool) tally {
	return tally{rule: rule, compares: compares && !rule.InFlight()}
}

// addDemand counts a request that the rule matched, whatever becomes of it.
func (t *tally) addDemand(m *match, step int) *key {
	k := t.find(m.key, m.at)
	k.matched++
	if !m.sameRequest {
		t.matched.add(step)
	}
	if _, keyless := web.Unmark(m.key); keyless {
		t.keyless++
	}
	if own := &t.rule.Quota; m.quota.Limit != own.Limit || m.quota.Per != own.Per || m.quota.Burst != own.Burst {
		t.otherQuota++
		k.otherQuota = true
	}

	d, h := &m.demand, k.history
	d.counts = t.rule.CountStatus == nil || d.status == 0 || slices.Contains(t.rule.CountStatus, d.status)
	need, life := h.meter.measure(t.rule.Algorithm, &m.quota, d)
	k.peak, h.endsAt = max(k.peak, need), max(h.endsAt, arithmetic.SaturatingAdd(d.at, life))
	for i := 0; t.compares && i < len(compared); i++ {
		allowed, endsAt := h.trials[i].try(compared[i], t.rule, &m.quota, d)
		h.endsAt = max(h.endsAt, endsAt)
		if !allowed {
			t.refusedBy[i]++
			k.refusedBy |= 1 << i
		}
	}
	return k
}

// find returns a key that has a history.
func (t *tally) find(name string, now int64) *key {
	k := t.keys[name]
	if k == nil {
		if t.keys == nil {
			t.keys = map[string]*key{}
		}
		k = new(key)
		t.keys[strings.Clone(name)] = k
	}
	if k.history != nil {
		return k
	}
	if len(t.active) >= t.sweepAt {
		t.sweep(now)
	}
	if n := len(t.free); n > 0 {
		k.history, t.free = t.free[n-1], t.free[:n-1]
	} else {
		k.history = new(history)
		if t.compares {
			k.history.trials = new([len(compared)]trial)
		}
	}
	t.active = append(t.active, k)
	return k
}

// sweep takes back the histories that no longer matter. They are most of a key's memory.
func (t *tally) sweep(now int64) {
	t.active = slices.DeleteFunc(t.active, func(k *key) bool {
		if k.history.endsAt > now {
			return false
		}
		t.free, k.history = append(t.free, k.history), nil // it needs no clearing, since it is as good as new
		return true
	})
	t.sweepAt = 2*len(t.active) + 256
}

// compared are the algorithms that are tried in place of a rule's own.
var compared = [...]algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
	algorithms.CalendarWindow{},
}
