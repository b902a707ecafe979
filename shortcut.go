package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/table"
)

// This file is the short cut for speed, and the only place where the core knows
// that its keys are in this process. A take that a batch would pass on unchanged
// goes straight to the table. Results are filled in rather than returned, since
// copying one costs a tenth of a take.

// canTakeDirectly reports whether the limiter is open, with no waiter to leave room for.
func (l *BucketLimiter) canTakeDirectly() bool {
	return l != nil && l.hasShortcut() && !l.closed.Load() && l.waiters.Empty()
}

// hasShortcut is false for a calendar window once the system's clock has stepped, since the
// short cut reads only the monotonic clock.
func (l *BucketLimiter) hasShortcut() bool {
	return l.table != nil && (!l.calendar || !clock.SystemClock().HasStepped())
}

// directQuota returns nil for the template's, and no capacity for one that is
// invalid or unlimited.
func (b *Bucket) directQuota() (*algorithms.Quota, size) {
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

func (b *Bucket) decideDirectly(ctx context.Context, verb entry.Verb, n int, r *Result) (done bool, err error) {
	if !b.l.canTakeDirectly() || ctx.Err() != nil {
		return false, nil
	}
	custom, size := b.directQuota()
	if n <= 0 || n > size.capacity {
		return false, nil
	}
	var v algorithms.Verdict
	var receipt entry.Receipt
	if verb == entry.Take {
		v, receipt, r.Blocked, err = b.l.table.Take(b.key, custom, int64(n))
	} else {
		v, _, r.Blocked, err = b.l.table.Peek(b.key, custom)
	}
	r.Limit, r.Per = size.capacity, size.refill
	r.Allowed = err == nil && v.RetryAfter == 0
	r.setVerdict(v)
	if r.Allowed && verb == entry.Take {
		b.setReceipt(r, n, receipt)
	}
	return true, err
}

// takeAllDirectly leaves a denial undone if the caller would wait. It may have written
// limits to results even if it is not done.
func takeAllDirectly(ctx context.Context, charges []Charge, results Results, wouldWait bool) (done bool) {
	if len(charges) > table.MaxCharges || ctx.Err() != nil {
		return false
	}
	takes := make([]table.Charge, table.MaxCharges)[:len(charges)]
	for i := range charges {
		c, t := &charges[i], &takes[i]
		if !c.Bucket.l.canTakeDirectly() {
			return false
		}
		custom, size := c.Bucket.directQuota()
		if c.Cost <= 0 || c.Cost > size.capacity {
			return false
		}
		t.View, t.Key, t.Cost = c.Bucket.l.table, c.Bucket.key, int64(c.Cost)
		if custom != nil {
			t.Custom = *custom
		}
		results[i].Limit, results[i].Per = size.capacity, size.refill
	}
	if !table.TakeAll(takes) || wouldWait && takes[0].Receipt.At == 0 {
		return false
	}
	for i := range takes {
		c, t, r := &charges[i], &takes[i], &results[i]
		r.Allowed = t.RetryAfter == 0
		r.setVerdict(t.Verdict)
		if t.Receipt.At != 0 {
			c.Bucket.setReceipt(r, c.Cost, t.Receipt)
		}
		if t.Receipt.At != 0 || !r.Allowed {
			c.Bucket.observe(r, nil)
		}
	}
	return true
}

func (b *Bucket) settleDirectly(difference int, takenAt int64) (done bool) {
	var custom *algorithms.Quota
	if b.custom.Per != 0 {
		custom = &b.custom
	}
	done = b.l.hasShortcut() && b.l.table.Settle(b.key, custom, int64(difference), takenAt)
	if done {
		b.l.waiters.Wake(b.key)
	}
	return done
}
