package top

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

const (
	// A list that outgrows this keeps its better half. So a key gains on a flood if it
	// has more than one in 500 of the refusals, and its count is never too high.
	listSize = 1024

	halfLife   = 5 * time.Minute  // of a count
	decayEvery = 10 * time.Second // decay visits every key, so it is not done for each refusal
	minCount   = 0.5              // a lower count would be shown as 0

	// keptFor is how long a key stays once a report has shown it, so that its id goes on working.
	keptFor = 15 * time.Minute
)

// A list is the keys of one rule.
type list struct {
	entries       map[string]*entry
	size          int // the sum of theirs
	decayed       time.Time
	unlistedUntil time.Time // when the last of the blocks ends for which there was no room
}

type entry struct {
	key   string
	count float64 // its refusals, decayed

	// source is the rule's as of the refusal. Labelled by that of a later file, a secret could pass for a name.
	source rulefile.Key

	added, keptUntil time.Time

	// The rest is only for a block.
	until     time.Time
	estimated bool // until comes from a refusal's RetryAfter, so the block may end sooner
	manual    bool
}

// size lets a long key count as several, since a client can make one of 64 KB.
func (e *entry) size() int { return 1 + len(e.key)/256 }

func (l *list) entryOf(key string, rule *rulefile.Rule, now time.Time) *entry {
	l.decay(now)
	e := l.entries[key]
	if e == nil {
		e = &entry{key: strings.Clone(key), source: rule.Key, added: now} // the key may be part of a request's buffer
		if l.size+e.size() > listSize {
			l.halve(now)
		}
		l.entries[e.key] = e
		l.size += e.size()
	}
	return e
}

func (l *list) remove(e *entry) {
	delete(l.entries, e.key)
	l.size -= e.size()
}

// mostRefusedFirst puts the older of two equals first, so that a flood does not reshuffle each report.
func mostRefusedFirst(a, b *entry) int {
	if a.count != b.count {
		return cmp.Compare(b.count, a.count)
	}
	return a.added.Compare(b.added)
}

// ranked returns the entries with those first for which leads is true.
func (l *list) ranked(leads func(*entry) bool) []*entry {
	var first, others []*entry
	for e := range maps.Values(l.entries) {
		if leads(e) {
			first = append(first, e)
		} else {
			others = append(others, e)
		}
	}
	slices.SortFunc(first, mostRefusedFirst)
	slices.SortFunc(others, mostRefusedFirst)
	return append(first, others...)
}

// halve keeps an operator's blocks in sight when a flood has started thousands of others.
func (l *list) halve(now time.Time) {
	for _, e := range slices.Backward(l.ranked(func(e *entry) bool { return e.manual || e.keptUntil.After(now) })) {
		if l.size <= listSize/2 {
			return
		}
		l.remove(e)
		if e.until.After(l.unlistedUntil) {
			l.unlistedUntil = e.until
		}
	}
}

// decay lowers every count, and drops the keys of which there is nothing left to tell.
func (l *list) decay(now time.Time) {
	elapsed := now.Sub(l.decayed)
	if elapsed < decayEvery {
		return
	}
	l.decayed = now
	factor := math.Exp2(-float64(elapsed) / float64(halfLife))
	for _, e := range l.entries {
		e.count *= factor
		e.manual = e.manual && e.until.After(now)
		if e.count < minCount && !e.until.After(now) && !e.keptUntil.After(now) {
			l.remove(e)
		}
	}
}
