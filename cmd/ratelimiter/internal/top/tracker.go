// Package top keeps, for each rule, the keys that this instance has refused most of late and those
// that it knows to be blocked. Its memory is bounded, however many keys and rules there are.
//
// A key here is the Key of a charge. It may hold a secret, so only its label and an id leave the package.
package top

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

const (
	maxRefused = 20 // keys of one rule
	maxBlocked = 100

	halfLife   = 5 * time.Minute  // of a count
	decayEvery = 10 * time.Second // decay visits every key, so it is not done for each refusal
	minCount   = 0.5              // a lower count would be shown as 0
)

// A Tracker is safe for concurrent use.
type Tracker struct {
	seed maphash.Seed
	ids  *ids

	mu       sync.Mutex
	rules    map[string]*lists // by name; only those that have something listed
	unlisted *sketch
	used     budget
	decayed  time.Time
}

// lists are those of one rule. A key can be in both.
type lists struct {
	refused, blocked list
	unlistedUntil    time.Time // when the last of the blocks ends for which there was no room
}

// NewTracker returns an empty Tracker.
func NewTracker() *Tracker {
	return &Tracker{seed: maphash.MakeSeed(), ids: newIDs(), rules: map[string]*lists{}, unlisted: new(sketch), decayed: time.Now()}
}

// Refused counts a refusal, and notes the block if that was its cause.
func (t *Tracker) Refused(rule *rulefile.Rule, key string, r *ratelimiter.Result) {
	e, now := t.entryOf(rule, key), time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.decayLocked(now)

	l := t.rules[rule.Name]
	if listed := l.findRefused(e.hash); listed != nil {
		listed.count++
		e.count = listed.count
	} else {
		e.count = t.unlisted.add(e.hash)
		l = t.listRefusalLocked(rule.Name, &e)
	}

	if listed := l.findBlocked(e.hash); listed != nil {
		listed.count = max(listed.count+1, e.count)
		if r.Blocked && !listed.until.After(now) { // another instance has blocked it again
			listed.until, listed.estimated, listed.manual = now.Add(r.RetryAfter), true, false
		}
	} else if r.Blocked {
		e.until, e.estimated = now.Add(r.RetryAfter), true
		t.listBlockLocked(rule.Name, &e)
	}
}

// Blocked notes a block that this instance has started.
func (t *Tracker) Blocked(rule *rulefile.Rule, key string, d time.Duration, manual bool) {
	e, now := t.entryOf(rule, key), time.Now()
	e.until, e.manual = now.Add(d), manual
	t.mu.Lock()
	defer t.mu.Unlock()
	t.decayLocked(now)

	l := t.rules[rule.Name]
	if listed := l.findBlocked(e.hash); listed != nil {
		listed.manual = listed.manual || manual
		if e.until.After(listed.until) { // no block shortens another
			listed.until, listed.estimated = e.until, false
		}
		return
	}
	if refused := l.findRefused(e.hash); refused != nil {
		e.count = refused.count
	}
	t.listBlockLocked(rule.Name, &e)
}

func (t *Tracker) entryOf(rule *rulefile.Rule, key string) entry {
	return entry{hash: maphash.String(t.seed, key), key: key, source: rule.Key}
}

func (t *Tracker) listsLocked(rule string) *lists {
	l := t.rules[rule]
	if l == nil {
		l = new(lists)
		t.rules[rule] = l
	}
	return l
}

// listRefusalLocked returns the rule's lists, which may be nil if there was no room.
func (t *Tracker) listRefusalLocked(rule string, e *entry) *lists {
	if !t.used.admits(e) {
		return t.rules[rule]
	}
	l := t.listsLocked(rule)
	if added, dropped := l.refused.offer(e, maxRefused, &t.used); added {
		t.unlisted.remove(e.hash)
		t.unlisted.restore(dropped.hash, dropped.count)
	}
	return l
}

func (t *Tracker) listBlockLocked(rule string, e *entry) {
	l, unlistedUntil := t.rules[rule], e.until
	if t.used.admits(e) {
		l = t.listsLocked(rule)
		if added, dropped := l.blocked.offer(e, maxBlocked, &t.used); added {
			unlistedUntil = dropped.until
		}
	}
	if l != nil && unlistedUntil.After(l.unlistedUntil) {
		l.unlistedUntil = unlistedUntil
	}
}

func (l *lists) findRefused(hash uint64) *entry {
	if l == nil {
		return nil
	}
	return l.refused.find(hash)
}

func (l *lists) findBlocked(hash uint64) *entry {
	if l == nil {
		return nil
	}
	return l.blocked.find(hash)
}

// decayLocked lowers every count, and drops the keys that have decayed to nothing and the blocks that have ended.
func (t *Tracker) decayLocked(now time.Time) {
	elapsed := now.Sub(t.decayed)
	if elapsed < decayEvery {
		return
	}
	t.decayed = now
	factor := math.Exp2(-float64(elapsed) / float64(halfLife))
	t.unlisted.decay(factor)
	for rule, l := range t.rules {
		l.refused.decay(factor)
		l.blocked.decay(factor)
		l.refused.remove(func(e *entry) bool { return e.count < minCount }, &t.used)
		l.blocked.remove(func(e *entry) bool { return !e.until.After(now) }, &t.used)
		if len(l.refused)+len(l.blocked) == 0 {
			delete(t.rules, rule)
		}
	}
}

// Forget drops a key that has been reset.
func (t *Tracker) Forget(rule, key string) {
	hash := maphash.String(t.seed, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unlisted.remove(hash)
	t.removeLocked(rule, func(e *entry) bool { return e.hash == hash })
}

// KeepRulesOf drops the keys of the rules that a reload has removed, or has made start afresh.
func (t *Tracker) KeepRulesOf(rules *engine.Engine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for rule := range t.rules {
		t.removeLocked(rule, func(e *entry) bool {
			_, inForce := rules.ChargeByKey(rule, e.key)
			return !inForce
		})
	}
}

func (t *Tracker) removeLocked(rule string, unwanted func(*entry) bool) {
	if l := t.rules[rule]; l != nil {
		l.refused.remove(unwanted, &t.used)
		l.blocked.remove(unwanted, &t.used)
	}
}

// KeyOf returns the key that a [Report] gave this id to, or "" if the id is unknown.
func (t *Tracker) KeyOf(id string) string { return t.ids.keyOf(id, time.Now()) }
