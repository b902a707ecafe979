package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

func Example() {
	limiter := ratelimiter.NewBucketLimiter(rate.NewLimiter(1, 2), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for _, user := range []string{"alice", "alice", "alice", "bob"} {
		fmt.Println(user, limiter.GetOrAdd(user).Allow())
	}
	// Output:
	// alice true
	// alice true
	// alice false
	// bob true
}

func ExampleNew() {
	limiter, err := ratelimiter.New(algorithms.NewSlidingWindowLog(100, time.Minute), ratelimiter.Options{
		Storage: memory.New(memory.Options{MaxKeys: 100_000}),
		Name:    "search",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	fmt.Println(limiter.GetOrAdd("alice").Allow())
	// Output: true
}

func ExampleBucket_Take() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(10, time.Hour, 0), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for _, cost := range []int{8, 3, 11} {
		r, err := limiter.GetOrAdd("alice").Take(context.Background(), cost)
		switch {
		case err != nil:
			fmt.Println(err)
		case r.Allowed:
			fmt.Println(r.Remaining, "left")
		default:
			fmt.Println("try again in", r.RetryAfter.Round(time.Minute))
		}
	}
	// Output:
	// 2 left
	// try again in 6m0s
	// ratelimiter: cost exceeds capacity: 11 is more than 10
}

func ExampleBucket_Wait() {
	limiter := ratelimiter.NewBucketLimiter(rate.NewLimiter(rate.Every(time.Hour), 1), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	host := limiter.GetOrAdd("example.com")
	fmt.Println(host.Wait(ctx))
	fmt.Println(errors.Is(host.Wait(ctx), context.DeadlineExceeded)) // at once, as an hour is too long
	// Output:
	// <nil>
	// true
}

func ExampleBucket_Settle() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(1000, time.Hour), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	ctx, budget := context.Background(), limiter.GetOrAdd("acme")

	estimate, _ := budget.Take(ctx, 400)
	if err := budget.Settle(ctx, estimate, 150); err != nil {
		log.Print(err)
	}
	now, _ := budget.Peek(ctx)
	fmt.Println(estimate.Remaining, now.Remaining)
	// Output: 600 850
}

func ExampleTakeAll() {
	storage := ratelimiter.NewInMemoryStorage()
	users := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(2, time.Hour), time.Minute, storage)
	teams := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(3, time.Hour), time.Minute, storage)
	defer users.Close()
	defer teams.Close()

	for _, user := range []string{"alice", "alice", "alice", "bob", "bob"} {
		results, err := ratelimiter.TakeAll(context.Background(),
			ratelimiter.Charge{Bucket: users.GetOrAdd(user), Cost: 1},
			ratelimiter.Charge{Bucket: teams.GetOrAdd("acme"), Cost: 1},
		)
		fmt.Println(user, results.Strictest().Allowed, err)
	}
	// Output:
	// alice true <nil>
	// alice true <nil>
	// alice false <nil>
	// bob true <nil>
	// bob false <nil>
}

func ExampleWaitAll() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(1000, 24*time.Hour), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	daily := limiter.GetOrAdd("acme")
	paced := daily.WithQuota(algorithms.Quota{Limit: 1, Per: 10 * time.Millisecond})

	for range 3 {
		results, err := ratelimiter.WaitAll(context.Background(),
			ratelimiter.Charge{Bucket: daily, Cost: 100},
			ratelimiter.Charge{Bucket: paced, Cost: 1},
		)
		fmt.Println(results[0].Remaining, "left today", err)
	}
	// Output:
	// 900 left today <nil>
	// 800 left today <nil>
	// 700 left today <nil>
}

func ExampleBucket_Release() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(2, 10*time.Second), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	export := func(ctx context.Context) error {
		bucket := limiter.GetOrAdd("acme")
		taken, err := bucket.WaitN(ctx, 1)
		if err != nil {
			return err
		}
		defer bucket.Release(taken)
		fmt.Println("exporting, with room for", taken.Remaining, "more")
		return nil
	}
	for range 2 {
		if err := export(context.Background()); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// exporting, with room for 1 more
	// exporting, with room for 1 more
}
