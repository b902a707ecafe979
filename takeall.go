package ratelimiter

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Charge is one part of a [TakeAll].
type Charge struct {
	Bucket Bucket
	Cost   int
}

// TakeAll takes every charge or none. The buckets may be of different limiters
// and storages. [Results.Strictest] gives the verdict; in a refusal, each
// result's Allowed says whether that limit alone would have passed.
//
// It looks, then takes, and refunds if it loses a race in between. So it never
// admits too much, and a crash can only overcharge.
func TakeAll(ctx context.Context, charges ...Charge) (Results, error) {
	results := make(Results, len(charges))
	err := takeAll(ctx, charges, results)
	if err != nil && results.Strictest().Allowed {
		results[0].Allowed = false
	}
	for i := range charges {
		charges[i].Bucket.observe(&results[i], err)
	}
	return results, err
}

func takeAll(ctx context.Context, charges []Charge, results Results) error {
	if len(charges) > 1 {
		if err := askAll(ctx, backend.Look, cumulative(charges), results); err != nil || !results.Strictest().Allowed {
			return err
		}
	}
	err := askAll(ctx, backend.Take, charges, results)
	if err == nil && results.Strictest().Allowed {
		return nil
	}
	for i := range results {
		if r := &results[i]; r.Cost > 0 {
			// A refund that fails has been reported, and leaves only an overcharge.
			if charges[i].Bucket.settle(context.WithoutCancel(ctx), r, 0) == nil {
				r.Remaining += min(r.Cost, r.Limit-r.Remaining)
			}
		}
		results[i].Cost, results[i].At, results[i].ID = 0, 0, 0
	}
	return err
}

// cumulative adds to each charge the earlier ones on the same key, which it must fit beside.
func cumulative(charges []Charge) []Charge {
	type identity struct {
		l   *BucketLimiter
		key string
	}
	sums, cloned := map[identity]int{}, false
	for i, c := range charges {
		id := identity{c.Bucket.l, c.Bucket.key}
		if earlier := sums[id]; earlier > 0 && c.Cost >= 0 {
			if !cloned {
				charges, cloned = slices.Clone(charges), true
			}
			charges[i].Cost += min(earlier, math.MaxInt-c.Cost)
		}
		sums[id] = charges[i].Cost
	}
	return charges
}

// askAll asks storages outside this process all at once, so that they take one
// round trip and one timeout between them.
func askAll(ctx context.Context, verb backend.Verb, charges []Charge, results Results) (err error) {
	if len(charges) > 1 && slices.ContainsFunc(charges, func(c Charge) bool { return c.Bucket.l != nil && c.Bucket.l.remote != nil }) {
		var wg sync.WaitGroup
		errs := make([]error, len(charges))
		for i, c := range charges {
			wg.Go(func() { errs[i] = c.ask(ctx, verb, &results[i]) })
		}
		wg.Wait()
		return cmp.Or(errs...)
	}
	for i := range charges {
		err = cmp.Or(err, charges[i].ask(ctx, verb, &results[i]))
	}
	return err
}

func (c *Charge) ask(ctx context.Context, verb backend.Verb, r *Result) error {
	req := &request{verb: verb, n: c.Cost, degraded: r.Degraded}
	*r = Result{}
	return c.Bucket.ask(ctx, req, r)
}
