// Monthly is an algorithm of your own: a quota for each calendar month. It has
// no lock, clock or encoding, and works with every verb and every storage.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

type calendarMonth struct{}

func (calendarMonth) Name() string { return "calendar-month" }

func (calendarMonth) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	now := time.Unix(0, r.Now).UTC()
	start := time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, time.UTC)
	left := start.AddDate(0, 1, 0).Sub(now)
	if s.At < start.UnixNano() {
		s.Used = 0
	}

	var v algorithms.Verdict
	switch {
	case r.Settles == 0 && r.Cost > int64(q.Limit)-s.Used:
		v.RetryAfter = left
	case r.Cost > 0 || r.Settles >= start.UnixNano(): // last month's refund is void
		s.Used = max(s.Used+r.Cost, 0)
	}
	v.Remaining = int64(q.Limit) - s.Used
	if s.Used > 0 {
		v.ResetAfter = left
	}
	return s, v
}

func main() {
	// This algorithm ignores Per, which only describes the quota in a Result.
	template, err := algorithms.New(calendarMonth{}, algorithms.Quota{Limit: 1000, Per: 31 * 24 * time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	limiter := ratelimiter.NewBucketLimiter(template, time.Hour, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()

	for range 2 {
		r, err := limiter.GetOrAdd("acme").Take(context.Background(), 600)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("allowed:", r.Allowed, "remaining:", r.Remaining, "resets on day", time.Now().Add(r.ResetAfter+time.Minute).UTC().Day())
	}
}
