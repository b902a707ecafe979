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
		own.Burst = backend.Normalize(b.l.ns.Algorithm, q).Burst
	}
	ownAnchor := b.l.calendar && backend.HasAnchor(&q)
	if own.Anchor = template.Anchor; ownAnchor {
		own.Anchor = q.Anchor
	} else if own.Per == template.Per && own.Limit == template.Limit && own.Burst == template.Burst {
		*own = algorithms.Quota{}
	}
}

// Allow takes 1 and reports whether that was allowed. Any error is a no. An in-flight
// limit refuses it and tells OnError why: its place could never be released.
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

// Take spends n if all of it fits, beside what this limiter's waiters on the key
// need. A denial costs nothing and is not an error.
func (b Bucket) Take(ctx context.Context, n int) (r Result, err error) {
	if done, err := b.decideDirectly(ctx, backend.Take, n, &r); done {
		b.observe(&r, err)
		return r, err
	}
	var results [1]Result
	err = decide(ctx, backend.Take, []Charge{{b, n}}, results[:])
	return results[0], err
}

// Peek tells whether a take of 1 would pass, and stores nothing. Remaining is
// what is there now.
func (b Bucket) Peek(ctx context.Context) (r Result, err error) {
	if done, err := b.decideDirectly(ctx, backend.Peek, 1, &r); done {
		return r, err
	}
	var results [1]Result
	err = decide(ctx, backend.Peek, []Charge{{b, 1}}, results[:])
	return results[0], err
}

// Block refuses everything for d, under every quota. It never shortens a block,
// and past use goes on recovering meanwhile.
func (b Bucket) Block(ctx context.Context, d time.Duration) error {
	if err := b.check(ctx); err != nil || d <= 0 {
		return err
	}
	_, err := b.change(ctx, backend.Block, int64(d), nil)
	return err
}

// Reset forgets the key's use under every quota, any block, and state that is corrupt.
func (b Bucket) Reset(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return err
	}
	_, err := b.change(ctx, backend.Reset, 0, nil)
	return err
}

// Algorithm returns its limiter's, as [BucketLimiter.Algorithm] does.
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
