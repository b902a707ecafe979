// Llmbudget is a gateway to a language model. Each API key has requests and tokens a
// minute, cents a month and parallel calls; the tokens are counted after the stream.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func gateway(storage ratelimiter.Storage, stream func(http.ResponseWriter) (tokens int)) http.Handler {
	key := httplimit.Header("Authorization")
	of := func(template *algorithms.Limiter) *ratelimiter.BucketLimiter {
		return ratelimiter.NewBucketLimiter(template, time.Minute, storage)
	}
	return httplimit.New(of(algorithms.NewTokenBucket(60, time.Minute, 0)), httplimit.Options{Key: key, Also: []httplimit.Limit{
		{Name: "tokens", Key: key, Limiter: of(algorithms.NewTokenBucket(90_000, time.Minute, 0)), Cost: func(*http.Request) int { return 4000 }},
		{Name: "cents", Key: key, Limiter: of(algorithms.NewCalendarWindow(5000, algorithms.Month, time.Time{}))},
		{Name: "parallel", Key: key, Limiter: of(algorithms.NewInFlight(2, 10*time.Second))},
	}}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens := stream(w)
		httplimit.SetCost(r, "tokens", tokens)
		httplimit.SetCost(r, "cents", (tokens+999)/1000)
	}))
}

func main() {
	model := func(w http.ResponseWriter) int { fmt.Fprintln(w, "Hello."); return 30_000 }
	log.Fatal(http.ListenAndServe("localhost:8080", gateway(ratelimiter.NewInMemoryStorage(), model)))
}
