// Package storage declares what a limiter needs of the place where it keeps
// its keys. The packages below it are the storages that come with the module,
// and storagetest proves one of your own.
package storage

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Storage keeps small values by key, safely for concurrent use. Its keys are
// at most 200 printable ASCII bytes without spaces, and letter case matters.
//
// These three methods are all that it needs. The limiter merges concurrent
// callers of a key, retries lost races, and bounds the time that a call takes.
type Storage interface {
	// Load returns the zero Record for a key that is absent or expired.
	Load(ctx context.Context, key string) (Record, error)

	// Store writes value, to live at least ttl (0: for ever), only if the key
	// still holds prev. It reports whether it wrote, and does not keep the slice.
	Store(ctx context.Context, key string, prev Record, value []byte, ttl time.Duration) (bool, error)

	// Delete removes the key. That it was absent is no error.
	Delete(ctx context.Context, key string) error
}

// A Record is what a key holds. To tell whether a key still holds it, compare
// Value, or Version if versions never repeat, even after a delete.
type Record struct {
	Value   []byte
	Version uint64
}

// A Sweeper is a [Storage] that cannot expire records by itself. The limiter's
// janitor calls Sweep to remove those whose time is up.
type Sweeper interface {
	Sweep(ctx context.Context) error
}

// A Decider is a [Storage] that decides in one step, in place of a Load and a
// Store of the same record. Only this module's storages can implement it.
//
// A wrapper that embeds one of them by its concrete type is a Decider too, and
// its own Load and Store are passed by. Embed the Storage interface to see every call.
type Decider interface {
	Open(backend.Space) backend.Keys
}
