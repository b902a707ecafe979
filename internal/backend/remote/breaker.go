package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/table"
	"github.com/ratelimiter/ratelimiter/internal/backend/weaktimer"
)

const (
	failuresToOpen = 3 // in a row
	probeInterval  = 200 * time.Millisecond
)

// A breaker stands before a storage that can fail. While it is open no call
// waits: the failure policy answers, until a probe in the background succeeds.
type breaker struct {
	ns     *backend.Namespace
	client *client

	failures atomic.Int32
	outage   atomic.Pointer[error] // why it is open; nil if it is not

	life    context.Context // ends when the limiter is closed
	endLife context.CancelFunc
	prober  *weaktimer.Timer
	probing atomic.Bool

	// probeKey is the latest key asked for, so that one bad key or one dead
	// server of several cannot keep the breaker open for all the others.
	probeKey atomic.Pointer[string]

	// The fallback is made when first needed, and outlasts the outage, or a
	// storage that comes and goes would grant a new allowance each time.
	fallbackTable atomic.Pointer[table.Table]
	fallback      func() *table.View
}

func newBreaker(ns *backend.Namespace, c *client) *breaker {
	b := &breaker{ns: ns, client: c}
	b.life, b.endLife = context.WithCancel(context.Background())
	b.prober = weaktimer.New(b, (*breaker).probe)
	b.fallback = sync.OnceValue(func() *table.View {
		b.fallbackTable.Store(table.New(table.DefaultMaxKeys, nil))
		return table.NewView(b.fallbackTable.Load(), ns, true)
	})
	return b
}

func (b *breaker) stop() {
	b.endLife()
	b.prober.Stop()
}

// Apply implements backend.Backend.
func (b *breaker) Apply(ctx context.Context, _ int64, ops []backend.Op, out []backend.Outcome) {
	if slices.ContainsFunc(ops, func(op backend.Op) bool { return op.Degraded }) {
		for i := range ops {
			b.degrade(ctx, ops[i:i+1], out[i:i+1])
		}
		return
	}
	b.askStorage(ctx, ops, out)
	for i := range ops {
		failed := errors.Is(out[i].Err, backend.ErrStorage)
		switch verb := ops[i].Verb; {
		case verb == backend.Take || verb == backend.Peek:
			if failed && b.ns.OnFailure != backend.FailClosed {
				b.degrade(ctx, ops[i:i+1], out[i:i+1])
			}
		case verb == backend.Block && failed, verb == backend.Reset && b.fallbackTable.Load() != nil:
			// The caller hears of the failure, but this process obeys the order in an outage.
			b.degrade(ctx, ops[i:i+1], make([]backend.Outcome, 1))
		}
	}
}

func (b *breaker) askStorage(ctx context.Context, ops []backend.Op, out []backend.Outcome) {
	if outage := b.outage.Load(); outage != nil {
		b.probeKey.Store(new(ops[0].Key))
		for i := range out {
			out[i] = backend.Outcome{Err: *outage}
		}
		return
	}
	b.client.apply(ctx, ops, out)
	for i := range out {
		switch err := out[i].Err; {
		case err == nil:
			if b.failures.Load() != 0 {
				b.failures.Store(0)
			}
		case errors.Is(err, ctx.Err()):
			// That is no failure. But if every caller left before the timeout, only a probe could find one.
			b.watch(ops[i].Key)
		default:
			if errors.Is(err, backend.ErrStorage) && b.countFailure(err) {
				b.watch(ops[i].Key)
			}
			b.ns.Report(err)
		}
	}
}

func (b *breaker) countFailure(err error) (open bool) {
	if b.failures.Add(1) < failuresToOpen {
		return false
	}
	b.outage.Store(&err)
	return true
}

// watch has the storage probed until it answers.
func (b *breaker) watch(key string) {
	b.probeKey.Store(new(key))
	if b.probing.CompareAndSwap(false, true) {
		b.prober.Schedule(probeInterval)
	}
}

func (b *breaker) probe() (again time.Duration) {
	var out [1]backend.Outcome
	b.client.apply(b.life, []backend.Op{{Namespace: b.ns, Key: *b.probeKey.Load(), Verb: backend.Peek, Quota: b.ns.Quota}}, out[:])
	if errors.Is(out[0].Err, backend.ErrStorage) {
		b.countFailure(out[0].Err)
		b.ns.Report(out[0].Err)
		return probeInterval
	}
	b.probing.Store(false) // first, or an outage found meanwhile could be left unwatched
	b.failures.Store(0)
	b.outage.Store(nil)
	return 0
}

// degrade has the failure policy answer one op.
func (b *breaker) degrade(ctx context.Context, op []backend.Op, out []backend.Outcome) {
	if b.ns.OnFailure == backend.FailLocal {
		b.fallback().Apply(ctx, backend.Now(), op, out)
	} else {
		out[0] = backend.Outcome{Allowed: true}
		out[0].Remaining = int64(backend.Capacity(b.ns.Algorithm, op[0].Quota.Quota))
	}
	out[0].Degraded = true
}
