package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Bucket is one key's limiter, from [BucketLimiter.GetOrAdd]. It is a small
// value that holds no state itself, so it is safe to keep, copy and share, even
// while the key is evicted and comes back.
type Bucket struct {
	l      *BucketLimiter
	key    string
	custom algorithms.Quota // from WithQuota; a Per of 0 means there is none
}

func (b *Bucket) quota() algorithms.Quota {
	if b.custom.Per == 0 {
		return b.l.space.Quota
	}
	return b.custom
}

// missingPer stands for the Per of a quota that was given without one.
const missingPer = math.MinInt64

// WithQuota returns the same key under another limit, which is not remembered.
// Past use carries over, for as long as the quota it was charged under would
// have counted it. If q is not valid, the verbs return why.
func (b Bucket) WithQuota(q algorithms.Quota) Bucket {
	if b.l != nil {
		b.custom = backend.Normal(b.l.space.Algorithm, q)
		b.custom.Per = cmp.Or(q.Per, missingPer)
	}
	return b
}

// Allow takes 1 and reports whether that was allowed. Any error is a no.
func (b Bucket) Allow() bool {
	if q, ok := b.direct(1); ok {
		v, _, _, err := b.l.local.Take(b.key, q, 1)
		return err == nil && v.RetryAfter == 0
	}
	r, _ := b.Take(context.Background(), 1)
	return r.Allowed
}

// Take spends n if all of it fits. A denial costs nothing and is not an error.
func (b Bucket) Take(ctx context.Context, n int) (r Result, err error) {
	if q, ok := b.direct(n); ok && ctx.Err() == nil {
		v, at, blocked, err := b.l.local.Take(b.key, q, int64(n))
		if b.describe(&r); err == nil {
			r.fill(v, blocked)
			r.sign(n, at)
		}
		return r, err
	}
	err = b.ask(ctx, &request{verb: backend.Take, n: n}, &r)
	b.observe(&r, err)
	return r, err
}

// direct reports whether a take of n can go straight to a table in this
// process, because ask would have nothing to refuse, fall back on or report.
func (b *Bucket) direct(n int) (q *algorithms.Quota, ok bool) {
	if b.l == nil {
		return nil, false
	}
	capacity := int(b.l.direct.Load())
	if b.custom.Per != 0 && capacity > 0 {
		q, capacity = &b.custom, directCapacity(b.custom)
	}
	return q, 0 < n && n <= capacity
}

func directCapacity(q algorithms.Quota) int {
	if q.Per <= unlimitedPer || q.Limit < 0 {
		return 0
	}
	return backend.Capacity(q)
}

func (b *Bucket) describe(r *Result) {
	r.Limit, r.Per = b.l.capacity, b.l.refill
	if b.custom.Per != 0 {
		r.Limit, r.Per = backend.Capacity(b.custom), backend.Refill(b.custom)
	}
}

// Peek tells whether a take of 1 would pass, and stores nothing. Remaining is
// what is there now.
func (b Bucket) Peek(ctx context.Context) (r Result, err error) {
	err = b.ask(ctx, &request{verb: backend.Look, n: 1}, &r)
	return r, err
}

// Block refuses everything for d. It never shortens a block, and past use goes
// on recovering meanwhile.
func (b Bucket) Block(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return b.usable(ctx)
	}
	return b.order(ctx, backend.Op{Verb: backend.Block, Cost: int64(d)})
}

// Reset forgets the key's use, any block, and state that is corrupt.
func (b Bucket) Reset(ctx context.Context) error {
	return b.order(ctx, backend.Op{Verb: backend.Reset})
}

// A request is a take, or a look at how a take would fare.
type request struct {
	verb     backend.Verb
	n        int
	asOf     int64 // in process, the past moment as of which to take, or 0; ask sets it to the one used
	degraded bool  // the storage has just failed this caller, who should not wait again
}

// ask is the path of every take and look. It fills in r, with a receipt if it charged.
func (b *Bucket) ask(ctx context.Context, req *request, r *Result) error {
	if err := b.usable(ctx); err != nil {
		if errors.Is(err, errCloner) && req.verb == backend.Take && req.n == 1 && b.custom.Per == 0 {
			r.Allowed, err = b.l.allowClone(b.key)
		}
		return err
	}
	l := b.l
	if b.describe(r); req.n < 0 || req.n > r.Limit {
		return b.refuseCost(ctx, req.n, r)
	}
	op := backend.Op{Verb: req.verb, Cost: int64(req.n), Quota: b.quota(), At: req.asOf}
	if b.quota() == unlimited {
		op.Cost = 0
	}

	var out backend.Outcome
	var err error
	if !req.degraded {
		err = l.decide(ctx, b.key, &op, &out)
	}
	if req.degraded || err != nil && errors.Is(err, ErrStorage) && l.remote.policy != FailClosed {
		r.Degraded, err = true, l.remote.degrade(b.key, &op, &out)
	}
	if err != nil {
		return err
	}
	r.fill(out.Verdict, out.Blocked)
	if req.asOf = out.At; req.verb == backend.Take {
		r.sign(req.n, out.At)
	}
	return nil
}

// refuseCost still fills in r, so that a caller's headers tell the truth.
func (b *Bucket) refuseCost(ctx context.Context, n int, r *Result) error {
	if n < 0 {
		return fmt.Errorf("%w, got %d", ErrInvalidCost, n)
	}
	_ = b.ask(ctx, &request{verb: backend.Look}, r) // the cost is the error that matters
	r.Allowed, r.RetryAfter = false, 0
	return fmt.Errorf("%w: %d is more than %d", ErrCostTooLarge, n, r.Limit)
}

// order is the path of the verbs that have no result, and so no policy to fall back on.
func (b *Bucket) order(ctx context.Context, op backend.Op) error {
	if err := b.usable(ctx); err != nil {
		return err
	}
	l := b.l
	op.Quota = b.quota()
	defer l.waiters.wake(b.key)
	err := l.decide(ctx, b.key, &op, new(backend.Outcome))
	// A block or reset also holds for the part of an outage that this process rules on.
	if r := l.remote; r != nil && op.Verb != backend.Settle && r.policy == FailLocal && (errors.Is(err, ErrStorage) || op.Verb == backend.Reset && r.standIn.Load() != nil) {
		_ = r.degrade(b.key, &op, new(backend.Outcome)) // err is what the caller must hear of
	}
	return err
}

func (l *BucketLimiter) decide(ctx context.Context, key string, op *backend.Op, out *backend.Outcome) (err error) {
	if l.local != nil {
		return l.local.Apply(key, op, out)
	}
	*out, err = l.remote.decide(ctx, key, *op)
	return err
}

var (
	errNoLimiter = errors.New("ratelimiter: the Bucket is empty; get one from GetOrAdd")
	errCloner    = fmt.Errorf("ratelimiter: %w: a Cloner template can only allow one call at a time", errors.ErrUnsupported)
)

// usable says why no verb can work, if none can.
func (b *Bucket) usable(ctx context.Context) error {
	switch {
	case b.l == nil:
		return errNoLimiter
	case b.l.closed.Load():
		return ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case b.l.cloner != nil:
		return errCloner
	case b.custom.Per == missingPer:
		return algorithms.Quota{}.Validate()
	}
	return b.quota().Validate()
}

func (b *Bucket) observe(r *Result, err error) {
	if b.l != nil && b.l.onDecision != nil {
		b.l.onDecision(b.key, *r, err)
	}
}

func (l *BucketLimiter) allowClone(key string) (bool, error) {
	c, err := l.local.Clone(key, l.deleteAfter)
	if err != nil {
		return false, err
	}
	c.Lock()
	defer c.Unlock()
	if c.Limiter == nil {
		if c.Limiter = l.cloner.Clone(); c.Limiter == nil {
			return false, fmt.Errorf("ratelimiter: Clone of %T returned nil", l.cloner)
		}
	}
	return c.Limiter.Allow(), nil
}
