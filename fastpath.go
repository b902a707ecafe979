package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

// This file is the fast path. A take that a batch would pass on unchanged, to a table in this
// process, goes straight there. Results are filled in rather than returned, since copying one
// costs a tenth of a take.

// hasFastPath reports whether the limiter is open on a table, with no waiter to leave room for.
func (l *BucketLimiter) hasFastPath() bool {
	return l.table != nil && !l.closed.Load() && l.waiters.Empty()
}

// customSize has no capacity for a quota that is invalid or unlimited.
func (b *Bucket) customSize() size {
	switch q := &b.custom; {
	case q.Per <= unlimited.Per || q.Limit < 0 || q.Burst < 0:
		return size{}
	case q.Burst == 0:
		return size{q.Limit, q.Per}
	}
	return b.size()
}

// takeFast makes a take, or a wait that need not sleep, unless that is for the common path. r must be zero.
func (b *Bucket) takeFast(ctx context.Context, verb Verb, n int, r *Result) (done bool, err error) {
	if b.l == nil {
		return false, nil
	}
	l := b.l.BucketLimiter
	custom, size := (*algorithms.Quota)(nil), l.template
	if b.custom.Per != 0 {
		custom, size = &b.custom, b.customSize()
	}
	if !l.hasFastPath() || n <= 0 || n > size.capacity || ctx.Err() != nil {
		return false, nil
	}
	var began int64
	if l.onEvent != nil {
		began = clock.Now()
	}
	var out entry.Outcome
	l.table.Take(b.key, custom, int64(n), &out)
	if out.Allowed {
		b.setReceipt(r, n, out.Receipt)
	} else if verb == VerbWait && out.Err == nil {
		return false, nil
	}
	r.describe(size, &out)
	if l.hasHooks {
		b.notify(call{ctx, verb, began}, r.Cost, r, out.Err)
	}
	return true, out.Err
}

// takeAllFast makes the charges of a request that is allowed, unless they are for the common path. The results must be zero.
func takeAllFast(ctx context.Context, verb Verb, charges []Charge, results Results) (done bool) {
	var takes [usualCharges]table.Take
	var sizes [usualCharges]size
	if len(charges) > usualCharges || ctx.Err() != nil {
		return false
	}
	for i := range charges {
		b, cost, take := &charges[i].Bucket, charges[i].Cost, &takes[i]
		if b.l == nil || !b.l.hasFastPath() || b.l.onEvent != nil {
			return false
		}
		if sizes[i] = b.l.template; b.custom.Per != 0 {
			sizes[i], take.Custom = b.customSize(), b.custom
		}
		if cost <= 0 || cost > sizes[i].capacity {
			return false
		}
		take.View, take.Name, take.Cost = b.l.table, b.key, int64(cost)
	}
	if !table.TakeAll(takes[:len(charges)]) {
		return false
	}
	for i := range charges {
		b, r := &charges[i].Bucket, &results[i]
		b.setReceipt(r, charges[i].Cost, takes[i].Out.Receipt)
		r.describe(sizes[i], &takes[i].Out)
		if b.l.hasHooks {
			b.notify(call{ctx: ctx, verb: verb}, r.Cost, r, nil)
		}
	}
	return true
}
