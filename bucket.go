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
	custom algorithms.Quota // from WithQuota; a Per of 0 means the template's
}

// missingPer stands for the Per of a quota that was given without one.
const missingPer = math.MinInt64

// WithQuota returns the same key under another limit, which is not remembered.
// Quotas with the same Per share the key's use. With another Per they count apart,
// for up to 8 periods at a time. If q is not valid, the verbs return why.
func (b Bucket) WithQuota(q algorithms.Quota) Bucket {
	if b.l == nil {
		return b
	}
	b.custom = backend.Normalize(b.l.ns.Algorithm, q)
	b.custom.Per = cmp.Or(q.Per, missingPer)
	if b.custom == b.l.ns.Quota.Quota {
		b.custom = algorithms.Quota{}
	}
	return b
}

// Allow takes 1 and reports whether that was allowed. Any error is a no.
func (b Bucket) Allow() bool {
	if b.custom.Per == 0 && b.canTakeDirectly() && b.l.template.capacity > 0 && b.l.onDecision == nil {
		v, _, _, err := b.l.table.Take(b.key, nil, 1)
		return err == nil && v.RetryAfter == 0
	}
	r, _ := b.Take(context.Background(), 1)
	return r.Allowed
}

// Take spends n if all of it fits, beside what this limiter's waiters on the key
// need. A denial costs nothing and is not an error.
func (b Bucket) Take(ctx context.Context, n int) (r Result, err error) {
	if done, err := b.takeDirectly(ctx, n, &r); done {
		b.observe(&r, err)
		return r, err
	}
	var results [1]Result
	err = decide(ctx, backend.Take, []Charge{{b, n}}, results[:])
	return results[0], err
}

// Peek tells whether a take of 1 would pass, and stores nothing. Remaining is
// what is there now.
func (b Bucket) Peek(ctx context.Context) (Result, error) {
	var results [1]Result
	err := decide(ctx, backend.Peek, []Charge{{b, 1}}, results[:])
	return results[0], err
}

// Block refuses everything for d, under every quota. It never shortens a block,
// and past use goes on recovering meanwhile.
func (b Bucket) Block(ctx context.Context, d time.Duration) error {
	if err := b.check(ctx); err != nil || d <= 0 {
		return err
	}
	return b.change(ctx, &backend.Op{Verb: backend.Block, Cost: int64(d)}).Err
}

// Reset forgets the key's use under every quota, any block, and state that is corrupt.
func (b Bucket) Reset(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return err
	}
	return b.change(ctx, &backend.Op{Verb: backend.Reset}).Err
}

// change applies an op that is no take, after which the key's waiters must look again.
func (b *Bucket) change(ctx context.Context, op *backend.Op) backend.Outcome {
	op.Namespace, op.Key, op.Quota = b.l.ns, b.key, b.quota()
	out := applyOne(ctx, op)
	b.l.waiters.Wake(b.key)
	return out
}

// canTakeDirectly reports whether the short cut for speed is open: the keys are in
// this process, and a batch would have no waiter to leave room for.
func (b *Bucket) canTakeDirectly() bool {
	return b.l != nil && b.l.table != nil && !b.l.closed.Load() && b.l.waiters.Empty()
}

// takeDirectly is the short cut. It fills in r rather than returning it, since
// copying a Result costs a tenth of the take.
func (b *Bucket) takeDirectly(ctx context.Context, n int, r *Result) (done bool, err error) {
	if !b.canTakeDirectly() || n <= 0 || ctx.Err() != nil {
		return false, nil
	}
	var custom *algorithms.Quota
	q := b.l.ns.Quota.Quota
	if b.custom.Per != 0 {
		if custom, q = &b.custom, b.custom; q == unlimited || q.Validate() != nil {
			return false, nil
		}
	}
	size := b.size()
	if n > size.capacity {
		return false, nil
	}
	v, at, blocked, err := b.l.table.Take(b.key, custom, int64(n))
	r.Limit, r.Per = size.capacity, size.refill
	if err == nil {
		r.Allowed, r.Blocked = v.RetryAfter == 0, blocked
		r.setVerdict(v)
	}
	if r.Allowed {
		b.sign(r, n, at)
	}
	return true, err
}

func (b *Bucket) quota() backend.Quota {
	if b.custom.Per == 0 {
		return b.l.ns.Quota
	}
	return backend.Quota{Quota: b.custom}
}

// A size is a quota as a [Result] describes it.
type size struct {
	capacity int
	refill   time.Duration
}

func sizeOf(a algorithms.Algorithm, q algorithms.Quota) size {
	capacity := backend.Capacity(a, q)
	return size{capacity, backend.Refill(a, q, capacity)}
}

func (b *Bucket) size() size {
	if b.custom.Per == 0 {
		return b.l.template
	}
	return sizeOf(b.l.ns.Algorithm, b.custom)
}

var (
	errNoLimiter = errors.New("ratelimiter: the Bucket is empty; get one from GetOrAdd")
	errCloner    = fmt.Errorf("ratelimiter: %w: a Cloner template can only allow one call at a time", errors.ErrUnsupported)
)

// check says why no verb can work, if none can.
func (b *Bucket) check(ctx context.Context) error {
	switch {
	case b.l == nil:
		return errNoLimiter
	case b.l.closed.Load():
		return ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case b.l.ns.Cloner != nil:
		return errCloner
	case b.custom.Per == 0:
		return nil
	case b.custom.Per == missingPer:
		return algorithms.Quota{}.Validate()
	}
	return b.custom.Validate()
}

func (b *Bucket) observe(r *Result, err error) {
	if b.l != nil && b.l.onDecision != nil {
		b.l.onDecision(b.key, *r, err)
	}
}
