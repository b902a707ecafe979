package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// This file is the fast path. A take that a batch would pass on unchanged, to a table in this
// process, goes straight there. Results are filled in rather than returned, since copying one
// costs a tenth of a take.

// hasFastPath reports whether the limiter is open on a table, with no waiter to leave room for.
func (l *BucketLimiter) hasFastPath() bool {
	return l != nil && l.table != nil && !l.closed.Load() && l.waiters.Empty()
}

// fastQuota returns nil for the template's, and no capacity for one that is invalid or unlimited.
func (b *Bucket) fastQuota() (*algorithms.Quota, size) {
	switch q := &b.custom; {
	case q.Per == 0:
		return nil, b.l.template
	case q.Per <= unlimited.Per || q.Limit < 0 || q.Burst < 0:
		return nil, size{}
	case q.Burst == 0:
		return q, size{q.Limit, q.Per}
	}
	return &b.custom, b.size()
}

func (b *Bucket) allow() bool {
	l := b.l
	if l.hasFastPath() && !l.hasHooks && !l.inFlight {
		switch custom, size := b.fastQuota(); {
		case size.capacity == 0:
		case custom == nil:
			return l.table.Allow(b.key)
		default:
			var out entry.Outcome
			l.table.Take(b.key, custom, 1, &out)
			return out.Allowed
		}
	}
	if l != nil && l.inFlight {
		return b.refuseWithoutReceipt(context.Background(), VerbTake) == nil
	}
	var r Result
	_ = b.take(context.Background(), VerbTake, 1, &r) // an error is a refusal too
	return r.Allowed
}

// take is the path of a take or a wait on one key. r must be zero.
func (b *Bucket) take(ctx context.Context, verb Verb, n int, r *Result) error {
	if l := b.l; l.hasFastPath() && ctx.Err() == nil {
		if custom, size := b.fastQuota(); n > 0 && n <= size.capacity {
			c := call{ctx: ctx, verb: verb}
			if l.onEvent != nil {
				c.began = clock.Now()
			}
			var out entry.Outcome
			l.table.Take(b.key, custom, int64(n), &out)
			if out.Allowed || out.Err != nil || verb != VerbWait {
				r.describe(size, &out)
				if out.Allowed {
					b.setReceipt(r, n, out.Receipt)
				}
				if l.hasHooks {
					b.notify(c, r.Cost, r, out.Err)
				}
				return out.Err
			}
		}
	}
	return b.takeInBatch(ctx, verb, n, r)
}

// takeInBatch keeps its frame off the fast path.
func (b *Bucket) takeInBatch(ctx context.Context, verb Verb, n int, r *Result) (err error) {
	charges, results := []Charge{{*b, n}}, make(Results, 1)
	if verb == VerbWait {
		err = waitFor(ctx, charges, results, nil, nil)
	} else {
		err = decide(ctx, verb, entry.Take, charges, results)
	}
	*r = results[0]
	return err
}
