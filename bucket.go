package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Bucket is one key's limiter, from [BucketLimiter.GetOrAdd]. It is a small
// value that holds no state itself, so it is safe to keep, copy and share, even
// while the key is evicted and comes back.
type Bucket struct {
	// These are nine words, the most that Go passes in registers on amd64. A tenth costs a sixth of a take.
	l      *prioritized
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
	if b.l == nil {
		return false
	}
	l := b.l.BucketLimiter
	if l.inFlight {
		return b.refuseWithoutReceipt(context.Background(), VerbTake) == nil
	}
	if l.hasFastPath() && !l.hasHooks {
		if b.custom.Per == 0 {
			return l.template.capacity > 0 && l.table.Allow(b.key)
		}
		if b.customSize().capacity > 0 {
			var out entry.Outcome
			l.table.Take(b.key, &b.custom, 1, &out)
			return out.Allowed
		}
	}
	r, _ := b.Take(context.Background(), 1) // an error is a refusal too
	return r.Allowed
}

// Take charges n if all of it fits. If this limiter has waiters on the key, of the same priority
// or higher, n must fit in what they leave over. A denial charges nothing and is not an error.
func (b Bucket) Take(ctx context.Context, n int) (r Result, err error) {
	if done, err := b.takeFast(ctx, VerbTake, n, &r); done {
		return r, err
	}
	var results [1]Result
	err = decide(ctx, VerbTake, entry.Take, []Charge{{b, n}}, results[:])
	return results[0], err
}

// Peek reports whether a take of 1 would pass, and charges nothing. The result's
// Remaining and Used are the key's as it is now.
func (b Bucket) Peek(ctx context.Context) (Result, error) {
	var results [1]Result
	err := decide(ctx, noEvent, entry.Peek, []Charge{{b, 1}}, results[:])
	return results[0], err
}

// BlockedFor returns how long the key's [Bucket.Block] still lasts, or 0 if it has none.
// A denial's RetryAfter cannot tell, since that also covers the wait for the allowance.
func (b Bucket) BlockedFor(ctx context.Context) (time.Duration, error) {
	out := b.look(ctx)
	return out.BlockedFor, out.Err
}

// look is a peek that asks for nothing.
func (b Bucket) look(ctx context.Context) entry.Outcome {
	charges := []Charge{{b, 0}}
	batch := newBatch(ctx, noEvent, entry.Peek, charges)
	defer batch.release()
	batch.try(charges, batch.began)
	return batch.out[0]
}

// Spend charges n whether or not it fits, also while the key is blocked. It is for overage, and
// for usage that has already happened. The result is Allowed unless there is an error, and what
// its Used has beyond its Limit is debt. It can be settled like a take, and under an in-flight
// limit it must be released.
//
// Do not repeat a Spend that has failed: the storage may have got it all the same.
func (b Bucket) Spend(ctx context.Context, n int) (Result, error) {
	var results [1]Result
	err := decide(ctx, VerbSpend, entry.Spend, []Charge{{b, n}}, results[:])
	return results[0], err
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

func (b *Bucket) isUnlimited() bool {
	q := b.quota()
	return q.Per == unlimited.Per && *q == unlimited
}

// A size is a quota as a [Result] describes it.
type size struct {
	capacity int
	refill   time.Duration
}

func sizeOf(a algorithms.Algorithm, q algorithms.Quota) size {
	capacity := algorithms.Capacity(a, q)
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

// address says whose key an op is about, and under which quota.
func (b *Bucket) address(op *backend.Op) {
	op.Namespace, op.Key = b.l.ns, b.key
	op.Quota, op.Anchor = entry.QuotaOf(b.quota()), b.quota().Anchor
	op.Quota.FromRate = b.custom.Per == 0 && b.l.ns.Quota.FromRate
}
