// Package shared is the backend for storages that other processes use too, and that may be
// slow or never answer.
//
// For each key an [Engine] has a cache, which holds the entry that the storage last showed, and
// an outbox, which holds what this process has admitted and not yet written. Its view of the key
// is the first with the second applied. Calls go to a server in batches, and every answer updates
// the cache. A caller that gets no answer is decided from the view, and its charge goes to the outbox.
// So is one whose charge is within its limiter's tolerance, without waiting.
//
// From the top down:
//
//   - transaction.go takes one caller's ops to their outcomes, and take.go makes takes all or none.
//   - exchange.go sends calls and waits for them, and clears up after a caller that left.
//   - cache.go holds the keys, outbox.go decides from their views, and flush.go writes their outboxes.
//   - tolerance.go says which ops need not wait, and flusher.go writes what no caller waits for.
//   - queue.go gathers calls into batches, watchdog.go times those out, and breaker.go judges the server.
//   - batch.go is what a driver is given. The drivers are journal.go, update.go and swap.go.
//
// No two of a shard's, a queue's and a driver's locks are ever held together.
package shared

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
	"github.com/ratelimiter/ratelimiter/storage"
)

// An Engine serves the limiters of one storage. They have the same cache and outbox for
// a key that they share, and their calls go in the same batches.
type Engine struct {
	serverOf func(storedKey string) *Server
	updater  storage.Updater // nil unless that is its one server
	seed     maphash.Seed
	clock    storageClock
	shards   [shardCount]shard

	limiters atomic.Int64 // that are open; without any, nothing runs in the background
	outboxes atomic.Int64
	flushes  atomic.Int64 // under way
	flushing atomic.Bool  // the flusher is running
	flusher  *weaktimer.Timer
	keptAt   atomic.Int64 // when it was last kept alive for the flusher
	sweptAt  atomic.Int64
}

// A Server is a part of a storage that can fail by itself. It has an Updater or a Storage.
type Server struct {
	Updater storage.Updater
	Storage storage.Storage
	Journal Journal // unless nil, takes the ops that it can in place of Storage

	// Connections, unless 0, is how many the Journal can use at once.
	Connections int

	// IsSingle says that it cannot be several servers behind one interface. Any answer then shows that it is up.
	IsSingle bool

	// BeginsWrites says that Storage calls [BeginWrite] itself, which is otherwise done before each write.
	BeginsWrites bool

	// Inline says that Storage and Journal keep to the timeout that [InlineTimeout] gives.
	Inline bool

	// OnProbe, unless nil, is called with the stored key of each probe while the server is down. It must not block.
	OnProbe func(key string)

	idle   *idleKeys // nil unless the limiter must delete what it writes
	queues sync.Map  // from a timeout to the *queue of the limiters that have it
}

// New returns an Engine that asks serverOf, which must not block, where a key is.
func New(serverOf func(storedKey string) *Server) *Engine {
	e := &Engine{serverOf: serverOf, seed: maphash.MakeSeed()}
	for i := range e.shards {
		e.shards[i].engine = e
	}
	e.flusher = weaktimer.New(e, (*Engine).flushDue)
	return e
}

// newOn returns the Engine of a storage that has one server.
func newOn(s *Server) *Engine {
	e := New(func(string) *Server { return s })
	e.updater = s.Updater
	return e
}

// A limiter is one limiter's backend.
type limiter struct {
	*backend.Namespace
	engine    *Engine
	algorithm algorithms.Algorithm
	idle      *idleKeys // may be nil

	lastQueue  atomic.Pointer[queue]
	exchanges  sync.Pool    // its own, since a channel must not leave its synctest bubble
	background atomic.Int64 // exchanges for which no caller waits
	dropped    atomic.Int64 // outboxes that were evicted, and have not been reported
	closed     atomic.Bool
}

// UnwrittenKeys returns how many of the engine's keys have an outbox.
func (l *limiter) UnwrittenKeys() int { return int(l.engine.outboxes.Load()) }

// Open returns the backend of one of the storage's limiters.
func (e *Engine) Open(ns *backend.Namespace) (backend.Backend, error) { return e.open(ns) }

func (e *Engine) open(ns *backend.Namespace) (*limiter, error) {
	a := ns.Algorithm
	if ns.Cloner != nil {
		var err error
		if a, err = ns.Cloner.Marshalled(fmt.Sprintf("%T", ns.Storage)); err != nil {
			return nil, err
		}
	}
	if err := ns.ClaimPrefix(); err != nil {
		return nil, err
	}
	ns.ID = maphash.String(e.seed, ns.Prefix)
	if e.limiters.Add(1) == 1 && e.outboxes.Load() > 0 {
		e.flusher.Schedule(probeInterval)
	}
	return &limiter{Namespace: ns, engine: e, algorithm: a}, nil
}

// OpenAny returns the backend of a storage that provides none. One with only the three methods
// has an engine for each limiter, whose janitor deletes its idle keys unless the storage has Sweep.
func OpenAny(ns *backend.Namespace) (backend.Backend, error) {
	if s, ok := ns.Storage.(storage.Updater); ok {
		return engineOf(s).Open(ns)
	}
	server := &Server{Storage: ns.Storage}
	l, err := newOn(server).open(ns)
	if err != nil {
		return nil, err
	}
	if _, ok := ns.Storage.(storage.Sweeper); !ok {
		l.idle = &idleKeys{ns: ns, algorithm: l.algorithm, sweeping: make(chan struct{}, 1)}
		server.idle = l.idle
	}
	return l, nil
}

// updaters holds the engine of each Updater weakly, so that a limiter needs no closing.
var updaters struct {
	mu      sync.Mutex
	engines []weak.Pointer[Engine]
}

func engineOf(s storage.Updater) *Engine {
	updaters.mu.Lock()
	defer updaters.mu.Unlock()
	updaters.engines = slices.DeleteFunc(updaters.engines, func(p weak.Pointer[Engine]) bool { return p.Value() == nil })
	for _, p := range updaters.engines {
		if e := p.Value(); e != nil && e.limiters.Load() > 0 && backend.SameStorage(e.updater, s) {
			return e
		}
	}
	e := newOn(&Server{Updater: s})
	updaters.engines = append(updaters.engines, weak.Make(e))
	return e
}

// Owner implements backend.Backend.
func (l *limiter) Owner(key string) uint32 { return l.SharedOwner(key) }

// Close implements backend.Backend.
func (l *limiter) Close() {
	if l.closed.Swap(true) {
		return
	}
	l.flushAtClose()
	l.engine.limiters.Add(-1)
	l.awaitBackground()
	l.ReleasePrefix()
	if l.idle != nil {
		l.idle.awaitDeletes()
	}
}

// Sweep is called by the limiter's janitor.
func (l *limiter) Sweep(ctx context.Context) error {
	l.engine.sweep(ctx)
	if l.idle == nil {
		return nil
	}
	return redact(l.idle.sweep(ctx))
}

// newReceipt names a take before it is sent, so that it has that name even if no answer comes.
func (l *limiter) newReceipt(key string, now int64) entry.Receipt {
	return entry.Receipt{At: l.engine.clock.at(now), ID: rand.Uint32(), Owner: l.SharedOwner(key)}
}

// A storageClock estimates the storage's time. A slow reply makes that clock seem
// further behind than it is, so of the last second's readings the highest counts.
type storageClock struct {
	skew, setAt atomic.Int64
}

// at takes a time of [clock.Now].
func (c *storageClock) at(now int64) int64 { return now + c.skew.Load() }

func (c *storageClock) observe(storageTime, now int64) {
	if skew := storageTime - now; skew > c.skew.Load() || time.Duration(now-c.setAt.Load()) > time.Second {
		c.skew.Store(skew)
		c.setAt.Store(now)
	}
}
