package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/lease"
	"github.com/ratelimiter/ratelimiter/internal/core/receipts"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
	"github.com/ratelimiter/ratelimiter/internal/core/waitqueue"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
	"github.com/ratelimiter/ratelimiter/internal/errorlog"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

// Options configure a [BucketLimiter]. The zero value works, in memory.
type Options struct {
	// Storage holds the keys; nil means a new memory storage. The limiter never closes it.
	Storage Storage

	// Name says which limiters share their keys in a storage: those with the same
	// name, algorithm and Per. So a named limiter keeps past usage when its limit changes.
	//
	// Unnamed limiters never share in memory or ristretto. In any other storage they
	// share if their templates are equal, so opening two such on one Storage is an error.
	Name string

	// KeyGroup, unless nil, names the group of a key, such as its tenant. A full storage in this
	// process keeps groups apart as it does limiters, so a flood of new keys in one spares the others.
	// It must be quick, must not call the limiter, and should have no more than some thousands of results.
	KeyGroup func(key string) string

	// DeleteAfter is how often the janitor drops the keys that have their whole
	// allowance back, which changes no decision; 0 means a minute. With a
	// [Cloner] it is also how long a clone outlives its last call; 0 means an hour.
	DeleteAfter time.Duration

	// OnFailure says what happens to a take while the storage is down.
	OnFailure FailurePolicy

	// Timeout is how long a storage may be silent before it counts as down; 0 means
	// 250 ms. Time in which this process was paused or starved of CPU does not count.
	Timeout time.Duration

	// Tolerance lets a take or a settlement go ahead without waiting for a shared storage. A process
	// may admit up to this part of a key's capacity, its share, before the storage has answered. So N
	// processes admit at most the limit plus N shares, and every charge is still counted. Close
	// writes what is left. It is from 0, which is exact, to 0.5; 0.01 suits most large limits.
	//
	// A storage in this process ignores it, and so do an in-flight limit and a [Cloner].
	Tolerance float64

	// OnError is called for trouble with the storage: outages, corrupt state, and keys
	// that a full storage dropped or refused. It may be called from many goroutines at
	// once. If it is nil, the limiter logs at most one line a second with log/slog.
	OnError func(error)

	// OnEvent, unless nil, is called after each take, wait, reservation, Spend, settlement, release,
	// block and reset. It runs on the caller's goroutine, with the caller's context if there is one.
	// When one call has several limits, it is called for those that were charged or that refused.
	OnEvent func(context.Context, Event)

	// OnDecision, unless nil, is OnEvent for takes, waits and reservations only. It is
	// cheaper, since it does not time them. Keys may be secrets: keep them out of logs and labels.
	OnDecision func(key string, r Result, err error)
}

// A BucketLimiter gives each key its own limiter. It is safe for concurrent use.
type BucketLimiter struct {
	ns                 *backend.Namespace
	quota              algorithms.Quota // the template's
	template           size
	calendar, inFlight bool // whether its algorithm is

	onEvent    func(context.Context, Event)
	onDecision func(key string, r Result, err error)
	hasHooks   bool

	// table is the backend again if takes may use the fast path, and nil if not.
	table *table.View

	closed     atomic.Bool
	waiters    waitqueue.Queues
	priorities priorities
	settled    *receipts.Set
	leases     *lease.Renewer // nil unless it is an in-flight limit on a shared storage

	life    context.Context // ends at Close
	endLife context.CancelFunc
	janitor *weaktimer.Timer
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
	ns, err := namespaceOf(template, &opts)
	if err = cmp.Or(err, opts.validate()); err != nil {
		return nil, err
	}
	l := &BucketLimiter{
		ns: ns, quota: ns.Quota.Plain(), template: sizeOf(ns.Algorithm, ns.Quota.Plain()),
		calendar: entry.IsCalendar(ns.Algorithm), inFlight: entry.IsInFlight(ns.Algorithm), settled: new(receipts.Set),
		onEvent: opts.OnEvent, onDecision: opts.OnDecision, hasHooks: opts.OnEvent != nil || opts.OnDecision != nil,
	}
	l.quota.Anchor, l.priorities.usual.BucketLimiter = ns.Anchor, l
	ns.Storage, ns.Report, ns.KeyGroup = opts.Storage, opts.OnError, opts.KeyGroup
	ns.Timeout, ns.OnFailure = cmp.Or(opts.Timeout, 250*time.Millisecond), backend.FailurePolicy(opts.OnFailure)
	if !l.inFlight && ns.Cloner == nil {
		ns.Tolerance = opts.Tolerance
	}
	if ns.Storage == nil {
		ns.Storage = NewInMemoryStorage()
	}
	if ns.Report == nil {
		ns.Report = errorlog.New(opts.Name, ErrUnwritten)
	}
	if err := backend.Open(ns, shared.OpenAny); err != nil {
		return nil, err
	}
	l.waiters.Shared = !ns.Private
	if ns.Cloner == nil && ns.Clock.Source == nil && l.quota != unlimited {
		l.table, _ = ns.Backend.(*table.View)
	}
	if l.inFlight && !ns.InProcess {
		l.leases = lease.NewRenewer(ns)
	}
	l.life, l.endLife = context.WithCancel(context.Background())
	l.startJanitor(cmp.Or(opts.DeleteAfter, time.Minute))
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
	case !(o.Tolerance >= 0 && o.Tolerance <= tolerance.Max): // so NaN too
		return fmt.Errorf("ratelimiter: Tolerance must be from 0 to %v, where 0.01 is 1%%, got %v", tolerance.Max, o.Tolerance)
	case o.OnFailure < FailLocal || o.OnFailure > FailClosed:
		return fmt.Errorf("ratelimiter: OnFailure must be FailLocal, FailOpen or FailClosed, got %d", o.OnFailure)
	}
	return nil
}

// GetOrAdd returns the limiter of a key, which may hold any bytes. Nothing is
// stored until something is charged.
func (l *BucketLimiter) GetOrAdd(key string) Bucket {
	if l == nil {
		return Bucket{}
	}
	return Bucket{l: &l.priorities.usual, key: key}
}

// Algorithm returns the template's algorithm, or nil for a [Cloner]. Middleware can use
// it to tell whether takes must be released.
func (l *BucketLimiter) Algorithm() algorithms.Algorithm { return l.ns.Algorithm }

// UnwrittenKeys returns how many keys have usage or a block that this process has yet to write to a shared
// storage, after an outage or within a Tolerance. For this module's storages it counts those of all their limiters.
func (l *BucketLimiter) UnwrittenKeys() int {
	if b, isShared := l.ns.Backend.(interface{ UnwrittenKeys() int }); isShared {
		return b.UnwrittenKeys()
	}
	return 0
}

// Close stops the janitor and ends all waits. Later calls get [ErrClosed]. The storage
// stays open and keeps its keys. It is safe to close twice, and a limiter that is never
// closed is still garbage-collected.
//
// Close first writes to the storage what the limiter has admitted within its Tolerance or
// during an outage, and calls OnError with [ErrUnwritten] if it cannot. The leases of in-flight takes are no
// longer renewed, but the takes can still be released.
func (l *BucketLimiter) Close() error {
	l.closed.Store(true)
	l.endLife()
	l.janitor.Stop()
	l.leases.Stop()
	l.ns.Backend.Close()
	return nil
}
