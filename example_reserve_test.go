package ratelimiter_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A queue's consumer puts each job back once, for the time of its own turn.
func ExampleBucket_Reserve() {
	type job struct {
		name    string
		hasTurn bool
	}
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(1, time.Hour, 1), 0, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	ctx, bucket := context.Background(), limiter.GetOrAdd("acme")
	putBack := func(j job, wait time.Duration) error {
		fmt.Println(j.name, "comes back in", wait.Round(time.Hour))
		return nil
	}
	consume := func(j job) error {
		if !j.hasTurn {
			turn, wait, err := bucket.Reserve(ctx, 1)
			if err != nil {
				return err
			}
			if j.hasTurn = turn.Allowed; wait > 0 {
				return putBack(j, wait)
			}
		}
		fmt.Println(j.name, "runs")
		return nil
	}
	for _, name := range []string{"a", "b", "c"} {
		if err := consume(job{name: name}); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// a runs
	// b comes back in 1h0m0s
	// c comes back in 2h0m0s
}
