package top

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
)

// A Report is the answer to GET /v1/top. Its JSON form is a promise to users' scripts.
type Report struct {
	Rules []Rule `json:"rules"` // by name; only those that have a key to show
}

// A Rule has its keys with the most refused first, except that blocks set by hand lead the others.
type Rule struct {
	Name        string `json:"name"`
	Shadow      bool   `json:"shadow,omitempty"` // then its keys were not really refused
	Refused     []Key  `json:"refused"`
	Blocked     []Key  `json:"blocked"`
	MoreBlocked bool   `json:"moreBlocked,omitempty"` // the list had no room for some blocks that may still hold
}

// A Key is one caller under a rule.
type Key struct {
	Key       string    `json:"key"` // a credential is only a fingerprint, and the rest is a client's own text
	Refusals  int64     `json:"refusals"`
	Until     time.Time `json:"until,omitzero"`      // only in Blocked
	Estimated bool      `json:"estimated,omitempty"` // the block may end before Until
	Reset     Reset     `json:"reset"`
}

// A Reset is the body of the call to /v1/reset for a key.
type Reset struct {
	Rule string `json:"rule"`
	ID   string `json:"id"`
}

const (
	maxLabel = 100 // bytes

	// confirmTimeout bounds the time that a report spends on asking the storage about blocks.
	confirmTimeout = 2 * time.Second
)

// Report returns the lists of the rules in force. It confirms each block with the storage, since
// another instance may have lifted or lengthened it.
func (t *Tracker) Report(ctx context.Context, rules *engine.Engine) Report {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	report, now := Report{Rules: []Rule{}}, time.Now()
	all := t.copyLists(now)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		l := all[name]
		rule := Rule{Name: name, Refused: []Key{}, Blocked: []Key{}, MoreBlocked: l.unlistedUntil.After(now)}
		for _, e := range l.refused.ranked() {
			if c, inForce := rules.ChargeByKey(name, e.key); inForce {
				rule.Shadow, rule.Refused = c.Policy.Shadow, append(rule.Refused, t.describe(name, &e, now))
			}
		}
		for _, e := range l.blocked.ranked() {
			c, inForce := rules.ChargeByKey(name, e.key)
			if !inForce {
				continue
			}
			if d, known := blockedFor(ctx, c.Bucket); known {
				t.correctBlock(name, &e, d)
			}
			if e.until.After(now) {
				rule.Shadow, rule.Blocked = c.Policy.Shadow, append(rule.Blocked, t.describe(name, &e, now))
			}
		}
		if len(rule.Refused)+len(rule.Blocked) > 0 {
			report.Rules = append(report.Rules, rule)
		}
	}
	return report
}

// copyLists lets a report do its slow work without the lock that every refusal takes.
func (t *Tracker) copyLists(now time.Time) map[string]lists {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.decayLocked(now)
	all := make(map[string]lists, len(t.rules))
	for name, l := range t.rules {
		all[name] = lists{slices.Clone(l.refused), slices.Clone(l.blocked), l.unlistedUntil}
	}
	return all
}

func (l list) ranked() list {
	slices.SortFunc(l, func(a, b entry) int {
		switch {
		case a.outranks(&b):
			return -1
		case b.outranks(&a):
			return 1
		}
		return cmp.Compare(a.hash, b.hash) // the order of the keys would tell something of secret ones
	})
	return l
}

// correctBlock sets what is left of a block in a report's copy, and in the list unless that has had news since.
func (t *Tracker) correctBlock(rule string, copied *entry, left time.Duration) {
	var until time.Time
	if left > 0 {
		until = time.Now().Add(left)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if listed := t.rules[rule].findBlocked(copied.hash); listed != nil && listed.until.Equal(copied.until) {
		listed.until, listed.estimated = until, false
	}
	copied.until, copied.estimated = until, false
}

func (t *Tracker) describe(rule string, e *entry, now time.Time) Key {
	label := e.source.Label(engine.KeyOf(e.key))
	if len(label) > maxLabel {
		label = strings.ToValidUTF8(label[:maxLabel], "") + "..."
	}
	return Key{
		Key: label, Refusals: int64(math.Round(e.count)), Until: e.until.Round(time.Second).UTC(), Estimated: e.estimated,
		Reset: Reset{rule, t.ids.issue(e.key, now)},
	}
}

// blockedFor does not go by what this instance alone knows during an outage.
func blockedFor(ctx context.Context, b ratelimiter.Bucket) (d time.Duration, known bool) {
	r, err := b.Peek(ctx)
	if err == nil && r.Blocked {
		d, err = b.BlockedFor(ctx)
	}
	return d, err == nil && !r.Degraded
}
