// Ownmiddleware limits HTTP requests with the core alone. Package httplimit does
// this and more, such as finding the client behind a proxy.
package main

import (
	"fmt"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func limit(limiter *ratelimiter.BucketLimiter, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := net.SplitHostPort(r.RemoteAddr) // each connection has another port
		result, err := limiter.GetOrAdd(client).Take(r.Context(), 1)
		switch {
		case err != nil: // not the client's fault
			http.Error(w, "try again soon", http.StatusServiceUnavailable)
		case !result.Allowed:
			w.Header().Set("Retry-After", fmt.Sprintf("%.0f", math.Ceil(result.RetryAfter.Seconds())))
			http.Error(w, "too many requests", http.StatusTooManyRequests)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func main() {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(2, time.Minute), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	server := httptest.NewServer(limit(limiter, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "hello")
	})))
	defer server.Close()

	for range 3 {
		response, err := http.Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		response.Body.Close()
		fmt.Println(response.Status, response.Header["Retry-After"])
	}
}
