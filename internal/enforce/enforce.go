// Package enforce is what happens to the limits of one request: they are charged all
// or none, the request is held or refused, a key that goes over is blocked, and the
// charges are settled when the request ends.
//
// It knows no protocol. Its callers find the keys, and write the answer.
package enforce

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// A Limit says how one limit treats requests. It must not change once in use.
type Limit struct {
	Name string

	// Block is how long a key is refused once it goes over.
	Block time.Duration

	// Shadow limits count the requests that the others allow, and refuse nobody.
	Shadow bool

	// InFlight means that its takes hold their places until the request ends.
	InFlight bool

	// Wait, unless nil, bounds how a request that is over this limit is held.
	Wait *ratelimiter.WaitBounds

	// Counts, unless nil, reports whether a request with this outcome stays charged.
	Counts func(status int) bool

	// Observe, unless nil, is called whenever the limit is charged or refuses.
	Observe func(key string, r ratelimiter.Result, err error)

	// OnBlock, unless nil, is called for each block that has taken effect. manual means that
	// it came from [Charge.BlockManually], and not from going over.
	OnBlock func(key string, d time.Duration, manual bool)
}

// ForPreflight returns l for a CORS preflight, which should neither be blocked nor refunded.
func (l Limit) ForPreflight() *Limit {
	l.Block, l.Counts = 0, nil
	return &l
}

// A Charge is what a request owes one limit under one key.
type Charge struct {
	Limit  *Limit
	Key    string
	Bucket ratelimiter.Bucket
	Cost   int

	// Result and Err are set by [Decide]. In a refused request, Result.Allowed says whether
	// this limit alone would have passed, and a shadow limit's Result stays zero.
	Result ratelimiter.Result
	Err    error

	pending *pendingKey // until the request's outcome is known
}

// Allowed reports whether the limit had room.
func (c *Charge) Allowed() bool { return c.Result.Allowed && c.Err == nil }

// Decided reports whether err is a limit's answer, rather than a failure to get one.
func Decided(err error) bool { return err == nil || errors.Is(err, ratelimiter.ErrCostTooLarge) }

// UsualCharges is how many a request can have before the lists of them are allocated.
const UsualCharges = 4

// Decide makes every charge or none, and returns the strictest, whose answer is the
// request's. That is nil if only shadow limits apply, and Degraded if any is. onWait,
// unless nil, is called if the request is held.
//
// If the request is allowed and any limit has Counts or is InFlight, the caller must [Admit] it.
func Decide(ctx context.Context, charges []Charge, onWait func()) (strictest *Charge) {
	enforced := make([]int, 0, UsualCharges)
	for i := range charges {
		if !charges[i].Limit.Shadow {
			enforced = append(enforced, i)
		}
	}
	switch {
	case len(enforced) == 1 && charges[enforced[0]].Limit.Wait == nil:
		strictest = &charges[enforced[0]]
		strictest.takeAlone(ctx)
	case len(enforced) > 0:
		strictest = takeTogether(ctx, charges, enforced, onWait)
	}
	if len(enforced) < len(charges) && (strictest == nil || strictest.Allowed()) {
		for i := range charges {
			if charges[i].Limit.Shadow {
				charges[i].takeAlone(ctx)
			}
		}
	}
	return strictest
}

func (c *Charge) takeAlone(ctx context.Context) {
	c.begin()
	c.Result, c.Err = c.Bucket.Take(ctx, c.Cost)
	if l := c.Limit; l.Block > 0 || l.Observe != nil {
		c.blockAndObserve(ctx, c.Allowed())
	}
}

// takeTogether makes the charges whose indexes are in enforced.
func takeTogether(ctx context.Context, charges []Charge, enforced []int, onWait func()) (strictest *Charge) {
	takes := make([]ratelimiter.Charge, 0, UsualCharges)
	bounds, sameBounds := charges[enforced[0]].Limit.Wait, true
	for _, i := range enforced {
		c := &charges[i]
		c.begin()
		takes = append(takes, ratelimiter.Charge{Bucket: c.Bucket, Cost: c.Cost})
		sameBounds = sameBounds && c.Limit.Wait == bounds
	}

	// Where the limits hold differently, it takes a refusal to know which of them have a say.
	var results ratelimiter.Results
	var err error
	if bounds == nil || !sameBounds {
		results, err = ratelimiter.TakeAll(ctx, takes...)
		bounds = boundsOfRefusal(charges, enforced, results)
	}
	if bounds != nil && err == nil {
		results, err = bounds.WaitAll(ctx, onWait, takes...)
	}

	// The error is of the limits that gave no time to retry at. If all did, it ended a wait.
	failed := func(r ratelimiter.Result) bool { return !r.Allowed && r.RetryAfter == 0 }
	waitEnded := err != nil && !slices.ContainsFunc(results, failed)
	charged := err == nil
	for i := range results {
		charged = charged && results[i].Allowed
	}
	for i := range enforced {
		c := &charges[enforced[i]]
		c.Result = results[i]
		if !c.Result.Allowed && (waitEnded || c.Result.RetryAfter == 0) {
			c.Err = err
		}
		c.blockAndObserve(ctx, charged)
		if !charged {
			results[i] = c.Result // a block lengthens the wait
		}
	}

	i, degraded := indexOfStrictest(results)
	strictest = &charges[enforced[i]]
	if charged && strictest.Limit.InFlight {
		strictest = cmp.Or(strictestRate(charges, enforced), strictest)
	}
	strictest.Result.Degraded = degraded
	return strictest
}

// indexOfStrictest finds results.Strictest among them, and reports whether any is degraded.
func indexOfStrictest(results ratelimiter.Results) (i int, degraded bool) {
	binding := results.Strictest()
	i = slices.IndexFunc(results, func(r ratelimiter.Result) bool {
		return r.Allowed == binding.Allowed && r.RetryAfter == binding.RetryAfter && r.Remaining == binding.Remaining && r.ResetAfter == binding.ResetAfter
	})
	return i, binding.Degraded
}

// strictestRate returns the strictest of the limits that are not in flight, or nil. The headers of an
// allowed request should be a rate's: a client would read 1 of 2 places as one request left.
func strictestRate(charges []Charge, enforced []int) *Charge {
	rates, results := make([]int, 0, UsualCharges), make(ratelimiter.Results, 0, UsualCharges)
	for _, i := range enforced {
		if !charges[i].Limit.InFlight {
			rates, results = append(rates, i), append(results, charges[i].Result)
		}
	}
	if len(rates) == 0 {
		return nil
	}
	i, _ := indexOfStrictest(results)
	return &charges[rates[i]]
}

// boundsOfRefusal returns the longest wait among the limits that refused. It is nil
// if none refused, or if one of them would not hold the request for as long as it needs.
func boundsOfRefusal(charges []Charge, enforced []int, results ratelimiter.Results) (longest *ratelimiter.WaitBounds) {
	for i := range enforced {
		switch wait := charges[enforced[i]].Limit.Wait; {
		case results[i].Allowed:
		case wait == nil:
			return nil
		case longest == nil || wait.MaxWait > longest.MaxWait:
			longest = wait
		}
	}
	for i := range enforced {
		if wait := charges[enforced[i]].Limit.Wait; !results[i].Allowed && wait != longest && results[i].RetryAfter > wait.MaxWait {
			return nil
		}
	}
	return longest
}

// blockAndObserve blocks a key that has gone over, and reports a limit that was charged or that refused.
func (c *Charge) blockAndObserve(ctx context.Context, charged bool) {
	r := &c.Result
	if !charged && c.Limit.Block > 0 && c.shouldBlock(c.Err == nil && r.RetryAfter > 0 && !r.Blocked) {
		if block := c.Limit.Block; c.block(ctx) {
			r.Remaining, r.RetryAfter, r.ResetAfter = 0, max(r.RetryAfter, block), max(r.ResetAfter, block)
		}
	}
	if c.Limit.Observe != nil && (charged || !r.Allowed) {
		c.Limit.Observe(c.Key, *r, c.Err)
	}
}

// block goes on if the client hangs up, which must not spare it.
func (c *Charge) block(ctx context.Context) (holds bool) {
	// In an outage the block holds in this process.
	holds = c.Bucket.Block(context.WithoutCancel(ctx), c.Limit.Block) == nil || c.Result.Degraded
	if holds && c.Limit.OnBlock != nil {
		c.Limit.OnBlock(c.Key, c.Limit.Block, false)
	}
	return holds
}

// BlockManually blocks the key for an operator, whether or not it has gone over.
func (c *Charge) BlockManually(ctx context.Context, d time.Duration) error {
	err := c.Bucket.Block(ctx, d)
	if err == nil && c.Limit.OnBlock != nil {
		c.Limit.OnBlock(c.Key, d, true)
	}
	return err
}
