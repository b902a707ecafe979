// Package receipts remembers which takes a limiter has settled.
package receipts

import (
	"slices"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Set remembers about a million settlements. They come roughly in the order
// of their takes, so they are kept in generations, of which a new receipt usually
// has to be looked for only in the newest. That one stays in the CPU's cache.
const (
	generationBits = 13
	generationSize = 3 << generationBits / 4
	maxGenerations = 171
)

// A Set holds the latest receipts. The zero Set is empty.
type Set struct {
	mu          sync.Mutex
	generations []generation // oldest first
	olderUpTo   int64        // the latest take in any generation but the newest
}

// A generation is an open-addressed set of fingerprints. A map would take three
// times the memory, and twice the time.
type generation struct {
	slots *[1 << generationBits]uint64
	used  int
	upTo  int64 // the time of its latest take
}

// No fingerprint is one of these.
const (
	emptySlot = iota
	removedSlot
)

func fingerprint(r entry.Receipt) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return max((uint64(r.At)*odd+uint64(r.ID))*odd, removedSlot+1)
}

// slot returns where the fingerprint is, or else where it would go.
func (g *generation) slot(fingerprint uint64) *uint64 {
	for i := fingerprint >> (64 - generationBits); ; i++ {
		if slot := &g.slots[i%uint64(len(g.slots))]; *slot == fingerprint || *slot == emptySlot {
			return slot
		}
	}
}

// Add reports whether r is new, or has been forgotten.
func (s *Set) Add(r entry.Receipt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.At <= s.olderUpTo && s.findLocked(r) != nil {
		return false
	}
	if s.generations == nil {
		s.startGenerationLocked()
	}
	g := &s.generations[len(s.generations)-1]
	slot := g.slot(fingerprint(r))
	if *slot != emptySlot {
		return false
	}
	*slot, g.upTo = fingerprint(r), max(g.upTo, r.At)
	g.used++
	if g.used == generationSize {
		s.startGenerationLocked()
	}
	return true
}

func (s *Set) findLocked(r entry.Receipt) *uint64 {
	for i := len(s.generations) - 1; i >= 0; i-- {
		if g := &s.generations[i]; r.At <= g.upTo {
			if slot := g.slot(fingerprint(r)); *slot != emptySlot {
				return slot
			}
		}
	}
	return nil
}

func (s *Set) startGenerationLocked() {
	var next generation
	if len(s.generations) < maxGenerations {
		next.slots = new([1 << generationBits]uint64)
	} else {
		oldest := s.generations[0]
		s.generations = slices.Delete(s.generations, 0, 1)
		next.slots = oldest.slots
		clear(next.slots[:])
	}
	s.olderUpTo = 0
	for _, g := range s.generations {
		s.olderUpTo = max(s.olderUpTo, g.upTo)
	}
	s.generations = append(s.generations, next)
}

// Remove lets a settlement that was not applied be tried again.
func (s *Set) Remove(r entry.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.findLocked(r); slot != nil {
		*slot = removedSlot
	}
}
