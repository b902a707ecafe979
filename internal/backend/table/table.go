// Package table is the bounded, sharded hash table behind the storages that
// keep their keys in this process.
package table

import (
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"
)

// DefaultMaxKeys is the bound of a storage that was given none.
const DefaultMaxKeys = 5_000_000

// With this many shards, growing or sweeping one holds up a 256th of the keys
// for a 256th of the work, and an empty table still takes only 32 KB.
const shardCount = 256

// An Advisor has a say in which keys a full table drops. With one, it drops the
// longest idle of those not favoured, rather than the least used.
type Advisor interface {
	// Notice is told of each use of a key. An error refuses the call.
	Notice(hash uint64) error
	// Favours reports whether the key should outlast those that are not favoured.
	Favours(hash uint64) bool
}

// A Table maps keys to entries.
type Table struct {
	shards  *[shardCount]shard
	seeds   [2]maphash.Seed
	epoch   time.Time
	unix    int64 // epoch, in Unix nanoseconds
	maxKeys int64
	advisor Advisor // may be nil
	rules   rules

	_       [64]byte // the padding keeps writes off the cache lines that every take reads
	refusal refusal
	_       [64]byte

	keys, evicted, refused atomic.Int64

	// loosened counts the changes after which a key might be free to drop
	// sooner than was known: all but a take by a known key under its old quota.
	loosened         atomic.Int64
	noneExpired      atomic.Pointer[lull]
	noneCanBeDropped atomic.Pointer[lull]

	alarm alarm
}

// A lull remembers that a search of the whole table will find nothing for a while.
type lull struct{ loosened, until int64 }

func (t *Table) during(l *lull, now int64) bool {
	return l != nil && now < l.until && l.loosened == t.loosened.Load()
}

// New returns an empty table.
func New(maxKeys int, advisor Advisor) *Table {
	now := time.Now()
	return &Table{
		shards:  new([shardCount]shard),
		seeds:   [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		epoch:   now,
		unix:    now.UnixNano(),
		maxKeys: int64(maxKeys),
		advisor: advisor,
	}
}

// now is the monotonic clock, counted as Unix time.
func (t *Table) now() int64 { return t.unix + int64(time.Since(t.epoch)) }

// Stats are a table's counters.
type Stats struct{ Keys, Evicted, Refused int }

// Stats returns the counters.
func (t *Table) Stats() Stats {
	read := func(n *atomic.Int64) int { return int(min(n.Load(), math.MaxInt)) }
	return Stats{read(&t.keys), read(&t.evicted), read(&t.refused)}
}

// A digest stands for a key. The shard takes 8 bits of it and a slot holds 96;
// the seeds are secret, so nobody can aim for a collision.
type digest struct{ hi, lo uint64 }

func (t *Table) digest(s string) digest {
	return digest{maphash.Comparable(t.seeds[0], s), maphash.Comparable(t.seeds[1], s)}
}

// within moves d into a limiter's own part of the table.
func (d digest) within(space digest) digest { return digest{d.hi ^ space.hi, d.lo ^ space.lo} }

// space is the digest of a prefix, turned so that it cannot cancel a key's.
func (t *Table) space(prefix string) digest {
	d := t.digest(prefix)
	return digest{d.lo, d.hi}
}

func (d digest) shard() int { return int(d.lo >> 32 % shardCount) }

// insertLocked adds a key, or fails if the table is at its bound.
func (t *Table) insertLocked(s *shard, d digest) *slot {
	for {
		n := t.keys.Load()
		if n >= t.maxKeys {
			return nil
		}
		if t.keys.CompareAndSwap(n, n+1) {
			return s.insert(d)
		}
	}
}

func (t *Table) removeLocked(s *shard, sl *slot, now int64) {
	t.refusal.withdraw(sl)
	s.remove(sl)
	s.lastRemoval = max(s.lastRemoval, now)
	t.keys.Add(-1)
}

func (t *Table) loosenLocked(s *shard, sl *slot) {
	s.pinnedUntil = 0
	t.refusal.withdraw(sl)
	t.loosened.Add(1)
}
