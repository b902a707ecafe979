// Queue limits the consumer of a queue with package requestlimit. Each tenant's messages wait for
// their share of 1,000 rows a second, and a tenant whose messages keep failing is set aside.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

type message struct {
	tenant string
	rows   int // which only the work finds out
}

const succeeded, failed = 0, 1

func newLimits(rows, failures *ratelimiter.BucketLimiter) (*requestlimit.Limits[message], error) {
	tenant := func(m message) string { return m.tenant }
	return requestlimit.New([]requestlimit.Limit[message]{
		{Name: "rows", Limiter: rows, Key: tenant, Cost: func(message) int { return 100 }, Wait: &ratelimiter.WaitBounds{MaxWait: time.Second}},
		{Name: "failures", Limiter: failures, Key: tenant, Count: func(outcome int) bool { return outcome == failed }, Block: time.Hour},
	}, requestlimit.Options[message]{})
}

func consume(ctx context.Context, limits *requestlimit.Limits[message], m message) {
	d := limits.Admit(ctx, m)
	if !d.Allowed {
		putBack(m, d.Name, d.Result.RetryAfter)
		return
	}
	defer d.Finish()
	d.SetOutcome(work(d.Attach(ctx), m))
}

func work(ctx context.Context, m message) (outcome int) {
	requestlimit.SetCost(ctx, "rows", m.rows)
	fmt.Printf("%s: %d rows\n", m.tenant, m.rows)
	if m.rows == 0 {
		return failed
	}
	return succeeded
}

func putBack(m message, limit string, delay time.Duration) {
	fmt.Printf("%s: over the limit on %s, back in the queue for %v\n", m.tenant, limit, delay.Round(time.Minute))
}

func main() {
	storage := ratelimiter.NewInMemoryStorage()
	rows := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(1000, time.Second, 0), time.Minute, storage)
	defer rows.Close()
	failures := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(2, time.Minute), time.Minute, storage)
	defer failures.Close()
	limits, err := newLimits(rows, failures)
	if err != nil {
		log.Panic(err)
	}

	// The second waits until the first has been paid for.
	for _, m := range []message{{"acme", 1000}, {"acme", 120_000}, {"acme", 1}, {"globex", 0}, {"globex", 0}, {"globex", 1}} {
		consume(context.Background(), limits, m)
	}
}
