package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
	"github.com/ratelimiter/ratelimiter/internal/backend/table"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Options configure a [BucketLimiter]. The zero value works, in memory.
type Options struct {
	// Storage holds the keys; nil means a new memory storage. Whoever made it closes it.
	Storage Storage

	// Name says which limiters share their keys in a storage: those with the
	// same name, algorithm and Per. So a changed limit keeps past use. Unnamed
	// limiters never share in memory or ristretto; elsewhere they do if their
	// templates are equal.
	Name string

	// DeleteAfter is how often the janitor drops the keys that have their whole
	// allowance back, which changes no decision; 0 means a minute. With a
	// [Cloner] it is also how long a clone outlives its last call; 0 means an hour.
	DeleteAfter time.Duration

	// OnFailure says what happens to a take while the storage is out.
	OnFailure FailurePolicy

	// Timeout bounds one decision by a storage; 0 means 250 ms.
	Timeout time.Duration

	// OnError is told of trouble with the storage: outages, corrupt state, and
	// keys dropped or refused for room. It may be called from many goroutines at
	// once. If nil, log/slog gets at most a line a second.
	OnError func(error)

	// OnDecision, unless nil, is told the answer to each take and wait, on the
	// caller's goroutine. Keys may be secrets: keep them out of logs and labels.
	OnDecision func(key string, r Result, err error)
}

// A BucketLimiter gives each key its own limiter. It is safe for concurrent use.
type BucketLimiter struct {
	space      backend.Space
	capacity   int           // of the template's quota
	refill     time.Duration // likewise
	onDecision func(key string, r Result, err error)

	// Exactly one of these is set.
	local  *table.Keys
	remote *breaker

	cloner      Cloner // nil unless the template is one
	deleteAfter time.Duration

	// direct is the largest cost that may skip Bucket.ask. It is 0 unless the
	// limiter is open and local, with neither a Cloner nor OnDecision.
	direct atomic.Int64

	closed  atomic.Bool
	life    context.Context // ends at Close
	end     context.CancelFunc
	janitor *chore
	sweeper Sweeper // kept here, so that a pending sweep does not hold a dropped limiter's keys

	waiters waiters
	settled receipts
}

// NewBucketLimiter returns a limiter that gives each key its own copy of
// template, kept in storage. See [Options] for deleteAfter. It panics on a bad
// argument; [New] returns an error instead.
func NewBucketLimiter(template Limiter, deleteAfter time.Duration, storage Storage) *BucketLimiter {
	if storage == nil {
		panic(errNilStorage)
	}
	l, err := New(template, Options{Storage: storage, DeleteAfter: deleteAfter})
	if err != nil {
		panic(err)
	}
	return l
}

var errNilStorage = errors.New("ratelimiter: storage must not be nil; NewInMemoryStorage makes one")

// New returns a limiter that gives each key its own copy of template.
func New(template Limiter, opts Options) (*BucketLimiter, error) {
	space, err := spaceOf(template, opts.Name)
	if err = cmp.Or(err, opts.validate()); err != nil {
		return nil, err
	}
	space.Timeout = cmp.Or(opts.Timeout, 250*time.Millisecond)
	if space.Report = opts.OnError; opts.OnError == nil {
		space.Report = logSparingly(opts.Name)
	}
	if opts.Storage == nil {
		opts.Storage = NewInMemoryStorage()
	}
	l := &BucketLimiter{space: space, capacity: backend.Capacity(space.Quota), refill: backend.Refill(space.Quota), onDecision: opts.OnDecision}
	l.life, l.end = context.WithCancel(context.Background())

	var keys backend.Keys
	if decider, ok := opts.Storage.(storage.Decider); ok {
		keys = decider.Open(space)
	} else {
		keys = remote.Over(opts.Storage, space)
	}
	if l.local, _ = keys.(*table.Keys); l.local == nil {
		l.remote = newBreaker(l, keys, opts.OnFailure)
	}
	if l.cloner, _ = template.(Cloner); l.cloner != nil {
		if l.local == nil {
			return nil, fmt.Errorf("ratelimiter: a Cloner template cannot be kept in a storage of type %T; use memory or ristretto, or write the limiter as an algorithms.Algorithm", opts.Storage)
		}
		l.deleteAfter = cmp.Or(opts.DeleteAfter, time.Hour)
	}
	if l.local != nil && l.onDecision == nil {
		l.direct.Store(int64(directCapacity(space.Quota)))
	}
	l.startJanitor(opts.Storage, cmp.Or(opts.DeleteAfter, time.Minute))
	return l, nil
}

func (o *Options) validate() error {
	switch {
	case o.Storage != nil && isNil(o.Storage):
		return errNilStorage
	case o.DeleteAfter < 0:
		return fmt.Errorf("ratelimiter: deleteAfter (Options.DeleteAfter) must not be negative, got %v", o.DeleteAfter)
	case o.Timeout < 0:
		return fmt.Errorf("ratelimiter: Timeout must not be negative, got %v", o.Timeout)
	case o.OnFailure < FailLocal || o.OnFailure > FailClosed:
		return fmt.Errorf("ratelimiter: OnFailure must be FailLocal, FailOpen or FailClosed, got %d", o.OnFailure)
	}
	return nil
}

// GetOrAdd returns the limiter of a key, which may hold any bytes. Nothing is
// stored until something is charged.
func (l *BucketLimiter) GetOrAdd(key string) Bucket {
	return Bucket{l: l, key: key}
}

// Close stops the janitor and ends all waits. Later calls get [ErrClosed]. The
// storage stays open and keeps its keys. Closing twice does no harm, and a
// limiter that is dropped without it is still collected.
func (l *BucketLimiter) Close() error {
	l.closed.Store(true)
	l.direct.Store(0)
	l.end()
	l.janitor.stop()
	if l.remote != nil {
		l.remote.stop()
	}
	return nil
}
