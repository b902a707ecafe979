package table

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A value is what a key holds when that does not fit in its slot.
type value interface {
	life(now int64) time.Duration
	status(now int64) status
}

// A status is what an eviction needs to know of a key.
type status struct {
	alive  bool          // it differs from a new key
	pinned time.Duration // for so long it is exhausted or blocked
	used   int64
	at     int64 // of its last charge
}

// A largeEntry has a log, a block, several periods, or a rule without a number.
type largeEntry struct {
	entry.Entry
	algorithm algorithms.Algorithm
}

func (e *largeEntry) life(now int64) time.Duration { return e.Life(e.algorithm, now) }

func (e *largeEntry) status(now int64) status {
	all := expiry(e.BlockedUntil).status(now)
	if e.Leases != nil && e.State.Used > 0 && e.State.Aux > now { // to forget a place in flight would free it
		return status{alive: true, pinned: max(all.pinned, e.Quota.Per), used: e.State.Used, at: e.State.At}
	}
	for u := range e.Usages {
		r := rule{algorithm: e.algorithm, quota: u.Quota}.withCapacity()
		one := r.status(u.State, now)
		all = status{all.alive || one.alive, max(all.pinned, one.pinned), max(all.used, one.used), max(all.at, one.at)}
	}
	return all
}

func (r *rule) status(s algorithms.State, now int64) status {
	now = max(now, s.At)
	_, v := r.algorithm.Decide(s, r.quota.Plain(), algorithms.Request{Now: now})
	st := status{alive: v.ResetAfter > 0, used: r.capacity - v.Remaining, at: s.At}
	if st.alive && v.Remaining <= 0 {
		st.pinned = v.ResetAfter
		if r.capacity > 1 {
			_, v = r.algorithm.Decide(s, r.quota.Plain(), algorithms.Request{Now: now, Cost: 1})
			st.pinned = v.RetryAfter
		}
	}
	return st
}

// unpack returns the entry in a slot that has not spilled.
func (t *Table) unpack(sl *slot) entry.Entry {
	return entry.Entry{State: sl.state(), Quota: t.rules.get(sl.rule).quota}
}

func (t *Table) life(s *shard, sl *slot, now int64) time.Duration {
	if sl.rule == spilled {
		return s.value(sl).life(now)
	}
	r := t.rules.get(sl.rule)
	u := entry.Usage{State: sl.state(), Quota: r.quota}
	return u.Life(r.algorithm, now)
}

func (t *Table) status(s *shard, sl *slot, now int64) status {
	if sl.rule == spilled {
		return s.value(sl).status(now)
	}
	return t.rules.get(sl.rule).status(sl.state(), now)
}

// An expiry is when a value that the table cannot judge for itself may go.
type expiry int64

func (x expiry) life(now int64) time.Duration { return time.Duration(max(int64(x)-now, 0)) }

func (x expiry) status(now int64) status {
	return status{alive: x.life(now) > 0, pinned: x.life(now)}
}

// put sets the key's value to what update returns, unless that is nil. update
// runs under the shard's lock, perhaps more than once; its slot is nil for a
// key that is absent or has expired.
func (k *key) put(now int64, update func(*slot) value) error {
	if err := k.t.notice(k.digest); err != nil {
		return err
	}
	defer k.releasePlace()
	for !k.tryPut(now, update) {
		if err := k.makeRoom(1, now); err != nil {
			return err
		}
	}
	return nil
}

func (k *key) tryPut(now int64, update func(*slot) value) (hadRoom bool) {
	t, s := k.t, k.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.closed() {
		return false // makeRoom has the error
	}
	sl := s.find(k.digest)
	if sl != nil && t.life(s, sl, now) == 0 {
		t.removeLocked(s, sl, now)
		sl = nil
	}
	v := update(sl)
	if v == nil {
		return true
	}
	if sl == nil {
		if !k.claimPlaceLocked(now) {
			return false
		}
		sl = k.insertLocked()
	}
	s.setValue(sl, v)
	t.invalidateLocked(s, sl)
	return true
}
