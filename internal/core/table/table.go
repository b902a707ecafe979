// Package table is the backend in this process: a bounded, sharded hash table.
//
// From the top down:
//
//   - view.go is one limiter's part of a table, and record.go and clone.go hold what is not an entry.
//   - apply.go carries out any op. take.go is the fast path for a take, and denial.go for a key that is hammered.
//   - key.go adds a key, room.go says which key makes way for it, and sweep.go drops those that have recovered.
//   - shard.go has the slots, value.go what does not fit in one, and time.go the table's clock.
//   - durable.go notes the changes of a table that is saved, which save.go writes and load.go reads.
package table

import (
	"hash/maphash"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
)

// DefaultMaxKeys is the bound of a storage that was given none.
const DefaultMaxKeys = 5_000_000

const (
	// With this many shards, growing or sweeping one locks few keys for a short
	// time, and an empty table still takes only 32 KB.
	maxShards = 256

	// A table with a small bound has fewer shards, so that when it is full each
	// has enough keys for an eviction to sample.
	leastKeysPerShard = 32
)

// Options configure a [Table].
type Options struct {
	MaxKeys int
	Advisor Advisor // may be nil
	Clock   clock.Clock
}

// An Advisor has a say in which keys a full table drops. With one, it drops the
// longest idle of those not favoured, rather than the least used.
type Advisor interface {
	// Notice is called for each use of a key. An error refuses the call.
	Notice(hash uint64) error
	// Favours reports whether the key should outlast those that are not favoured.
	Favours(hash uint64) bool
}

// A Table maps keys to entries. It is a storage that provides its own backend.
type Table struct {
	backend.Provider

	shards    *[maxShards]shard
	lastShard uint8 // one less than a power of two
	seeds     [2]maphash.Seed
	maxKeys   int64
	advisor   Advisor  // may be nil
	durable   *Durable // nil unless the table is saved
	clock     tableClock
	sweeper   *weaktimer.Timer

	rules  registry[rule, rule]
	groups registry[digest, *group]

	_      [64]byte // the padding keeps writes off the cache lines that every take reads
	denial cachedDenial
	_      [64]byte

	// keys also counts the places that have been claimed and not yet filled.
	keys, evicted, refused atomic.Int64
}

var shardsMade atomic.Uint64

// New returns an empty table.
func New(opts Options) *Table {
	t := &Table{
		shards:    new([maxShards]shard),
		lastShard: uint8(min(1<<bits.Len(uint(opts.MaxKeys/(2*leastKeysPerShard))), maxShards) - 1),
		seeds:     [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		maxKeys:   int64(opts.MaxKeys),
		advisor:   opts.Advisor,
	}
	t.clock.init(opts.Clock)
	first := shardsMade.Add(maxShards)
	for i := range t.shards {
		t.shards[i].lockOrder, t.shards[i].index = first+uint64(i), uint8(i)
	}
	t.Provider = backend.NewProvider(func(ns *backend.Namespace) (backend.Backend, error) {
		return t.open(ns, ns.Unnamed), nil
	}, nil)
	t.sweeper = weaktimer.New(t, (*Table).sweepRecords)
	return t
}

// Stats are a table's counters.
type Stats struct{ Keys, Evicted, Refused int }

// Stats returns the counters.
func (t *Table) Stats() Stats {
	read := func(n *atomic.Int64) int { return int(min(n.Load(), math.MaxInt)) }
	return Stats{read(&t.keys), read(&t.evicted), read(&t.refused)}
}

// A digest stands for a key. A slot holds 96 bits of it, and up to 8 more choose
// the shard. The seeds are secret, so nobody can aim for a collision.
type digest struct{ hi, lo uint64 }

func (t *Table) digest(s string) digest {
	if t.durable != nil {
		return t.durable.digest(s)
	}
	return digest{maphash.Comparable(t.seeds[0], s), maphash.Comparable(t.seeds[1], s)}
}

// salted moves d into a limiter's own part of the table.
func (d digest) salted(salt digest) digest { return digest{d.hi ^ salt.hi, d.lo ^ salt.lo} }

// salt is the digest of a prefix, with its halves swapped so that it cannot cancel a key's.
func (t *Table) salt(prefix string) digest {
	d := t.digest(prefix)
	return digest{d.lo, d.hi}
}

func (t *Table) shardIndex(d digest) uint8 { return uint8(d.lo>>32) & t.lastShard }
func (t *Table) shard(d digest) *shard     { return &t.shards[t.shardIndex(d)] }

func (t *Table) notice(d digest) error {
	if t.advisor == nil {
		return nil
	}
	return t.advisor.Notice(d.hi)
}

// insertLocked puts a new key in a claimed place. The caller must give it a rule.
func (t *Table) insertLocked(s *shard, d digest, g *group) *slot {
	sl := s.insert(d)
	sl.group = g.number
	g.keys.Add(1)
	s.nextExpiry = 0
	return sl
}

// vacateLocked removes a key, and leaves its place claimed.
func (t *Table) vacateLocked(s *shard, sl *slot, now int64) {
	if t.durable != nil {
		t.durable.noteRemovalLocked(s, sl)
	}
	t.denial.withdraw(sl)
	t.groupOf(sl).keys.Add(-1)
	s.remove(sl)
	s.lastRemoval = max(s.lastRemoval, now)
}

func (t *Table) removeLocked(s *shard, sl *slot, now int64) {
	t.vacateLocked(s, sl, now)
	t.releasePlace()
}

// invalidateLocked forgets what was worked out about a key's future. Only the fast
// path does without it, since a take that fits brings nothing nearer.
func (t *Table) invalidateLocked(s *shard, sl *slot) {
	s.nextExpiry = 0
	t.denial.withdraw(sl)
	t.noteChangeLocked(s, sl)
}
