package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Charge is one part of a [TakeAll] or [WaitAll].
type Charge struct {
	Bucket Bucket
	Cost   int
}

// TakeAll takes every charge or none. The buckets may belong to different limiters and
// storages. [Results.Strictest] says whether the call passed. If it did not, each result's
// Allowed says whether that limit alone would have passed.
//
// It is atomic in this process, and on an [Updater] that has all the limits. On other
// storages it charges the limit with the least room first, so that a call which one limit
// refuses does not use up another. It never admits too much, and a crash can only overcharge.
func TakeAll(ctx context.Context, charges ...Charge) (Results, error) {
	return takeAll(ctx, charges, make(Results, usualCharges)) // once this is inlined, they can be on the caller's stack
}

// usualCharges is how many a call can have before its results must be allocated.
const usualCharges = 4

func takeAll(ctx context.Context, charges []Charge, buffer Results) (Results, error) {
	results := resultsIn(buffer, len(charges))
	if takeAllFast(ctx, VerbTake, charges, results) {
		return results, nil
	}
	return results, decide(ctx, VerbTake, entry.Take, charges, results)
}

func resultsIn(buffer Results, n int) Results {
	if n > len(buffer) {
		return make(Results, n)
	}
	return buffer[:n:n]
}
