package table

import (
	"encoding/binary"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A table is saved as a row of changes, of which the last for a key wins. Each starts
// with its kind; docs/formats.md has the grammar.
const (
	kindRemoval = 1 + iota
	kindEntry   // of a built-in algorithm, so it can be loaded into a slot
	kindValue   // that only its limiter can read
	kindLockout // see lockouts
)

const (
	digestSize  = 1 + 8 + 4
	removalSize = 1 + digestSize
	keyHeadSize = 1 + digestSize + 1 + 8 + 8 + 4 // then the value
	lockoutSize = 1 + 8 + 8 + 8 + 8
)

// savedAlgorithms are saved as their indexes. The first stands for any other.
var savedAlgorithms = [...]algorithms.Algorithm{
	nil, algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
	algorithms.CalendarWindow{}, algorithms.InFlight{},
}

func savedNumber(a algorithms.Algorithm) byte {
	for i := range savedAlgorithms {
		if savedAlgorithms[i] == a || entry.IsInFlight(savedAlgorithms[i]) && entry.IsInFlight(a) {
			return byte(i)
		}
	}
	return 0
}

// shortLife is the longest life of a key that is saved only by Close, unless it is blocked.
const shortLife = time.Minute

// AppendChanges appends what has changed since it was last called. The result must be saved
// whole, and before any later one.
func (d *Durable) AppendChanges(b []byte) []byte {
	b = d.appendFromShards(b, d.appendChangesLocked)
	// A key of a late shard may meanwhile have taken the place of one of an early shard.
	// Without that removal, more keys could be saved than the table can load.
	b = d.appendFromShards(b, d.appendRemovalsLocked)
	return d.lockouts.appendChanges(b)
}

// Close appends all that has not been saved, and empties the table. Later calls of its limiters get ErrClosed.
func (d *Durable) Close(b []byte) []byte {
	d.closed.Store(true)
	b = d.appendFromShards(b, func(b []byte, s *shard) []byte {
		b = d.appendChangesLocked(b, s)
		at := d.Table.clock.read()
		for sl := range s.scattered {
			if sl.group&flagSaved == 0 {
				b, _ = d.appendKeyLocked(b, s, sl, at, true)
			}
		}
		s.slots, s.count, s.spill, s.holes = nil, 0, nil, nil
		return b
	})
	d.Table.denial.until.Store(0)
	return d.lockouts.appendChanges(b)
}

func (d *Durable) appendFromShards(b []byte, appendLocked func([]byte, *shard) []byte) []byte {
	for i := range d.Table.shards {
		b = d.Table.shards[i].appendWithLock(b, appendLocked)
	}
	return b
}

func (s *shard) appendWithLock(b []byte, appendLocked func([]byte, *shard) []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock() // a user's algorithm may panic
	return appendLocked(b, s)
}

func (d *Durable) appendRemovalsLocked(b []byte, s *shard) []byte {
	c := &d.changes[s.index]
	for _, key := range c.removed {
		b = appendDigest(append(b, kindRemoval), key)
	}
	c.removed = nil
	return b
}

func (d *Durable) appendChangesLocked(b []byte, s *shard) []byte {
	b = d.appendRemovalsLocked(b, s) // first, as a key may have come back
	c, at := &d.changes[s.index], d.Table.clock.read()
	for _, key := range c.changed {
		sl := s.find(key)
		if sl == nil || sl.group&flagChanged == 0 {
			continue
		}
		wasSaved := sl.group&flagSaved != 0
		sl.group &^= flagChanged | flagSaved
		var saved bool
		b, saved = d.appendKeyLocked(b, s, sl, at, wasSaved)
		if saved {
			sl.group |= flagSaved
		} else if wasSaved {
			b = appendDigest(append(b, kindRemoval), key)
		}
	}
	if len(c.changed) < cap(c.changed)/4 {
		c.changed = nil
	}
	c.changed = c.changed[:0]
	return b
}

// SnapshotParts is the number of parts in a snapshot: the shards, and then the lockouts.
const SnapshotParts = maxShards + 1

// AppendSnapshot appends one part of all that has been saved, as it is now. All the parts, with
// the changes since the first of them, make everything older needless.
func (d *Durable) AppendSnapshot(b []byte, part int) []byte {
	at := d.Table.clock.read()
	if part == maxShards {
		return d.lockouts.appendAll(b, at.table)
	}
	return d.Table.shards[part].appendWithLock(b, func(b []byte, s *shard) []byte {
		for sl := range s.scattered {
			if sl.group&flagSaved != 0 {
				b, _ = d.appendKeyLocked(b, s, sl, at, true)
			}
		}
		return b
	})
}

// scattered yields the shard's keys. In the order of their slots, they would all collide
// in the shard that loads them while it is still small.
func (s *shard) scattered(yield func(*slot) bool) {
	const stride = 61
	for first := range stride {
		for i := first; i < len(s.slots); i += stride {
			if sl := &s.slots[i]; sl.rule != vacant && !yield(sl) {
				return
			}
		}
	}
}

// appendKeyLocked appends a key's state, unless it is as good as new, or soon will be and need not be saved.
func (d *Durable) appendKeyLocked(b []byte, s *shard, sl *slot, at moment, evenIfShortLived bool) (_ []byte, appended bool) {
	var (
		e      entry.Entry
		a      algorithms.Algorithm
		opaque *record // in place of e
	)
	switch v := s.value(sl).(type) {
	case nil:
		r := d.Table.rules.get(sl.rule)
		e.State, e.Quota, a = sl.state(), r.quota, r.algorithm
	case *largeEntry:
		e, a = v.Entry, v.algorithm
	case *record:
		opaque, a = v, v.algorithm
		if entry.IsInFlight(a) {
			if held, err := v.entry(a, at); err == nil {
				e, opaque = held, nil
			}
		}
	}
	if entry.IsInFlight(a) { // a restart ends the work that holds the leases
		e = entry.Entry{BlockedUntil: e.BlockedUntil}
	}

	now := at.of(a)
	life := e.RecoversIn(a, now)
	if opaque != nil {
		now, life = at.table, opaque.life(at)
	}
	if life == 0 && e.Life(a, now) == 0 || life <= shortLife && !evenIfShortLived && e.BlockedUntil <= now {
		return b, false
	}

	kind, number := byte(kindEntry), savedNumber(a)
	if opaque != nil || number == 0 {
		kind = kindValue
	}
	b = append(appendDigest(append(b, kind), s.digestOf(sl)), number)
	b = binary.BigEndian.AppendUint64(b, d.Table.groupOf(sl).name.hi)
	b = binary.BigEndian.AppendUint64(b, uint64(arithmetic.SaturatingAdd(now, life)))
	b = append(b, 0, 0, 0, 0)
	start := len(b)
	if opaque != nil {
		b = append(b, opaque.bytes...)
	} else {
		b = e.AppendEncoded(b)
	}
	binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
	return b, true
}

func appendDigest(b []byte, key digest) []byte {
	b = binary.BigEndian.AppendUint64(b, key.hi)
	return binary.BigEndian.AppendUint32(append(b, byte(key.lo>>32)), uint32(key.lo))
}
