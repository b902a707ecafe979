// Tiers holds each customer to their plan: so many calls a minute, and so many from one billing day to the next.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

var plans = map[string]struct{ perMinute, perMonth int }{"free": {60, 5}, "pro": {600, 100}}

func main() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewCalendarWindow(60, time.Minute, time.Time{}), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	acme, signedUp := limiter.GetOrAdd("acme"), time.Now()

	// The customer upgrades, and past use carries over.
	for _, name := range []string{"free", "pro"} {
		minute := acme.WithQuota(algorithms.Quota{Limit: plans[name].perMinute, Per: time.Minute})
		month := acme.WithQuota(algorithms.Quota{Limit: plans[name].perMonth, Per: algorithms.Month, Anchor: signedUp})
		for calls := 0; ; calls++ {
			// A call that one limit refuses costs nothing under the other.
			results, err := ratelimiter.TakeAll(context.Background(), ratelimiter.Charge{Bucket: minute, Cost: 1}, ratelimiter.Charge{Bucket: month, Cost: 1})
			if err != nil {
				log.Panic(err)
			}
			if r := results.Strictest(); !r.Allowed {
				fmt.Printf("%s: %d calls, then held to %d a month\n", name, calls, r.Limit)
				break
			}
		}
	}
}
