package table

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A value is what a key holds when that does not fit in its slot.
type value interface {
	life(at moment) time.Duration
	status(at moment) status
}

// A status is what an eviction needs to know of a key.
type status struct {
	recovered bool // it has its whole allowance
	pinned    bool // it is exhausted, blocked or in flight, or the table cannot tell
	used      int64
	at        int64 // of its last charge
}

func statusOf(u *entry.Usage, a algorithms.Algorithm, now int64) status {
	v := u.Describe(a, time.Time{}, now)
	isExhausted := v.ResetAfter > 0 && v.Remaining <= 0 && !u.Quota.IsBlockRecord()
	return status{recovered: v.ResetAfter == 0, pinned: isExhausted, used: v.Used, at: u.State.At}
}

func (t *Table) status(s *shard, sl *slot, at moment) status {
	if sl.rule == spilled {
		return s.value(sl).status(at)
	}
	r := t.rules.get(sl.rule)
	return statusOf(&entry.Usage{State: sl.state(), Quota: r.quota}, r.algorithm, at.of(r.algorithm))
}

func (t *Table) life(s *shard, sl *slot, at moment) time.Duration {
	if sl.rule == spilled {
		return s.value(sl).life(at)
	}
	r := t.rules.get(sl.rule)
	return (&entry.Usage{State: sl.state(), Quota: r.quota}).Life(r.algorithm, at.of(r.algorithm))
}

// A largeEntry has a log, a block, several periods, or a rule without a number.
type largeEntry struct {
	entry.Entry
	algorithm algorithms.Algorithm
}

func (e *largeEntry) life(at moment) time.Duration { return e.Life(e.algorithm, at.of(e.algorithm)) }

func (e *largeEntry) status(at moment) status {
	now := at.of(e.algorithm)
	all := status{recovered: e.BlockedUntil <= now, pinned: e.BlockedUntil > now}
	for u := range e.Usages {
		one := statusOf(u, e.algorithm, now)
		all = status{all.recovered && one.recovered, all.pinned || one.pinned, max(all.used, one.used), max(all.at, one.at)}
	}
	all.pinned = all.pinned || e.Leases != nil && all.used > 0 // to forget a place in flight would free it
	return all
}

// An expiry is when a value that the table cannot judge for itself may go.
type expiry int64

func (x expiry) life(at moment) time.Duration { return time.Duration(max(int64(x)-at.table, 0)) }

func (x expiry) status(at moment) status {
	return status{recovered: x.life(at) == 0, pinned: x.life(at) > 0}
}

// fitsInSlot reports whether e is no more than the three numbers of one period.
func fitsInSlot(e *entry.Entry, now int64) bool {
	return e.Quota.Per != 0 && !e.HasLog() && e.BlockedUntil <= now && len(e.More) == 0
}

// setEntry puts e in the slot itself under a rule's number, or else spills it.
func (s *shard) setEntry(sl *slot, e *entry.Entry, a algorithms.Algorithm, number uint16) {
	if number != spilled {
		s.release(sl)
		sl.rule, sl.at, sl.used, sl.aux = number, e.State.At, e.State.Used, e.State.Aux
	} else if _, changedInPlace := s.value(sl).(*largeEntry); !changedInPlace {
		s.setValue(sl, &largeEntry{*e, a})
	}
}

// unpack returns the entry in a slot that has not spilled.
func (t *Table) unpack(sl *slot) entry.Entry {
	return entry.Entry{State: sl.state(), Quota: t.rules.get(sl.rule).quota}
}
