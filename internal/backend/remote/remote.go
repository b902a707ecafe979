// Package remote is the backend for storages that may be slow, or never answer.
// It is written once, around any of them:
//
//   - call.go is an op on its way to a server, and await.go waits until that has been silent too long.
//   - breaker.go keeps callers from waiting for a server that is down.
//   - memory.go remembers what the storage last showed, and goes on from there in an outage.
//   - unwritten.go notes what was admitted meanwhile, and writeback.go charges the storage with it.
//   - take.go and charge.go make takes all or none, and semaphore.go keeps them from hurting each other.
//   - refusals.go finds the keys that are refused so often that they are answered from memory.
//   - renew.go renews the leases of an in-flight limit.
//   - swap.go works any storage by compare-and-swap, and idle.go deletes its idle keys.
//   - journal.go swaps the one op that a journal cannot hold.
//   - update.go works a storage that has transactions, and decide.go decides the calls of one.
//   - record.go applies calls to a stored value, for both of those.
package remote

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/table"
	"github.com/ratelimiter/ratelimiter/internal/backend/weaktimer"
	"github.com/ratelimiter/ratelimiter/storage"
)

// A Transport carries ops to a storage. Neither method may block.
type Transport interface {
	// Server returns the server that has a stored key.
	Server(key string) *Server

	// Submit sees to it that the call is finished or fails.
	Submit(*Call)
}

// A remote is one limiter's backend.
type remote struct {
	ns        *backend.Namespace
	transport Transport
	idle      *idleKeys   // may be nil
	held      *heldLeases // nil unless it is an in-flight limit
	fixesEnds bool        // it is a calendar window, and other processes replay its ops

	cache  table.Cache // what the storage last showed of each key
	clock  storageClock
	shards [32]shard

	breakers sync.Map // from *Server to *breaker, for each that has failed

	completions sync.Pool

	unwrittenKeys atomic.Int64
	writer        *weaktimer.Timer

	closed  atomic.Bool
	life    context.Context // ends at Close
	endLife context.CancelFunc
}

// Open returns the backend of a storage that keeps a journal of ops.
func Open(ns *backend.Namespace, t Transport) (backend.Backend, error) {
	swapper := newSwapper(ns, t.Server, nil)
	b, err := open(ns, &journal{t, swapper}, nil)
	if err == nil {
		r := b.(*remote)
		r.fixesEnds, swapper.now = backend.IsCalendar(ns.Algorithm), r.clock.now
	}
	return b, err
}

// OpenSwapping returns a backend that uses the storage's three methods, and
// trusts it to remove expired records. server is as in a [Transport].
func OpenSwapping(ns *backend.Namespace, server func(key string) *Server) (backend.Backend, error) {
	return open(ns, newSwapper(ns, server, nil), nil)
}

// OpenAny returns the backend of a storage that provides none. It uses Update if there
// is one. If not it swaps, and its own Sweep deletes the idle keys unless the storage has one.
func OpenAny(ns *backend.Namespace) (backend.Backend, error) {
	if s, ok := ns.Storage.(storage.Updater); ok {
		return open(ns, updaterOf(s), nil)
	}
	var idle *idleKeys
	if _, ok := ns.Storage.(storage.Sweeper); !ok {
		idle = &idleKeys{ns: ns, sweeping: make(chan struct{}, 1)}
	}
	all := &Server{opaque: true}
	return open(ns, newSwapper(ns, func(string) *Server { return all }, idle), idle)
}

// rememberedKeys bounds both a limiter's cache and the keys that await writing back.
const rememberedKeys = 1_000_000

func open(ns *backend.Namespace, t Transport, idle *idleKeys) (backend.Backend, error) {
	if ns.Cloner != nil {
		if _, err := newStorableClone(ns); err != nil {
			return nil, err
		}
	}
	if err := ns.ClaimPrefix(); err != nil {
		return nil, err
	}
	ns.ID = rand.Uint64()
	r := &remote{ns: ns, transport: t, idle: idle, cache: table.NewCache(ns, rememberedKeys)}
	r.life, r.endLife = context.WithCancel(context.Background())
	r.writer = weaktimer.New(r, (*remote).writeAllBack)
	if backend.IsInFlight(ns.Algorithm) {
		r.held = &heldLeases{renewer: weaktimer.New(r, (*remote).renewDue)}
	}
	return r, nil
}

// Apply implements backend.Backend.
func (r *remote) Apply(ctx context.Context, now int64, ops []backend.Op, out []backend.Outcome) {
	if op := &ops[0]; op.Verb == backend.Take || op.Verb == backend.Peek {
		if op.IntoDebt { // so that it is stored, predicted and written back as any other take
			op.Quota, op.Widened = op.Quota.WithRoomForDebt(), true
		}
		takeAll(ctx, now, ops, out)
		holdLeases(ops, out)
	} else {
		r.change(ctx, op, &out[0])
	}
}

// change applies a settlement, a block or a reset.
func (r *remote) change(ctx context.Context, op *backend.Op, out *backend.Outcome) {
	if r.held != nil && (op.Verb == backend.Settle || op.Verb == backend.Release) {
		r.changeLease(ctx, op, out)
		return
	}
	local := r.ns.OnFailure == backend.FailLocal
	if op.Degraded && (!local || r.settleUnwritten(op)) {
		*out = backend.Outcome{}
		return
	}
	if op.Verb == backend.Reset {
		r.forget(op) // first, so that nothing is written back after it
	}
	c := r.newCall(ctx, op)
	*out = r.send(ctx, c)
	switch failed := errors.Is(out.Err, backend.ErrStorage); {
	case op.Verb == backend.Reset:
		r.forget(op)
	case failed && local && op.Verb == backend.Block:
		// The caller gets the error, but the block holds here and is written back.
		r.decideLocally(op, nil, new(backend.Outcome))
	case failed && op.Degraded:
		r.decideLocally(op, c.ifUncertain(out), out)
	case failed && local && op.Verb == backend.Settle && !out.Uncertain && op.FullAt == 0:
		// So does a settlement that certainly was not sent. Uncertain has the core ignore a retry of it.
		var here backend.Outcome
		r.decideLocally(op, nil, &here)
		if here.Err == nil {
			out.Uncertain, out.Err = true, fmt.Errorf("%w; %w", out.Err, backend.ErrSettlementKept)
		}
	}
}

// Atomic implements backend.Backend.
func (*remote) Atomic() bool { return false }

// Owner implements backend.Backend.
func (r *remote) Owner(key string) uint32 { return r.ns.SharedOwner(key) }

// Close implements backend.Backend.
func (r *remote) Close() {
	if r.closed.Swap(true) {
		return
	}
	r.endLife()
	r.writer.Stop()
	if r.held != nil {
		r.held.renewer.Stop()
	}
	r.writeBackAtClose()
	for _, b := range r.breakers.Range {
		b.(*breaker).prober.Stop()
	}
	r.ns.ReleasePrefix()
	if r.idle != nil {
		r.idle.awaitDeletes()
	}
}

// Sweep is called by the limiter's janitor.
func (r *remote) Sweep(ctx context.Context) error {
	r.cache.Sweep(ctx, r.clock.skew.Load())
	r.dropRecoveredUnwritten()
	if r.idle == nil {
		return nil
	}
	return redact(r.idle.sweep(ctx))
}

// A storableClone is a clone whose state can leave this process.
type storableClone interface {
	backend.Clone
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func newStorableClone(ns *backend.Namespace) (storableClone, error) {
	clone, err := ns.Cloner.Clone()
	if err != nil {
		return nil, err
	}
	storable, ok := clone.(storableClone)
	if !ok {
		return nil, fmt.Errorf("ratelimiter: a clone of type %T cannot be kept in a storage of type %T; have it implement encoding.BinaryMarshaler and encoding.BinaryUnmarshaler, or use memory or ristretto", clone, ns.Storage)
	}
	return storable, nil
}
