package decide

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

var (
	enforced = new(requestlimit.Policy)
	optional = &requestlimit.Policy{Shadow: true} // charged if it fits, and if the enforced ones do
)

// usualItems is how many a call can have before the lists of them are allocated.
const usualItems = 4

// charge fills in the answer of each item that has a limit.
func (d *Decider) charge(ctx context.Context, items []item, allOrNone bool) error {
	counted := make([]*item, 0, usualItems) // charged even if they are refused
	var taken []*item                       // charged only if they fit
	for i := range items {
		switch it := &items[i]; {
		case !it.limited():
		case it.isRefund:
			if err := d.refund(ctx, it); err != nil {
				return err
			}
		case it.Algorithm == nil && !allOrNone:
			counted = append(counted, it)
		default:
			taken = append(taken, it)
		}
	}
	if allOrNone {
		return d.takeAllOrNone(ctx, taken)
	}
	err := d.count(ctx, counted)
	for i := 0; i < len(taken) && err == nil; i++ {
		err = d.take(ctx, taken[i:i+1], always)
	}
	return err
}

func always(*item) bool { return true }
func never(*item) bool  { return false }

// count does as the original: it adds each cost to its window whatever comes of it, and a
// descriptor is over if the sum then is. So the limiter is given a limit that nothing reaches.
func (d *Decider) count(ctx context.Context, items []*item) error {
	isTolerated := len(items) > 0 && !slices.ContainsFunc(items, exceedsShare)
	if isTolerated && !slices.ContainsFunc(items, d.full.has) {
		if fitted, err := addIfAllFit(ctx, items); fitted || err != nil {
			return err
		}
	}
	charged := always
	if d.opts.StopIncrementWhenOverLimit {
		if err := d.add(ctx, items, never); err != nil {
			return err
		}
		wouldBeOver := func(it *item) bool { return it.used+int64(it.cost) > int64(it.Quota.Limit) }
		if slices.ContainsFunc(items, wouldBeOver) {
			charged = func(it *item) bool { return it.AlwaysCharge || wouldBeOver(it) }
		}
	}
	err := d.add(ctx, items, charged)
	for i := 0; i < len(items) && isTolerated && err == nil; i++ {
		d.full.note(items[i])
	}
	return err
}

// exceedsShare is true of a peek too, which always asks the storage.
func exceedsShare(it *item) bool { return it.cost == 0 || int64(it.cost) > it.Share() }

// addIfAllFit takes under the real limits, since a share of a counter's would bound nothing.
// A window holds the same count under either.
func addIfAllFit(ctx context.Context, items []*item) (fitted bool, err error) {
	charges := make([]ratelimiter.Charge, 0, usualItems)
	for _, it := range items {
		charges = append(charges, ratelimiter.Charge{Bucket: it.bucket.WithQuota(it.Quota), Cost: it.cost})
	}
	results, err := ratelimiter.TakeAll(ctx, charges...)
	if !web.Decided(err) {
		return false, err
	}
	if !results.Strictest().Allowed {
		return false, nil
	}
	for i, it := range items {
		it.setCount(&results[i])
	}
	return true, nil
}

func (d *Decider) add(ctx context.Context, items []*item, charged func(*item) bool) error {
	charges := make([]ratelimiter.Charge, 0, usualItems)
	for _, it := range items {
		c := ratelimiter.Charge{Bucket: d.counter(it)}
		if charged(it) {
			c.Cost = it.cost
		}
		charges = append(charges, c)
	}
	results, err := ratelimiter.TakeAll(ctx, charges...)
	for i := 0; i < len(items) && err == nil; i++ {
		items[i].setCount(&results[i])
	}
	return err
}

func (it *item) setCount(r *ratelimiter.Result) {
	it.used, it.resetAfter = int64(r.Used), it.untilReset(r)
	it.over = it.used > int64(it.Quota.Limit)
	it.retryAfter = it.resetAfter
	if it.cost > it.Quota.Limit {
		it.retryAfter = algorithms.Never
	}
}

func (d *Decider) counter(it *item) ratelimiter.Bucket {
	return d.windows.GetOrAdd(it.key).WithQuota(algorithms.Quota{Limit: math.MaxInt, Per: it.Quota.Per, Anchor: it.Quota.Anchor})
}

// untilReset gives the end of a window that has had no use too, as the original does.
func (it *item) untilReset(r *ratelimiter.Result) time.Duration {
	if r.ResetAfter > 0 || it.Algorithm != nil {
		return r.ResetAfter
	}
	now := time.Now()
	_, end := it.Quota.Window(now)
	return end.Sub(now)
}

// takeAllOrNone charges nothing if the request is refused. Quotas refuse it only if all are over.
func (d *Decider) takeAllOrNone(ctx context.Context, items []*item) error {
	quotas, spent := 0, 0
	for _, it := range items {
		if d.isQuota(it) {
			r, err := it.bucket.WithQuota(it.Quota).Peek(ctx)
			if !web.Decided(err) {
				return err
			}
			quotas++
			if !it.Shadow && r.Remaining < max(it.cost, 1) {
				spent++
			}
		}
	}
	return d.take(ctx, items, func(it *item) bool { return !it.Shadow && (!d.isQuota(it) || spent == quotas) })
}

// take charges the items all or none. Those that are not enforced are charged only where they fit.
func (d *Decider) take(ctx context.Context, items []*item, isEnforced func(*item) bool) error {
	charges := make([]requestlimit.Charge, 0, len(items))
	refusedByPeek := false
	for _, it := range items {
		c := requestlimit.Charge{Policy: optional, Bucket: it.bucket.WithQuota(it.Quota), Cost: it.cost}
		if isEnforced(it) {
			c.Policy = enforced
		}
		charges = append(charges, c)
		if it.cost > 0 {
			continue
		}
		// A peek is refused when nothing is left, since the cost to be reported will be at least 1.
		it.Reports.Expect()
		r, err := c.Bucket.Peek(ctx)
		if err := it.setResult(&r, err); err != nil {
			return err
		}
		refusedByPeek = refusedByPeek || it.over && isEnforced(it)
	}
	for i := 0; i < len(charges) && refusedByPeek; i++ {
		charges[i].Cost = 0
	}

	refused := !requestlimit.Decide(ctx, charges).Allowed
	for i, it := range items {
		c := &charges[i]
		if refused && c.Policy == optional { // it was not asked
			c.Result, c.Err = c.Bucket.Take(ctx, 0)
		}
		if it.cost == 0 {
			continue
		}
		if err := it.setResult(&c.Result, c.Err); err != nil {
			return err
		}
		isOwed := it.AlwaysCharge || it.Reports.Consume()
		if isOwed && (refused || refusedByPeek || it.over) {
			if err := it.spend(ctx, c.Bucket); err != nil {
				return err
			}
		}
	}
	return nil
}

// spend charges a cost that was not taken, even into debt. A retry must wait for that debt too,
// or a caller that obeys Retry-After would be refused, and charged, for ever.
func (it *item) spend(ctx context.Context, b ratelimiter.Bucket) error {
	r, err := b.Spend(ctx, it.cost)
	if err == nil {
		it.used, it.resetAfter = int64(r.Used), it.untilReset(&r)
		it.retryAfter = max(it.retryAfter, it.untilRoom())
	}
	return unlessOutage(err)
}

// setResult returns err if the limiter could not decide.
func (it *item) setResult(r *ratelimiter.Result, err error) error {
	if !web.Decided(err) {
		return err
	}
	it.over = !r.Allowed
	it.retryAfter = cmp.Or(r.RetryAfter, algorithms.Never)
	it.resetAfter = it.untilReset(r)
	it.used = int64(r.Limit - r.Remaining)
	if it.over {
		it.used += int64(it.cost)
	}
	return nil
}

// unlessOutage leaves out an error that OnError has reported, and that changes no answer.
func unlessOutage(err error) error {
	if errors.Is(err, ratelimiter.ErrStorage) {
		return nil
	}
	return err
}

// refund gives the cost back. It never marks the item as over.
func (d *Decider) refund(ctx context.Context, it *item) error {
	b := it.bucket.WithQuota(it.Quota)
	if it.Algorithm == nil {
		b = d.counter(it)
	}
	// Envoy does not say which charge it refunds, so it stands for one that is made now.
	charge, err := b.Spend(ctx, 0)
	if err != nil {
		return err
	}
	charge.Cost = it.cost
	if err := unlessOutage(b.Settle(ctx, charge, 0)); err != nil {
		return err
	}
	r, err := b.Take(ctx, 0)
	it.used, it.resetAfter = int64(r.Used), it.untilReset(&r)
	return err
}
