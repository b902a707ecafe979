// Package memory keeps limiter state in this process.
//
// A key is held as a seeded 104-bit digest, so its length costs nothing, and
// for the fixed-size algorithms there is nothing for the collector to scan.
package memory

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// MaxKeys bounds the number of keys; 0 means 5,000,000. In a full storage a new key evicts
	// one that has recovered, or else the least used of its own limiter or of a larger one. A key
	// that is exhausted or blocked, or a Cloner's live clone, is never evicted; if no key can be,
	// the new one gets ErrFull. Of a storage that several limiters share, the last eighth is kept
	// from a limiter that holds most of its keys.
	MaxKeys int

	// Clock, unless nil, is the time of the storage and of its limiters. It is for replaying
	// a log. Tests are simpler with testing/synctest, which needs no Clock.
	Clock Clock
}

// A Clock is a time other than this process's. It must be safe for concurrent use, and must not run back.
type Clock interface {
	Now() time.Time

	// Sleep returns once Now has reached until, or else once it has received from wake.
	Sleep(until time.Time, wake <-chan struct{})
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
	return &Storage{table.New(table.Options{MaxKeys: cmp.Or(opts.MaxKeys, table.DefaultMaxKeys), Clock: clock.Clock{Source: opts.Clock}})}
}

// Stats are a Storage's counters.
type Stats struct {
	Keys    int // held now
	Evicted int // dropped for room before they had recovered
	Refused int // calls that got ErrFull
}

// Stats returns the counters. It takes no lock.
func (s *Storage) Stats() Stats { return Stats(s.keyTable.Stats()) }
