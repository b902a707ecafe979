// Package storage declares what a limiter needs of the place where it keeps
// its keys. The packages below it are the storages that come with the module,
// and storagetest proves one of your own.
package storage

import (
	"context"
	"time"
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

// A Sweeper is a [Storage] that removes its own expired records when the janitor
// calls Sweep. From any other, the janitor deletes idle keys one by one.
type Sweeper interface {
	Sweep(ctx context.Context) error
}
