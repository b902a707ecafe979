// Package ristretto keeps limiter state in this process, and has a ristretto
// cache choose which keys to keep when there are too many.
//
// A cache drops, delays and rejects writes, and each would grant a new allowance.
// So the state is held in the same exact table as in package memory, and the cache
// only tracks which keys come often. Until the storage is full the two behave
// alike, and memory is smaller and faster. When full, memory keeps the keys that
// have spent most, and this keeps those that come most often or came last.
package ristretto

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// MaxKeys is how many keys the cache admits; 0 means 1,000,000. As many again
	// are held beside it: those it has rejected, dropped or not yet seen. Of
	// these the longest idle makes way for a newcomer. Floods, and keys that are
	// exhausted or blocked, are dealt with as in package memory.
	MaxKeys int
}

// The cache takes about 30 bytes for each of MaxKeys from the start.
const mostKeys = 100_000_000

// A Storage can serve any number of limiters. Besides those below it has the
// methods of storage.Storage and Sweeper.
type Storage struct {
	*keyTable
	advisor *advisor
}

type keyTable = table.Table

// New returns an empty Storage. Close it when done, to stop the cache's goroutines.
func New(opts Options) (*Storage, error) {
	if opts.MaxKeys < 0 || opts.MaxKeys > mostKeys {
		return nil, fmt.Errorf("ristretto: MaxKeys must be from 0 to %d, got %d", mostKeys, opts.MaxKeys)
	}
	keys := cmp.Or(opts.MaxKeys, 1_000_000)
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:        10 * int64(keys),
		MaxCost:            int64(keys),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return nil, fmt.Errorf("ristretto: %w", err)
	}
	a := &advisor{cache: cache}
	return &Storage{table.New(table.Options{MaxKeys: 2 * keys, Advisor: a}), a}, nil
}

// Stats returns the counters. It takes no lock.
func (s *Storage) Stats() memory.Stats { return memory.Stats(s.keyTable.Stats()) }

// Close may be called while decisions are being made, and more than once. Later
// ones get ErrClosed.
func (s *Storage) Close() error {
	a := s.advisor
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed.Store(true)
	a.cache.Close()
	return nil
}

type advisor struct {
	closed atomic.Bool

	mu    sync.RWMutex // held to read across each use of cache, which panics if closed meanwhile
	cache *ristretto.Cache[uint64, struct{}]
}

// The cache costs more than the decision, and a sample tells as well which keys come often.
const noticeOneIn = 16

func (a *advisor) Notice(hash uint64) error {
	if a.closed.Load() {
		return backend.ErrClosed
	}
	if rand.Uint32()%noticeOneIn == 0 {
		a.mu.RLock()
		defer a.mu.RUnlock()
		if _, held := a.cache.Get(hash); !held {
			a.cache.Set(hash, struct{}{}, 1)
		}
	}
	return nil
}

func (a *advisor) Favours(hash uint64) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	_, held := a.cache.GetTTL(hash) // unlike Get, it does not count as a use
	return held
}
