// Cooldown is an algorithm of your own: the allowance comes back only after a whole
// period of quiet. It has no lock, clock or encoding, and works with every verb and storage.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

type cooldown struct{}

func (cooldown) Name() string { return "cooldown" }

func (cooldown) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	left := q.Per - time.Duration(r.Now-s.At)
	if left <= 0 || s.Used == 0 {
		s.Used, s.Aux = 0, r.Now // Aux is when this run of calls began
	}

	var v algorithms.Verdict
	switch {
	case r.Settles == 0 && r.Cost > int64(q.Limit)-s.Used:
		v.RetryAfter = left
	case r.Cost > 0 || r.Cost < 0 && r.Settles >= s.Aux: // a refund from an earlier run is void
		s.Used, left = max(s.Used+r.Cost, 0), q.Per
	}
	v.Remaining = int64(q.Limit) - s.Used
	if s.Used > 0 {
		v.ResetAfter = left
	}
	return s, v
}

func main() {
	template, err := algorithms.New(cooldown{}, algorithms.Quota{Limit: 2, Per: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	limiter := ratelimiter.NewBucketLimiter(template, time.Hour, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for range 3 {
		r, err := limiter.GetOrAdd("alice").Take(context.Background(), 1)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("allowed:", r.Allowed, "remaining:", r.Remaining, "back in", r.ResetAfter.Round(time.Minute))
	}
}
