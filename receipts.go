package ratelimiter

import (
	"errors"
	"slices"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A limiter remembers about a million settlements. They come roughly in the order
// of their takes, so they are kept in generations, of which a new receipt usually
// has to be looked for only in the newest. That one stays in the CPU's cache.
const (
	generationSize = 1 << 12
	maxGenerations = 1 << 8
)

var errReceiptTooOld = errors.New("ratelimiter: the take is too old to settle: a million later ones have been, and the limiter no longer knows whether this one was")

// receipts is the set of takes that a limiter has settled.
type receipts struct {
	mu          sync.Mutex
	generations []generation // oldest first
	olderUpTo   int64        // the latest take in any generation but the newest
	forgotUpTo  int64        // the latest take in any that was dropped
}

type generation struct {
	fingerprints map[uint64]struct{}
	upTo         int64 // the time of its latest take
}

func fingerprint(r backend.Receipt) uint64 { return uint64(r.At)*0x9e3779b97f4a7c15 + uint64(r.ID) }

// add reports whether r is new.
func (s *receipts) add(r backend.Receipt) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.At <= s.olderUpTo && s.findLocked(r) != nil {
		return false, nil
	}
	if r.At <= s.forgotUpTo {
		return false, errReceiptTooOld
	}
	if s.generations == nil {
		s.generations = []generation{{fingerprints: map[uint64]struct{}{}}}
	}
	g := &s.generations[len(s.generations)-1]
	before := len(g.fingerprints)
	g.fingerprints[fingerprint(r)], g.upTo = struct{}{}, max(g.upTo, r.At)
	if len(g.fingerprints) == before {
		return false, nil
	}
	if before+1 == generationSize {
		s.startGenerationLocked()
	}
	return true, nil
}

func (s *receipts) findLocked(r backend.Receipt) *generation {
	for i := len(s.generations) - 1; i >= 0; i-- {
		if g := &s.generations[i]; r.At <= g.upTo {
			if _, ok := g.fingerprints[fingerprint(r)]; ok {
				return g
			}
		}
	}
	return nil
}

func (s *receipts) startGenerationLocked() {
	var next generation
	if len(s.generations) < maxGenerations {
		next.fingerprints = make(map[uint64]struct{}, generationSize)
	} else {
		oldest := s.generations[0]
		s.generations = slices.Delete(s.generations, 0, 1)
		s.forgotUpTo = max(s.forgotUpTo, min(oldest.upTo, backend.Now())) // a receipt from the future must not void all others
		next.fingerprints = oldest.fingerprints
		clear(next.fingerprints)
	}
	s.olderUpTo = 0
	for _, g := range s.generations {
		s.olderUpTo = max(s.olderUpTo, g.upTo)
	}
	s.generations = append(s.generations, next)
}

// remove lets a settlement that was not applied be tried again.
func (s *receipts) remove(r backend.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.findLocked(r); g != nil {
		delete(g.fingerprints, fingerprint(r))
	}
}
