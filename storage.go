package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/storage"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

type (
	// Storage is where a limiter keeps its keys: three methods, described at [storage.Storage].
	Storage = storage.Storage

	// Record is what a key holds in a [Storage].
	Record = storage.Record

	// Sweeper is a [Storage] that removes its own expired records when the janitor asks.
	Sweeper = storage.Sweeper

	// Updater is a [Storage] that can change several records in one transaction.
	Updater = storage.Updater
)

// NewInMemoryStorage returns a storage in this process, with the default bound
// on its keys. Use [memory.New] to set another.
func NewInMemoryStorage() *memory.Storage { return memory.New(memory.Options{}) }

// CheckStorage tries what a limiter needs of s, and changes no key. It is for a program's start and
// its health checks. An error that matches [errors.ErrUnsupported] means that s can never work as it is
// set up, as with a wrong password. Any other means that it is down, or that a file cannot be written.
func CheckStorage(ctx context.Context, s Storage) error {
	if isNil(s) {
		return errNilStorage
	}
	return backend.Check(ctx, s)
}
