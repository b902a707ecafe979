// Package storage declares what a limiter needs of the place where it keeps
// its keys. The packages below it are the storages that come with the module,
// and storagetest proves one of your own.
package storage

import (
	"context"
	"time"
)

// A Storage keeps small values by key, and must be safe for concurrent use. Its keys are
// at most 200 printable ASCII bytes without spaces, and letter case matters.
//
// These three methods are all that it needs. The limiter merges concurrent
// callers of a key, retries lost races, and bounds the time that a call takes.
//
// To intercept the calls to one of this module's storages, embed this interface in your
// wrapper. A wrapper that embeds the concrete type inherits its faster path, on which
// the limiter does not call Load and Store.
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

// An Updater is a [Storage] with transactions. A limiter then calls only Update: its
// concurrent callers share a transaction, decisions go by the storage's clock, and
// several limits are charged in one step. The janitor deletes none of its keys, so it
// must drop expired records by itself, or be a [Sweeper].
type Updater interface {
	// Update locks the records of keys, which are sorted and distinct, whether or not
	// they exist. It then calls change with the storage's time and with their values,
	// both read once it has every lock; a key that is absent or expired has an empty
	// value. It makes all the writes that change returns, or none.
	//
	// If change fails, Update writes nothing and returns that error. It may call change
	// again only if it is certain that the writes of the call before were not made.
	// The values are change's to keep, and Update keeps no slice.
	Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) ([]Write, error)) error
}

// A Write replaces one of the records that an [Updater] has locked. A record gets at most one.
type Write struct {
	Key   string
	Value []byte        // empty deletes the record
	TTL   time.Duration // how long it lives at least, from the time that change was given; 0 is for ever
}
