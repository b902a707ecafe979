package top

import (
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
	maxRefused = 20 // keys of one rule
	maxBlocked = 100
	maxLabel   = 100 // bytes

	// confirmTimeout bounds the time that a report spends on asking the storage about blocks.
	confirmTimeout = 2 * time.Second
)

// Report returns the lists of the rules in force. It confirms each block with the storage, since
// another instance may have lifted or lengthened it.
func (t *Tracker) Report(ctx context.Context, rules *engine.Engine) Report {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	report, now := Report{Rules: []Rule{}}, time.Now()
	for _, s := range t.selections(now) {
		rule := Rule{Name: s.rule, Refused: []Key{}, Blocked: []Key{}, MoreBlocked: s.moreBlocked}
		for _, e := range s.refused {
			if c, inForce := rules.ChargeByKey(s.rule, e.key); inForce {
				e.until, e.estimated = time.Time{}, false
				rule.Shadow, rule.Refused = c.Policy.Shadow, append(rule.Refused, t.describe(s.rule, &e))
			}
		}
		for _, e := range s.blocked {
			c, inForce := rules.ChargeByKey(s.rule, e.key)
			if !inForce {
				continue
			}
			if d, known := blockedFor(ctx, c.Bucket); known {
				t.correctBlock(s.rule, &e, d)
			}
			if e.until.After(now) {
				rule.Shadow, rule.Blocked = c.Policy.Shadow, append(rule.Blocked, t.describe(s.rule, &e))
			}
		}
		if len(rule.Refused)+len(rule.Blocked) > 0 {
			report.Rules = append(report.Rules, rule)
		}
	}
	return report
}

// A selection is a copy of what to show of a list. So a report does its slow work without the lock that every refusal takes.
type selection struct {
	rule             string
	refused, blocked []entry
	moreBlocked      bool
}

func (t *Tracker) selections(now time.Time) (all []selection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, rule := range slices.Sorted(maps.Keys(t.lists)) {
		l := t.lists[rule]
		l.decay(now)
		s := selection{rule: rule, moreBlocked: l.unlistedUntil.After(now)}
		for _, e := range l.ranked(func(*entry) bool { return false }) {
			if e.count >= minCount && len(s.refused) < maxRefused {
				e.keptUntil, s.refused = now.Add(keptFor), append(s.refused, *e)
			}
		}
		for _, e := range l.ranked(func(e *entry) bool { return e.manual }) {
			switch {
			case !e.until.After(now):
			case len(s.blocked) < maxBlocked:
				e.keptUntil, s.blocked = now.Add(keptFor), append(s.blocked, *e)
			default:
				s.moreBlocked = true
			}
		}
		all = append(all, s)
	}
	return all
}

// correctBlock sets what is left of a block in a report's copy, and in the list unless that has had news since.
func (t *Tracker) correctBlock(rule string, copied *entry, left time.Duration) {
	var until time.Time
	if left > 0 {
		until = time.Now().Add(left)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lists[rule]; l != nil {
		if listed := l.entries[copied.key]; listed != nil && listed.until.Equal(copied.until) {
			listed.until, listed.estimated = until, false
		}
	}
	copied.until, copied.estimated = until, false
}

func (t *Tracker) describe(rule string, e *entry) Key {
	label := e.source.Label(engine.KeyOf(e.key))
	if len(label) > maxLabel {
		label = strings.ToValidUTF8(label[:maxLabel], "") + "..."
	}
	return Key{
		Key: label, Refusals: int64(math.Round(e.count)), Until: e.until.Round(time.Second).UTC(), Estimated: e.estimated,
		Reset: Reset{rule, t.idOf(e.key)},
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
