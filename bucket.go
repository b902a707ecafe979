package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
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

// WithQuota returns a Bucket for the same key under another limit. The limit applies only
// to calls on the returned Bucket. Quotas with the same Per share the key's usage. Quotas
// with different Pers are counted separately, and a key can have 8 periods in use at a time.
// If q is not valid, calls on the returned Bucket fail with an error that says why.
//
//go:noinline
func (b Bucket) WithQuota(q algorithms.Quota) Bucket {
	b.setQuota(q)
	return b
}

// setQuota writes field by field, and WithQuota is not inlined, since to copy a struct just
// after its fields were written stalls the CPU.
func (b *Bucket) setQuota(q algorithms.Quota) {
	if b.l == nil {
		return
	}
	own, template := &b.custom, &b.l.quota
	own.Limit, own.Per, own.Burst = q.Limit, cmp.Or(q.Per, missingPer), q.Burst
	if q.Burst > 0 {
		own.Burst = entry.Normalize(b.l.ns.Algorithm, q).Burst
	}
	ownAnchor := b.l.calendar && entry.HasAnchor(&q)
	own.Anchor = template.Anchor
	if ownAnchor {
		own.Anchor = q.Anchor
	} else if own.Per == template.Per && own.Limit == template.Limit && own.Burst == template.Burst {
		*own = algorithms.Quota{}
	}
}

// Allow takes 1 and reports whether that was allowed. It returns false on any error.
// Under an in-flight limit it always returns false and calls OnError, because it has no
// [Result] to pass to [Bucket.Release].
func (b Bucket) Allow() bool {
	if b.l != nil && b.l.inFlight {
		return b.refuseWithoutReceipt() == nil
	}
	if l := b.l; l.canTakeDirectly() && l.onDecision == nil {
		if b.custom.Per == 0 {
			return l.template.capacity > 0 && l.table.Allow(b.key)
		}
		if custom, size := b.directQuota(); size.capacity > 0 {
			v, _, _, err := l.table.Take(b.key, custom, 1)
			return err == nil && v.RetryAfter == 0
		}
	}
	r, _ := b.Take(context.Background(), 1)
	return r.Allowed
}

// Take charges n if all of it fits. If this limiter has waiters on the key, n must fit
// in what they leave over. A denial charges nothing and is not an error.
func (b Bucket) Take(ctx context.Context, n int) (r Result, err error) {
	if done, err := b.decideDirectly(ctx, entry.Take, n, &r); done {
		b.observe(&r, err)
		return r, err
	}
	var results [1]Result
	err = decide(ctx, entry.Take, []Charge{{b, n}}, results[:])
	return results[0], err
}

// Peek reports whether a take of 1 would pass, and charges nothing. The result's
// Remaining is the allowance as it is now.
func (b Bucket) Peek(ctx context.Context) (r Result, err error) {
	if done, err := b.decideDirectly(ctx, entry.Peek, 1, &r); done {
		return r, err
	}
	var results [1]Result
	err = decide(ctx, entry.Peek, []Charge{{b, 1}}, results[:])
	return results[0], err
}

// Block has the key refused for d, under every quota. It never shortens an earlier block.
// The key's allowance keeps recovering while it is blocked.
func (b Bucket) Block(ctx context.Context, d time.Duration) error {
	if err := b.check(ctx); err != nil || d <= 0 {
		return err
	}
	_, err := b.change(ctx, entry.Block, int64(d), nil)
	return err
}

// Reset clears the key's usage under every quota, any block, and any corrupt state.
// If it returns [ErrStorage], call it again later: a reset is not written back after
// an outage, since it would also erase what other processes charged meanwhile.
func (b Bucket) Reset(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return err
	}
	_, err := b.change(ctx, entry.Reset, 0, nil)
	return err
}

// Algorithm returns the algorithm of the bucket's limiter, as [BucketLimiter.Algorithm] does.
func (b Bucket) Algorithm() algorithms.Algorithm {
	if b.l == nil {
		return nil
	}
	return b.l.Algorithm()
}

func (b *Bucket) quota() *algorithms.Quota {
	if b.custom.Per == 0 {
		return &b.l.quota
	}
	return &b.custom
}

// A size is a quota as a [Result] describes it.
type size struct {
	capacity int
	refill   time.Duration
}

func sizeOf(a algorithms.Algorithm, q algorithms.Quota) size {
	capacity := entry.Capacity(a, q)
	return size{capacity, entry.Refill(a, q, capacity)}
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
