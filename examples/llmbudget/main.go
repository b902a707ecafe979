// Llmbudget spends a budget of tokens on calls whose cost is known only afterwards.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func ask(ctx context.Context, budget ratelimiter.Bucket, estimate int, complete func() (tokens int)) error {
	taken, err := budget.Take(ctx, estimate)
	if err != nil {
		return err
	}
	if !taken.Allowed {
		fmt.Println("over budget for", taken.RetryAfter.Round(time.Minute))
		return nil
	}
	tokens := complete()
	fmt.Println("estimated", estimate, "and used", tokens)

	// The tokens were spent even if the caller has gone by now.
	return budget.Settle(context.WithoutCancel(ctx), taken, tokens)
}

func main() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(6000, time.Hour, 0), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	// The first call gets a refund, and the second runs into debt.
	for _, tokens := range []int{1000, 7000, 500} {
		if err := ask(context.Background(), limiter.GetOrAdd("acme"), 4000, func() int { return tokens }); err != nil {
			log.Panic(err)
		}
	}
}
