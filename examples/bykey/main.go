// Bykey gives each user an allowance of their own.
package main

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
)

func main() {
	// Each key gets 5 calls a second, in bursts of up to 10.
	limiter := ratelimiter.NewBucketLimiter(rate.NewLimiter(5, 10), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for _, user := range []string{"alice", "bob"} {
		calls := 0
		for limiter.GetOrAdd(user).Allow() {
			calls++
		}
		fmt.Println(user, "made", calls, "calls")
	}
}
