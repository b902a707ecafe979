package requestlimit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A Policy is the part of a [Limit] that is the same for every request, and its fields mean what they do
// there. Use one pointer for all the charges of a limit, and do not change it once it is in use.
type Policy struct {
	Name            string
	Count           func(outcome int) bool
	Block, MaxBlock time.Duration
	OnBlock         func(key string, d time.Duration)
	Wait            *ratelimiter.WaitBounds
	Shadow          bool

	ignoresSetCost bool // it has no name of its own, and an earlier limit is the "default"
	attempts       attempts
}

// A Charge is what a request owes one limit under one key.
type Charge struct {
	Policy *Policy
	Key    string             // of Bucket
	Bucket ratelimiter.Bucket // with the request's quota and priority
	Cost   int

	// Result and Err are the limit's answer. In a refused request, Result.Allowed says whether this limit
	// alone would have passed, and a shadow limit is not asked.
	// If the caller has set the Err of a limit that is no shadow, the request is refused, and no other is asked.
	Result ratelimiter.Result
	Err    error

	began   time.Time // unless zero, it is among its policy's attempts
	settled bool
}

// Allowed reports whether the limit had room.
func (c *Charge) Allowed() bool { return c.Result.Allowed && c.Err == nil }

func (c *Charge) isInFlight() bool { return isInFlight(c.Bucket.Algorithm()) }

func isInFlight(a algorithms.Algorithm) bool {
	_, is := a.(algorithms.InFlight)
	return is
}

// Decide is [Limits.Admit] for charges that the caller has found. It fills in their answers, and
// reports no refusal. The decision keeps the slice until it is finished.
func Decide(ctx context.Context, charges []Charge) (d Decision) {
	strictest := decide(ctx, charges)
	d.describe(strictest, strictest == nil || strictest.Allowed())
	d.charges = charges
	if d.Allowed {
		d.follow(ctx, charges, strictest)
	}
	return d
}

// usualCharges is how many a request can have before the lists of them are allocated.
const usualCharges = 4

// decide makes every charge or none, and returns the strictest, whose answer is the
// request's. That is nil if only shadow limits apply, and Degraded if any is.
func decide(ctx context.Context, charges []Charge) (strictest *Charge) {
	enforced := make([]int, 0, usualCharges)
	for i := range charges {
		switch c := &charges[i]; {
		case c.Policy.Shadow:
		case c.Err != nil:
			return c
		default:
			enforced = append(enforced, i)
		}
	}
	switch {
	case len(enforced) == 1 && charges[enforced[0]].Policy.Wait == nil:
		strictest = &charges[enforced[0]]
		strictest.takeAlone(ctx)
	case len(enforced) > 0:
		strictest = takeTogether(ctx, charges, enforced)
	}
	if len(enforced) < len(charges) && (strictest == nil || strictest.Allowed()) {
		for i := range charges {
			if c := &charges[i]; c.Policy.Shadow && c.Err == nil {
				c.takeAlone(ctx)
			}
		}
	}
	return strictest
}

func (c *Charge) takeAlone(ctx context.Context) {
	c.Result, c.Err = c.Bucket.Take(ctx, c.Cost)
	if c.Allowed() {
		c.beginAttempt()
	} else {
		c.refused(ctx)
	}
}

// takeTogether makes the charges whose indexes are in enforced.
func takeTogether(ctx context.Context, charges []Charge, enforced []int) (strictest *Charge) {
	takes := make([]ratelimiter.Charge, 0, usualCharges)
	bounds, sameBounds := charges[enforced[0]].Policy.Wait, true
	for _, i := range enforced {
		c := &charges[i]
		takes = append(takes, ratelimiter.Charge{Bucket: c.Bucket, Cost: c.Cost})
		sameBounds = sameBounds && c.Policy.Wait == bounds
	}

	// Where the limits hold differently, it takes a refusal to know which of them have a say.
	var results ratelimiter.Results
	var err error
	if bounds == nil || !sameBounds {
		results, err = ratelimiter.TakeAll(ctx, takes...)
		bounds = boundsOfRefusal(charges, enforced, results)
	}
	if bounds != nil && err == nil {
		results, err = bounds.WaitAll(ctx, func() { notifyOfWait(ctx) }, takes...)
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
		if charged {
			c.beginAttempt()
		} else {
			c.refused(ctx)
			results[i] = c.Result // a block lengthens the wait
		}
	}

	i, degraded := indexOfStrictest(results)
	strictest = &charges[enforced[i]]
	if charged && strictest.isInFlight() {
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
	rates, results := make([]int, 0, usualCharges), make(ratelimiter.Results, 0, usualCharges)
	for _, i := range enforced {
		if !charges[i].isInFlight() {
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
		switch wait := charges[enforced[i]].Policy.Wait; {
		case results[i].Allowed:
		case wait == nil:
			return nil
		case longest == nil || wait.MaxWait > longest.MaxWait:
			longest = wait
		}
	}
	for i := range enforced {
		if wait := charges[enforced[i]].Policy.Wait; !results[i].Allowed && wait != longest && results[i].RetryAfter > wait.MaxWait {
			return nil
		}
	}
	return longest
}

type onWaitKey struct{}

// WithOnWait returns a context under which onWait is called if a request is about to be held.
// A server can then start to watch for its client's leaving, which would cost too much for every request.
func WithOnWait(ctx context.Context, onWait func()) context.Context {
	return context.WithValue(ctx, onWaitKey{}, onWait)
}

func notifyOfWait(ctx context.Context) {
	if onWait, _ := ctx.Value(onWaitKey{}).(func()); onWait != nil {
		onWait()
	}
}
