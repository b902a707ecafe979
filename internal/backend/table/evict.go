package table

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// The victim is the least used of a sample. The sample grows past its usual
// size for as long as all in it have used more than the newcomer will.
const (
	usualSample   = 8
	largestSample = 256
)

var (
	errEvicted = fmt.Errorf("%w: dropped a little-used key to admit a new one; raise MaxKeys", backend.ErrFull)
	errRefused = fmt.Errorf("%w: refused a new key, as all others are exhausted, blocked or live clones; raise MaxKeys", backend.ErrFull)
)

// A search is one pass over the table for a key to drop.
type search struct {
	now, cost        int64
	seen, unfavoured int
	pinnedUntil      int64 // of the shards that had nothing to offer

	found bool
	best  candidate
}

type candidate struct {
	standing
	favoured bool
	key      digest
}

func (c *candidate) weakerThan(other *candidate) bool {
	if c.favoured != other.favoured {
		return other.favoured
	}
	return c.used < other.used || c.used == other.used && c.at < other.at
}

func (f *search) consider(c *candidate) {
	if !c.favoured {
		f.unfavoured++
	}
	if !f.found || c.weakerThan(&f.best) {
		f.found, f.best = true, *c
	}
}

func (f *search) done() bool {
	return f.found && (f.best.used <= 0 || f.seen >= largestSample || f.unfavoured >= usualSample && f.best.used <= f.cost)
}

// makeRoom tries to drop one key for a newcomer, and fails if none may go.
// report is told of that, and of any use that was forgotten.
func (t *Table) makeRoom(newcomer digest, cost int64, report func(error)) error {
	f := search{now: t.now(), cost: cost, pinnedUntil: math.MaxInt64}
	if !t.during(t.noneCanBeDropped.Load(), f.now) {
		loosened := t.loosened.Load()
		// Starting at the newcomer's shard keeps the shards the same size.
		for i := 0; i < shardCount && !f.done(); i++ {
			t.sample((newcomer.shard()+i)%shardCount, &f)
		}
		if f.found {
			if t.drop(&f.best) {
				report(errEvicted)
			}
			return nil
		}
		if loosened != t.loosened.Load() {
			return nil // a key came or changed behind the search
		}
		t.noneCanBeDropped.Store(&lull{loosened, f.pinnedUntil})
	}
	if t.keys.Load() < t.maxKeys {
		return nil
	}
	t.refused.Add(1)
	report(errRefused)
	return errRefused
}

func (t *Table) sample(index int, f *search) {
	s := &t.shards[index]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count == 0 {
		return
	}
	if f.now >= s.pinnedUntil {
		pinnedUntil := int64(math.MaxInt64)
		for sl := range s.scattered {
			c := candidate{standing: t.standing(s, &sl, f.now), key: digest{sl.hi, uint64(index)<<32 | uint64(sl.lo)}}
			pinnedUntil = min(pinnedUntil, backend.Later(f.now, c.pinned))
			if c.pinned == 0 {
				if t.advisor != nil && c.used > 0 {
					c.favoured, c.used = t.advisor.Favours(sl.hi), 1 // so that age decides
				}
				f.consider(&c)
			}
			if f.seen++; f.done() {
				return
			}
		}
		s.pinnedUntil = pinnedUntil
	}
	f.pinnedUntil = min(f.pinnedUntil, s.pinnedUntil)
}

// scattered yields each key once, by a prime stride from a random start. Taking
// neighbours would thin out the sparse stretches and let the dense ones grow.
func (s *shard) scattered(yield func(slot) bool) {
	n := len(s.slots)
	i, stride := rand.IntN(n), math.MaxInt32%n
	var ahead [12]slot // copied together, so that their cache misses overlap
	for left := n; left > 0; left -= len(ahead) {
		batch := ahead[:min(left, len(ahead))]
		for j := range batch {
			if i += stride; i >= n {
				i -= n
			}
			batch[j] = s.slots[i]
		}
		for _, sl := range batch {
			if sl.rule != vacant && !yield(sl) {
				return
			}
		}
	}
}

// drop removes the victim unless it has been used since it was picked, and
// reports whether use was forgotten.
func (t *Table) drop(victim *candidate) bool {
	s, now := &t.shards[victim.key.shard()], t.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.find(victim.key)
	if sl == nil {
		return false
	}
	if st := t.standing(s, sl, now); st.pinned > 0 || st.at != victim.at {
		return false
	}
	alive := t.life(s, sl, now) > 0
	t.removeLocked(s, sl, now)
	if alive {
		t.evicted.Add(1)
	}
	return alive
}
