package algorithms

import (
	"math"
	"slices"
	"sort"
	"time"
)

// SlidingWindowLog counts each hit for exactly Per, so no span of that length
// ever holds more than Limit. Debt is a hit like any other.
//
// To keep the log small, once it has 1,024 entries a new hit's time is rounded
// up to the next 1/1,024 of Per. That errs only towards denying.
//
// The log is updated in place: after a charge, use only the returned State.
type SlidingWindowLog struct{}

const exactHits = 1024

// Name implements [Algorithm].
func (SlidingWindowLog) Name() string { return "sliding-log" }

// Decide implements [Algorithm].
func (SlidingWindowLog) Decide(s State, q Quota, r Request) (State, Verdict) {
	limit, horizon := int64(q.Limit), r.Now-int64(q.Per)
	if s.log == nil {
		if r.Cost <= 0 {
			return s, Verdict{Remaining: limit}
		}
		s.log = new(hitLog)
	}
	log := s.log
	live, base := log.after(horizon)
	expiry := func(h hit) time.Duration { return add(q.Per, time.Duration(h.at-r.Now)) }

	var v Verdict
	switch used := sum(live, base); {
	case r.Settles == 0 && r.Cost > limit-used:
		excess := used - (limit - r.Cost)
		v.RetryAfter = expiry(live[first(live, func(h hit) bool { return h.total-base >= excess })])
	case r.Cost != 0:
		log.head, log.dropped = len(log.hits)-len(live), base
		if r.Cost > 0 {
			log.add(r.Now, min(r.Cost, math.MaxInt64-used), q.Per)
		} else if r.Settles > horizon {
			log.refund(r.Settles, -r.Cost, q.Per)
		}
		live = log.kept()
	}
	v.Used = sum(live, base)
	v.Remaining = max(limit-v.Used, 0)
	if len(live) > 0 {
		v.ResetAfter = expiry(live[len(live)-1])
	}
	return s, v
}

// A hit carries a running total, so that any stretch of the log is summed by
// one subtraction. Totals may wrap around; their differences never do.
type hit struct{ at, total int64 }

// A hitLog's hits rise strictly in time and in total.
type hitLog struct {
	hits    []hit
	head    int   // hits[:head] have expired, and are room to reuse
	dropped int64 // the running total before hits[head]
}

func (l *hitLog) kept() []hit { return l.hits[l.head:] }

// after returns the hits later than t, and the running total before them.
func (l *hitLog) after(t int64) (hits []hit, base int64) {
	hits = l.kept()
	if i := first(hits, func(h hit) bool { return h.at > t }); i > 0 {
		return hits[i:], hits[i-1].total
	}
	return hits, l.dropped
}

func sum(hits []hit, base int64) int64 {
	if len(hits) == 0 {
		return 0
	}
	return hits[len(hits)-1].total - base
}

// first is a binary search that tries the usual answers, 0 and 1, before it starts.
func first(hits []hit, matches func(hit) bool) int {
	for i := range 2 {
		if i == len(hits) || matches(hits[i]) {
			return i
		}
	}
	return sort.Search(len(hits), func(i int) bool { return matches(hits[i]) })
}

func roundUp(at int64, per time.Duration) int64 {
	grain := (int64(per)-1)/exactHits + 1
	return add(at, (grain-at%grain)%grain)
}

func (l *hitLog) add(at, cost int64, per time.Duration) {
	kept := l.kept()
	if cost == 0 {
		return
	}
	if len(kept) > 0 && at <= kept[len(kept)-1].at {
		kept[len(kept)-1].total += cost
		return
	}
	if len(kept) >= exactHits {
		at = roundUp(at, per)
	}
	total := l.dropped + sum(kept, l.dropped) + cost
	if len(l.hits) == cap(l.hits) && l.head >= len(kept) {
		l.hits, l.head = l.hits[:copy(l.hits, kept)], 0
	}
	l.hits = append(l.hits, hit{at, total})
}

// refund takes up to cost off the entry into which a hit at the given time went.
func (l *hitLog) refund(at, cost int64, per time.Duration) {
	hits, base := l.after(at - 1)
	if len(hits) == 0 || hits[0].at != at && hits[0].at != roundUp(at, per) {
		return
	}
	cost = min(cost, hits[0].total-base)
	for i := range hits {
		hits[i].total -= cost
	}
	if hits[0].total == base {
		i := len(l.hits) - len(hits)
		l.hits = slices.Delete(l.hits, i, i+1)
	}
}
