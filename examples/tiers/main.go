// Tiers holds each customer to two limits at once, as set by their plan.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

const day = 24 * time.Hour

var plans = map[string]struct{ perMinute, perDay int }{
	"free": {5, 100},
	"pro":  {60, 10_000},
}

func main() {
	storage := ratelimiter.NewInMemoryStorage()
	minutely := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(5, time.Minute), time.Minute, storage)
	defer minutely.Close()
	daily := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(100, day), time.Minute, storage)
	defer daily.Close()

	// A call that one limit refuses costs nothing under the other.
	call := func(customer, plan string) ratelimiter.Result {
		p := plans[plan]
		results, err := ratelimiter.TakeAll(context.Background(),
			ratelimiter.Charge{Bucket: minutely.GetOrAdd(customer).WithQuota(algorithms.Quota{Limit: p.perMinute, Per: time.Minute}), Cost: 1},
			ratelimiter.Charge{Bucket: daily.GetOrAdd(customer).WithQuota(algorithms.Quota{Limit: p.perDay, Per: day}), Cost: 1},
		)
		if err != nil {
			log.Print(err)
		}
		return results.Strictest()
	}

	// The customer upgrades, and past use carries over.
	for _, plan := range []string{"free", "pro"} {
		calls, r := 0, call("acme", plan)
		for ; r.Allowed; r = call("acme", plan) {
			calls++
		}
		fmt.Printf("%s: %d calls, then held to %d in %v\n", plan, calls, r.Limit, r.Per)
	}
}
