package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Charge is one part of a [TakeAll] or [WaitAll].
type Charge struct {
	Bucket Bucket
	Cost   int
}

// TakeAll takes every charge or none. The buckets may be of different limiters
// and storages. [Results.Strictest] gives the verdict; in a refusal, each
// result's Allowed says whether that limit alone would have passed.
//
// In memory and ristretto it is atomic. On other storages it charges the limit
// with least room first, so that a refusal by one does not make another refuse
// anybody. It never admits too much, and a crash can only overcharge.
func TakeAll(ctx context.Context, charges ...Charge) (Results, error) {
	return takeAll(ctx, charges, make(Results, usualCharges)) // once this is inlined, they can be on the caller's stack
}

// usualCharges is how many a call can have before its results must be allocated.
const usualCharges = 4

func takeAll(ctx context.Context, charges []Charge, buffer Results) (Results, error) {
	results := resultsIn(buffer, len(charges))
	if takeAllDirectly(ctx, charges, results, false) {
		return results, nil
	}
	return results, decide(ctx, backend.Take, charges, results)
}

func resultsIn(buffer Results, n int) Results {
	if n > len(buffer) {
		return make(Results, n)
	}
	return buffer[:n:n]
}
