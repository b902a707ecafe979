package table

import (
	"fmt"
	"math"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A new key in a full table evicts a key that has recovered, or else the least used of its own
// group or a larger one, the largest first. A key that is exhausted or blocked is never evicted.
// So that such keys cannot shut out the other groups, one that holds most of a shared table
// finds it full while some room is left.

// One part in so many of a shared table is that room.
const reservedPart = 8

// A search for a key to evict reads on from the newcomer's own slot. That memory
// is already in the cache, and evicting where one inserts keeps the table even.
// These bound the keys that it reads, so its cost does not grow with the table.
const (
	smallSample   = 4   // is enough if it has a key that could hardly be bettered
	usualSample   = 64  // otherwise
	largestSample = 256 // while no key may go

	// A group's last few unpinned keys stay. They would only evict each other,
	// and each would get a new allowance every time.
	mostPinnedPerFree = 16

	// A sample can miss a group with less than one part in so many, so that may evict any key.
	smallGroupPart = 32
)

var (
	errEvicted = fmt.Errorf("%w: dropped a key to admit a new one; raise MaxKeys", entry.ErrFull)
	errRefused = fmt.Errorf("%w: refused a new key, as the others are exhausted, blocked or live clones; raise MaxKeys", entry.ErrFull)
)

// claimPlace reports whether there is room for a new key of g. If so, the caller must
// fill the place by insertLocked, or else release it.
func (t *Table) claimPlace(g *group) bool {
	for {
		n := t.keys.Load()
		if n >= t.maxKeys || t.isNearlyFull(n) && len(t.groups.all()) > 1 && t.isHeldMostlyBy(g) {
			return false
		}
		if t.keys.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

func (t *Table) releasePlace() { t.keys.Add(-1) }

func (t *Table) isNearlyFull(keys int64) bool { return keys >= t.maxKeys-t.maxKeys/reservedPart }

// makeRoom claims a place for a key that will be charged cost, by evicting one if it must. It
// locks shards, so the caller must hold none. report is told of a refusal, and of usage that is lost.
func (t *Table) makeRoom(newcomer digest, g *group, cost, now int64, report func(error)) error {
	for !t.claimPlace(g) {
		f := search{t: t, own: g, cost: cost, at: t.clock.at(now)}
		if !f.run(newcomer) {
			t.refused.Add(1)
			report(errRefused)
			return errRefused
		}
		if t.evict(&f.best, f.at) {
			if !f.best.recovered {
				t.evicted.Add(1)
				report(errEvicted)
			}
			break
		}
	}
	return nil
}

// evict removes the victim and leaves its place claimed, unless the key has changed since it was picked.
func (t *Table) evict(victim *candidate, at moment) bool {
	s := victim.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.find(digest{victim.slot.hi, uint64(victim.slot.lo)})
	if sl == nil || *sl != victim.slot || sl.rule == spilled && t.status(s, sl, at).pinned {
		return false
	}
	t.vacateLocked(s, sl, at.now)
	return true
}

// A search is one look for a key to evict.
type search struct {
	t    *Table
	own  *group
	cost int64
	at   moment

	seen      int
	free      int       // keys that could go
	ownPinned int       // keys of the newcomer's group that could not
	best      candidate // has no shard until there is one
}

type candidate struct {
	status
	slot      slot // as it was
	shard     *shard
	group     *group
	groupSize int64
}

// run reports whether the search has found a key to evict.
func (f *search) run(newcomer digest) bool {
	first := f.t.shardIndex(newcomer)
	for i := range int(f.t.lastShard) + 1 {
		if done := f.sample(&f.t.shards[(first+uint8(i))&f.t.lastShard], newcomer.hi); done {
			break
		}
	}
	isOneOfTheLast := f.best.group == f.own && f.ownPinned > int(min(mostPinnedPerFree, f.t.maxKeys/2))*f.free
	return f.best.recovered || f.best.shard != nil && !isOneOfTheLast
}

func (f *search) sample(s *shard, hi uint64) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, left := s.home(hi), s.count; left > 0 && !done; i = s.next(i) {
		if sl := &s.slots[i]; sl.rule != vacant {
			left--
			f.consider(s, sl)
			done = f.hasSeenEnough()
		}
	}
	return done
}

func (f *search) consider(s *shard, sl *slot) {
	f.seen++
	st, g := f.t.status(s, sl, f.at), f.t.groupOf(sl)
	size, ownSize := g.keys.Load(), f.own.keys.Load()
	switch {
	case st.recovered:
		if g != f.own && f.t.isNearlyFull(ownSize) { // or it would take the reserved room, key by key
			return
		}
	case st.pinned:
		if g == f.own {
			f.ownPinned++
		}
		return
	case g != f.own && size < ownSize && ownSize >= f.t.maxKeys/smallGroupPart:
		return
	case f.t.advisor != nil:
		st.used = 0
		if f.t.advisor.Favours(sl.hi) {
			st.used = math.MaxInt64
		}
	}
	f.free++
	if f.isBetter(st, g, size) {
		f.best.status, f.best.slot, f.best.shard, f.best.group, f.best.groupSize = st, *sl, s, g, size
	}
}

func (f *search) isBetter(st status, g *group, groupSize int64) bool {
	switch best := &f.best; {
	case best.shard == nil || st.recovered:
		return true
	case g != best.group && groupSize != best.groupSize:
		return groupSize > best.groupSize
	case st.used != best.used:
		return st.used < best.used
	}
	return st.at < f.best.at
}

func (f *search) hasSeenEnough() bool {
	switch {
	case f.best.shard == nil:
		return f.ownPinned >= 2*mostPinnedPerFree || f.seen >= largestSample
	case f.best.recovered || f.seen >= usualSample:
		return true
	}
	return f.free >= smallSample && f.best.used <= f.cost && f.t.isHeldMostlyBy(f.best.group)
}
