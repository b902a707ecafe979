package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/table"
)

// A FailurePolicy says what happens to a take while the storage is out. Lost
// races, corrupt state, a full storage and the caller's own cancellation are no
// outage: they refuse the call with an error under every policy.
type FailurePolicy int

const (
	// FailLocal enforces the same limit within this process, starting fresh.
	// Results are Degraded, and there is no error.
	FailLocal FailurePolicy = iota

	// FailOpen allows everything. Results are Degraded, and there is no error.
	FailOpen

	// FailClosed refuses everything with [ErrStorage].
	FailClosed
)

const (
	failuresToTrip = 3 // in a row
	probeInterval  = 200 * time.Millisecond
)

// A breaker stands before a storage that can fail. Once tripped it lets no call
// wait, and probes in the background until the storage answers.
type breaker struct {
	keys   backend.Keys
	space  *backend.Space
	policy FailurePolicy

	prober  *chore
	probing atomic.Bool

	failures atomic.Int32
	outage   atomic.Pointer[error] // why it is tripped; nil if it is not

	// probeKey is the latest key asked for, so that one bad key or one dead
	// server of several cannot keep the breaker tripped for all the others.
	probeKey atomic.Pointer[string]

	// The stand-in is made when first needed, and outlasts the outage, or a
	// storage that comes and goes would grant a new allowance each time.
	standIn     atomic.Pointer[table.Table]
	standInKeys func() *table.Keys
}

func newBreaker(l *BucketLimiter, keys backend.Keys, policy FailurePolicy) *breaker {
	b := &breaker{keys: keys, space: &l.space, policy: policy, prober: newChore(l, (*BucketLimiter).probe)}
	b.standInKeys = sync.OnceValue(func() *table.Keys {
		space := l.space
		space.Private = true
		b.standIn.Store(table.New(table.DefaultMaxKeys, nil))
		return b.standIn.Load().Open(space).(*table.Keys)
	})
	return b
}

func (b *breaker) stop() { b.prober.stop() }

func (b *breaker) sweeper() Sweeper {
	if t := b.standIn.Load(); t != nil {
		return t
	}
	return nil
}

// decide asks the storage. An outage is an error that matches ErrStorage.
func (b *breaker) decide(ctx context.Context, key string, op backend.Op) (backend.Outcome, error) {
	if outage := b.outage.Load(); outage != nil {
		b.probeKey.Store(new(key))
		return backend.Outcome{}, *outage
	}
	out, err := b.keys.Decide(ctx, key, op)
	switch {
	case err == nil:
		if b.failures.Load() != 0 {
			b.failures.Store(0)
		}
		return out, nil
	case errors.Is(err, ctx.Err()):
		// That is no failure. But if every caller left before the timeout, only a probe could find one.
		b.watch(key)
		return out, err
	case isOutage(err):
		if err = b.fail(err); b.outage.Load() != nil {
			b.watch(key)
		}
	}
	b.space.Report(err)
	return out, err
}

func (b *breaker) fail(cause error) error {
	err := fmt.Errorf("%w: %w", ErrStorage, cause)
	if b.failures.Add(1) >= failuresToTrip {
		b.outage.Store(&err)
	}
	return err
}

// watch has the storage probed until it answers.
func (b *breaker) watch(key string) {
	if b.probeKey.Store(new(key)); b.probing.CompareAndSwap(false, true) {
		b.prober.schedule(probeInterval)
	}
}

func isOutage(err error) bool {
	for _, refusal := range [...]error{ErrContended, ErrCorrupt, ErrFull, ErrClosed} {
		if errors.Is(err, refusal) {
			return false
		}
	}
	return err != nil
}

func (l *BucketLimiter) probe() (again time.Duration) {
	b := l.remote
	_, err := b.keys.Decide(l.life, *b.probeKey.Load(), backend.Op{Verb: backend.Look, Quota: l.space.Quota})
	if !isOutage(err) {
		b.probing.Store(false) // first, or an outage found meanwhile could be left unwatched
		b.failures.Store(0)
		b.outage.Store(nil)
		return 0
	}
	if !l.closed.Load() {
		l.space.Report(b.fail(err))
	}
	return probeInterval
}

// degrade decides by the policy, which is not FailClosed.
func (b *breaker) degrade(key string, op *backend.Op, out *backend.Outcome) error {
	if b.policy == FailOpen {
		*out = backend.Outcome{Verdict: algorithms.Verdict{Remaining: int64(backend.Capacity(op.Quota))}}
		return nil
	}
	return b.standInKeys().Apply(key, op, out)
}

// logSparingly is the default OnError.
func logSparingly(name string) func(error) {
	var mu sync.Mutex
	var last time.Time
	var skipped int
	return func(err error) {
		mu.Lock()
		if time.Since(last) < time.Second {
			skipped++
			mu.Unlock()
			return
		}
		more := skipped
		last, skipped = time.Now(), 0
		mu.Unlock()
		slog.Error("rate limiter storage trouble", "limiter", name, "error", err, "unlogged", more)
	}
}
