package table

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A value is what a key holds when that does not fit in its slot.
type value interface {
	// entry returns the value as a limiter with the given algorithm reads it.
	entry(a algorithms.Algorithm, now int64) (backend.Entry, error)
	life(now int64) time.Duration
	standing(now int64) standing
}

// A standing is a key's claim to stay in a full table.
type standing struct {
	pinned time.Duration // for so long it is exhausted or blocked, and must stay
	used   int64
	at     int64 // of its last charge
}

// A largeEntry has a log, a block, or a rule without a number.
type largeEntry struct {
	backend.Entry
	algorithm algorithms.Algorithm
}

func (e *largeEntry) entry(algorithms.Algorithm, int64) (backend.Entry, error) { return e.Entry, nil }

func (e *largeEntry) life(now int64) time.Duration { return e.Life(e.algorithm, now) }

func (e *largeEntry) standing(now int64) standing {
	capacity := int64(backend.Capacity(e.Quota))
	if capacity == 0 { // it has only a block, or only debt
		return standing{pinned: e.life(now)}
	}
	var out backend.Outcome
	e.Apply(e.algorithm, &backend.Op{Verb: backend.Look, Cost: 1, Quota: e.Quota}, now, &out)
	return standing{out.RetryAfter, capacity - out.Remaining, e.State.At}
}

// unpack returns a flat slot as a value.
func (t *Table) unpack(sl *slot) largeEntry {
	r := t.rules.get(sl.rule)
	return largeEntry{backend.Entry{State: algorithms.State{At: sl.at, Used: sl.used, Aux: sl.aux}, Quota: r.quota}, r.algorithm}
}

func (t *Table) life(s *shard, sl *slot, now int64) time.Duration {
	if sl.rule == spilled {
		return s.value(sl).life(now)
	}
	e := t.unpack(sl)
	return e.life(now)
}

func (t *Table) standing(s *shard, sl *slot, now int64) standing {
	if sl.rule == spilled {
		return s.value(sl).standing(now)
	}
	e := t.unpack(sl)
	return e.standing(now)
}

// An expiry is when a value that the table cannot judge for itself may go.
type expiry int64

func (x expiry) life(now int64) time.Duration { return time.Duration(max(int64(x)-now, 0)) }

func (x expiry) standing(now int64) standing { return standing{pinned: x.life(now)} }

// put sets the key's value to what update returns, unless that is nil. update
// runs under the shard's lock, perhaps more than once; its slot is nil for a
// key that is absent or has expired.
func (t *Table) put(d digest, report func(error), update func(s *shard, sl *slot, now int64) value) error {
	if err := t.notice(d); err != nil {
		return err
	}
	for !t.tryPut(d, update) {
		if err := t.makeRoom(d, 1, report); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) tryPut(d digest, update func(s *shard, sl *slot, now int64) value) (hadRoom bool) {
	s, now := &t.shards[d.shard()], t.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.find(d)
	if sl != nil && t.life(s, sl, now) == 0 {
		t.removeLocked(s, sl, now)
		sl = nil
	}
	v := update(s, sl, now)
	if v == nil {
		return true
	}
	if sl == nil {
		if sl = t.insertLocked(s, d); sl == nil {
			return false
		}
	}
	s.setValue(sl, v)
	t.loosenLocked(s, sl)
	return true
}

func (t *Table) notice(d digest) error {
	if t.advisor == nil {
		return nil
	}
	return t.advisor.Notice(d.hi)
}
