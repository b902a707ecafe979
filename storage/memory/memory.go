// Package memory keeps limiter state in this process.
//
// A key is held as a seeded 104-bit digest, so its length costs nothing, and
// for the fixed-size algorithms there is nothing for the collector to scan.
package memory

import (
	"cmp"
	"fmt"

	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// MaxKeys bounds the number of keys; 0 means 5,000,000. A full storage makes room by
	// evicting a little-used key of the limiter that has flooded it. Eviction never gives a
	// new allowance to a key that is exhausted or blocked, and never drops a Cloner's live
	// clone. If a limiter has hardly any other keys, its new keys get ErrFull.
	MaxKeys int
}

// A Storage can serve any number of limiters, and needs no closing. Besides
// Stats it has the methods of storage.Storage and Sweeper.
type Storage struct{ *keyTable }

type keyTable = table.Table

// New returns an empty Storage. It panics if MaxKeys is negative.
func New(opts Options) *Storage {
	if opts.MaxKeys < 0 {
		panic(fmt.Errorf("memory: MaxKeys must not be negative, got %d", opts.MaxKeys))
	}
	return &Storage{table.New(cmp.Or(opts.MaxKeys, table.DefaultMaxKeys), nil)}
}

// Stats are a Storage's counters.
type Stats struct {
	Keys    int // held now
	Evicted int // dropped for room before they had recovered
	Refused int // calls that got ErrFull
}

// Stats returns the counters. It takes no lock.
func (s *Storage) Stats() Stats { return Stats(s.keyTable.Stats()) }
