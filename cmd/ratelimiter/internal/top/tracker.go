// Package top keeps, for each rule, a bounded list of the keys that this instance has refused
// most of late, or knows to be blocked.
//
// A key here is the Key of a charge. It may hold a secret, so only its label and an id leave the package.
package top

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A Tracker is safe for concurrent use.
type Tracker struct {
	secret []byte // without it, an id says nothing about its key

	mu    sync.Mutex
	lists map[string]*list // by the rule's name
}

// NewTracker returns an empty Tracker.
func NewTracker() *Tracker { return &Tracker{secret: []byte(rand.Text()), lists: map[string]*list{}} }

// Refused counts a refusal, and notes the block if that was its cause.
func (t *Tracker) Refused(rule *rulefile.Rule, key string, r *ratelimiter.Result) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entryLocked(rule, key, now)
	e.count++
	if r.Blocked && !e.until.After(now) { // another instance has blocked it
		e.until, e.estimated, e.manual = now.Add(r.RetryAfter), true, false
	}
}

// Blocked notes a block that this instance has started.
func (t *Tracker) Blocked(rule *rulefile.Rule, key string, d time.Duration, manual bool) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entryLocked(rule, key, now)
	e.manual = e.manual || manual
	if until := now.Add(d); until.After(e.until) { // no block shortens another
		e.until, e.estimated = until, false
	}
}

func (t *Tracker) entryLocked(rule *rulefile.Rule, key string, now time.Time) *entry {
	l := t.lists[rule.Name]
	if l == nil {
		l = &list{entries: map[string]*entry{}, decayed: now}
		t.lists[rule.Name] = l
	}
	return l.entryOf(key, rule, now)
}

// Forget drops a key that has been reset.
func (t *Tracker) Forget(rule, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lists[rule]; l != nil && l.entries[key] != nil {
		l.remove(l.entries[key])
	}
}

// KeepRulesOf drops the keys of the rules that a reload has removed, or has made start afresh.
func (t *Tracker) KeepRulesOf(rules *engine.Engine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for rule, l := range t.lists {
		for key, e := range l.entries {
			if _, inForce := rules.ChargeByKey(rule, key); !inForce {
				l.remove(e)
			}
		}
		if l.size == 0 {
			delete(t.lists, rule)
		}
	}
}

// KeyOf returns the key that a [Report] gave this id to, or "" if the rule's list no longer has it.
func (t *Tracker) KeyOf(rule, id string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lists[rule]; l != nil {
		for key, e := range l.entries {
			if !e.keptUntil.IsZero() && t.idOf(key) == id {
				return key
			}
		}
	}
	return ""
}

func (t *Tracker) idOf(key string) string {
	mac := hmac.New(sha256.New, t.secret)
	mac.Write([]byte(key))
	return hex.EncodeToString(mac.Sum(nil)[:8])
}
