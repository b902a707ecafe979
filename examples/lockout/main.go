// Lockout counts only failed logins, and locks an account after three.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

var errWrongPassword = errors.New("wrong password")

func login(ctx context.Context, attempts ratelimiter.Bucket, passwordIsRight func() bool) error {
	// Take first and refund afterwards. Counting after the check would let
	// any number of parallel guesses through.
	attempt, err := attempts.Take(ctx, 1)
	switch {
	case err != nil:
		return err
	case !attempt.Allowed:
		return fmt.Errorf("locked for %v", attempt.RetryAfter.Round(time.Minute))
	case passwordIsRight():
		return attempts.Settle(ctx, attempt, 0)
	case attempt.Remaining == 0:
		return errors.Join(errWrongPassword, attempts.Block(ctx, time.Hour))
	}
	return errWrongPassword
}

func main() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(3, 10*time.Minute), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for _, right := range []bool{false, true, false, false, true} {
		fmt.Println(login(context.Background(), limiter.GetOrAdd("alice"), func() bool { return right }))
	}
}
