package throttle_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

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
