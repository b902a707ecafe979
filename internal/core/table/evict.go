package table

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A search for a key to evict reads on from the newcomer's own slot. That memory
// is already in the cache, and evicting where one inserts keeps the table even.
// These bound the keys that it reads, so its cost does not grow with the table.
const (
	usualSample   = 2   // of keys that are free to drop
	carefulSample = 8   // with an advisor, beside pinned keys, or if some may have recovered
	longerSample  = 64  // while all those have used more than the newcomer will
	largestSample = 256 // while none is free to drop

	// After a search that found a group all pinned, only one in so many looks as far.
	thoroughEvery = 256

	// A group's last few unpinned keys stay. They would only evict each other,
	// and each would get a new allowance every time.
	mostPinnedPerFree = 16
)

var (
	errEvicted   = fmt.Errorf("%w: dropped a key to admit a new one; raise MaxKeys", entry.ErrFull)
	errLockedOut = fmt.Errorf("%w: refused a new key, as it may be an exhausted or blocked one that was dropped in a flood; raise MaxKeys", entry.ErrFull)
	errRefused   = fmt.Errorf("%w: refused a new key, as the limiter's others are exhausted, blocked or live clones; raise MaxKeys", entry.ErrFull)
)

// A class says how readily a key is evicted; the lowest goes first. A key is pinned
// while it is exhausted, blocked or a live clone.
type class uint8

const (
	recovered     class = iota // as good as new
	floodUnpinned              // of a group much heavier than the newcomer's
	floodPinned                // likewise, but exhausted or blocked
	ownUnpinned                // of the newcomer's group or, if that is small, of any
	notEvictable
)

type candidate struct {
	status
	class    class
	favoured bool
	slot     slot // as it was
	shard    *shard
	group    *group
}

func (c *candidate) weakerThan(other *candidate) bool {
	switch {
	case c.class != other.class:
		return c.class < other.class
	case c.class == floodPinned:
		return c.pinned < other.pinned
	case c.favoured != other.favoured:
		return other.favoured
	}
	return c.used < other.used || c.used == other.used && c.at < other.at
}

// A search is the state of one look for a key to evict.
type search struct {
	t         *Table
	own       *group
	now, cost int64

	ownIsSmall bool
	flood      *group // a heavier group that the search can expect to meet, or nil

	seen   int
	pinned int // keys that would have been candidates, but for that
	free   int // candidates that are neither pinned nor favoured
	best   candidate
}

// makeRoom claims a place in a full table by evicting a key, or fails if none
// may go. report is called for that, and for any usage that was forgotten.
func (t *Table) makeRoom(newcomer digest, g *group, cost, now int64, report func(error)) error {
	for !t.claimPlace(g) {
		f := search{t: t, own: g, now: now, cost: cost, ownIsSmall: t.isSmall(g), best: candidate{class: notEvictable}}
		if top := t.heaviest.Load(); top != nil && top.heavierThan(g) && !t.isSmall(top) {
			f.flood = top
		}
		f.run(newcomer)
		if f.best.class >= ownUnpinned {
			t.addPressure(g)
		}
		if f.best.class == notEvictable {
			return t.refuse(errRefused, report)
		}
		if t.evict(&f.best, now) {
			if f.best.class != recovered {
				t.evicted.Add(1)
				report(errEvicted)
			}
			return nil
		}
	}
	return nil
}

func (t *Table) refuse(err error, report func(error)) error {
	t.refused.Add(1)
	report(err)
	return err
}

func (f *search) run(newcomer digest) {
	first := f.t.shardIndex(newcomer)
	for i := range int(f.t.lastShard) + 1 {
		if f.sample(&f.t.shards[(first+uint8(i))&f.t.lastShard], newcomer.hi) {
			break
		}
	}
	if f.best.class == ownUnpinned && f.pinned > int(min(mostPinnedPerFree, f.t.maxKeys/2))*max(f.free, 1) {
		f.best.class = notEvictable
	}
	if found := f.best.class == recovered; found != f.t.hasRecovered.Load() {
		f.t.hasRecovered.Store(found)
	}
	if g := f.searched(); f.best.class == notEvictable || f.best.class == floodPinned {
		g.failedSearches.Add(1)
	} else if g.failedSearches.Load() != 0 {
		g.failedSearches.Store(0)
	}
}

// searched is the group that is expected to give up a key.
func (f *search) searched() *group {
	if f.flood != nil {
		return f.flood
	}
	return f.own
}

// sample considers a shard's keys, and reports whether the search is over.
func (f *search) sample(s *shard, hi uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, left := s.home(hi), s.count; left > 0; i = s.next(i) {
		if sl := &s.slots[i]; sl.rule != vacant {
			left--
			f.seen++
			f.consider(s, sl)
			if f.done() {
				return true
			}
		}
	}
	return false
}

func (f *search) consider(s *shard, sl *slot) {
	c := candidate{class: notEvictable, group: f.own}
	if sl.group != f.own.number {
		c.group = f.t.groupOf(sl)
	}
	switch {
	case f.isFlood(c.group):
		c.class = floodUnpinned
	case c.group == f.own || f.ownIsSmall:
		c.class = ownUnpinned
	case f.seen > carefulSample: // not worth the arithmetic to see whether it has recovered
		return
	}
	wanted := c.class == floodUnpinned || c.class == ownUnpinned && f.flood == nil

	c.status = f.t.status(s, sl, f.now)
	switch {
	case !c.alive:
		c.class = recovered
	case c.class == notEvictable:
		return
	case c.pinned > 0:
		if wanted {
			f.pinned++
		}
		if c.class != floodUnpinned {
			return
		}
		c.class = floodPinned
	default:
		if f.t.advisor != nil {
			c.favoured, c.used = f.t.advisor.Favours(sl.hi), 1 // so that age decides
		}
		if wanted && !c.favoured {
			f.free++
		}
	}
	if c.weakerThan(&f.best) {
		f.best.status, f.best.class, f.best.favoured, f.best.group = c.status, c.class, c.favoured, c.group
		f.best.slot, f.best.shard = *sl, s
	}
}

// isFlood reports whether g should give way to the newcomer. Beside an empty group any other
// is heavy, so one that is far behind the heaviest is left alone.
func (f *search) isFlood(g *group) bool {
	return g.heavierThan(f.own) && (f.flood == nil || !f.flood.heavierThan(g))
}

func (f *search) done() bool {
	enough := usualSample
	if f.t.advisor != nil || f.pinned > 0 || f.t.hasRecovered.Load() {
		enough = carefulSample
	}
	switch {
	case f.best.class == recovered || f.seen >= largestSample:
		return true
	case f.free >= enough:
		return f.best.used <= f.cost || f.seen >= longerSample
	}
	return f.free == 0 && f.pinned >= usualSample && f.searched().failedSearches.Load()%thoroughEvery != 0
}

// evict removes the victim and leaves its place claimed, unless the key has
// changed since it was picked.
func (t *Table) evict(victim *candidate, now int64) bool {
	s := victim.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.find(digest{victim.slot.hi, uint64(victim.slot.lo)})
	if sl == nil || *sl != victim.slot || sl.rule == spilled && t.status(s, sl, now).pinned != victim.pinned {
		return false
	}
	if victim.class == floodPinned {
		t.lockOut(victim.group, sl.hi, arithmetic.SaturatingAdd(now, victim.pinned))
	}
	t.vacateLocked(s, sl, now)
	return true
}
