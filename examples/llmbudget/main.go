// Llmbudget is a gateway to a provider of language models. Each tenant's API key has requests
// and tokens a minute, cents a month and parallel calls; the tokens are counted after the stream.
// All tenants share the provider's limit for each model, where interactive calls go before batch calls.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/throttle"
)

func gateway(storage ratelimiter.Storage, call func(http.ResponseWriter, *http.Request) (tokens int)) http.Handler {
	key := httplimit.Header("Authorization")
	of := func(template *algorithms.Limiter) *ratelimiter.BucketLimiter {
		return ratelimiter.NewBucketLimiter(template, time.Minute, storage)
	}
	return httplimit.New(of(algorithms.NewTokenBucket(60, time.Minute, 0)), httplimit.Options{Key: key, Also: []httplimit.Limit{
		{Name: "tokens", Key: key, Limiter: of(algorithms.NewTokenBucket(90_000, time.Minute, 0)), Cost: func(*http.Request) int { return estimate }},
		{Name: "cents", Key: key, Limiter: of(algorithms.NewCalendarWindow(5000, algorithms.Month, time.Time{}))},
		{Name: "parallel", Key: key, Limiter: of(algorithms.NewInFlight(2, 10*time.Second))},
	}}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens := call(w, r)
		httplimit.SetCost(r, "tokens", tokens)
		httplimit.SetCost(r, "cents", (tokens+999)/1000)
	}))
}

// providerClient sends each model 10 calls a second, or fewer if the provider's headers say so.
func providerClient(storage ratelimiter.Storage, base http.RoundTripper) *http.Client {
	return &http.Client{Transport: &throttle.Transport{
		Limiter: ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(10, time.Second, 1), time.Minute, storage),
		Base:    base,
		Key:     func(r *http.Request) string { return r.URL.Query().Get("model") },
		Priority: func(r *http.Request) int {
			if r.URL.Query().Has("batch") {
				return -1
			}
			return 0
		},
	}}
}

// forward passes a call to the provider, which gives the tokens that it used in a trailer.
func forward(client *http.Client, providerURL string) func(http.ResponseWriter, *http.Request) int {
	return func(w http.ResponseWriter, r *http.Request) (tokens int) {
		req, err := http.NewRequestWithContext(r.Context(), http.MethodPost, providerURL, r.Body)
		if err != nil {
			http.Error(w, "the provider's URL is wrong", http.StatusInternalServerError)
			return 0
		}
		req.URL.RawQuery = r.URL.RawQuery
		resp, err := client.Do(req)
		if err != nil {
			http.Error(w, "the provider did not answer", http.StatusBadGateway)
			return 0
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body) // a tenant that leaves has no use for an error
		if tokens, err = strconv.Atoi(resp.Trailer.Get("Tokens")); err != nil {
			return estimate
		}
		return tokens
	}
}

// estimate is what a call is charged until its tokens are known.
const estimate = 4000

func main() {
	provider := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Tokens")
		fmt.Fprintln(w, "Hello.")
		w.Header().Set("Tokens", "30000")
	}
	go func() { log.Fatal(http.ListenAndServe("localhost:8081", http.HandlerFunc(provider))) }()

	storage := ratelimiter.NewInMemoryStorage()
	log.Print("try: curl -i -H 'Authorization: alice' 'localhost:8080/?model=small&batch'")
	log.Fatal(http.ListenAndServe("localhost:8080", gateway(storage, forward(providerClient(storage, nil), "http://localhost:8081"))))
}
