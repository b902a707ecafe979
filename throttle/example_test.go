package throttle_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// A client of a language model, with limits on requests, tokens and parallel calls.
func ExampleSetCost() {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"Tokens": 150}`) }))
	defer model.Close()
	of := func(template *algorithms.Limiter) *ratelimiter.BucketLimiter {
		return ratelimiter.NewBucketLimiter(template, 0, ratelimiter.NewInMemoryStorage())
	}
	requests, parallel := of(algorithms.NewTokenBucket(500, time.Minute, 0)), of(algorithms.NewInFlight(8, time.Minute))
	tokens := of(algorithms.NewFixedWindow(90_000, time.Minute))

	client := &http.Client{Transport: &throttle.Transport{Limiter: requests, Also: []throttle.Limit{
		{Name: "tokens", Limiter: tokens, Cost: func(*http.Request) int { return 4000 }},
		{Limiter: parallel},
	}}}
	resp, err := client.Get(model.URL)
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	var usage struct{ Tokens int }
	if err = json.NewDecoder(resp.Body).Decode(&usage); err == nil {
		err = throttle.SetCost(resp, "tokens", usage.Tokens)
	}

	left, _ := tokens.GetOrAdd(throttle.ByHost(resp.Request)).Peek(context.Background())
	fmt.Println(left.Remaining, err)
	// Output: 89850 <nil>
}

// A crawler that sends each host at most 30 requests in any minute.
func ExampleTransport() {
	site := httptest.NewServer(http.NotFoundHandler())
	defer site.Close()

	limiter := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(30, time.Minute), 0, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	client := &http.Client{Transport: &throttle.Transport{Limiter: limiter}}

	resp, err := client.Get(site.URL + "/robots.txt")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}

// A crawler that keeps to each host's crawl delay, with at most 2 requests in flight to a host.
func ExampleTransport_crawlDelay() {
	site := httptest.NewServer(http.NotFoundHandler())
	defer site.Close()
	rate := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(5, time.Second, 1), 0, ratelimiter.NewInMemoryStorage())
	defer rate.Close()
	parallel := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(2, 10*time.Second), 0, ratelimiter.NewInMemoryStorage())
	defer parallel.Close()
	crawlDelays := map[string]time.Duration{"example.com": 10 * time.Second} // from robots.txt

	client := &http.Client{Transport: &throttle.Transport{
		Limiter: rate,
		Quota: func(r *http.Request) algorithms.Quota {
			if delay := crawlDelays[throttle.ByHost(r)]; delay > 0 {
				return algorithms.Quota{Limit: max(int(24*time.Hour/delay), 1), Per: 24 * time.Hour, Burst: 1}
			}
			return algorithms.Quota{} // the limiter's own rate
		},
		Also: []throttle.Limit{{Limiter: parallel}},
	}}

	resp, err := client.Get(site.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}
