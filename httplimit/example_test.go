package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func anHour(n int) *ratelimiter.BucketLimiter {
	return ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(n, time.Hour), time.Minute, ratelimiter.NewInMemoryStorage())
}

func ExampleClient() {
	limiter := anHour(100)
	defer limiter.Close()

	limit := httplimit.New(limiter, httplimit.Options{
		Client: httplimit.Client{Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}},
	})

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.2:4711"
	r.Header.Set("X-Forwarded-For", "198.51.100.9, 203.0.113.7")
	fmt.Println(limit.Check(r).Key)
	// Output: 203.0.113.7
}

func ExampleLimit() {
	perToken, perAddress := anHour(100), anHour(2)
	defer perToken.Close()
	defer perAddress.Close()

	limit := httplimit.New(perToken, httplimit.Options{
		Name: "token",
		Key:  httplimit.Header("X-API-Key"),
		Also: []httplimit.Limit{{Name: "address", Limiter: perAddress}},
	})

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for _, madeUp := range []string{"a", "b", "c"} {
		r.Header.Set("X-API-Key", madeUp)
		d := limit.Check(r)
		fmt.Println(d.Status, d.Name)
	}
	// Output:
	// 200 address
	// 200 address
	// 429 address
}

func ExampleList() {
	limiter := anHour(1)
	defer limiter.Close()

	watched := httplimit.NewList()
	limit := httplimit.New(limiter, httplimit.Options{Key: httplimit.BasicAuthUser, BasicAuthUsers: watched})
	watched.AddFor(time.Hour, "crawler")

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.SetBasicAuth("crawler", "")
	fmt.Println(limit.Check(r).Status, limit.Check(r).Status)
	watched.Remove("crawler")
	fmt.Println(limit.Check(r).Status)
	// Output:
	// 200 429
	// 200
}

func Example_failedLogins() {
	limiter := anHour(2)
	defer limiter.Close()
	login := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})

	mux := http.NewServeMux()
	mux.Handle("POST /login", httplimit.New(limiter, httplimit.Options{
		Count: func(status int) bool { return status == http.StatusUnauthorized },
	}).Handler(login))

	for _, password := range []string{"right", "right", "wrong", "wrong", "right"} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login?password="+password, nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 401
	// 401
	// 429
}

func ExampleSetCost() {
	tokens, err := ratelimiter.New(algorithms.NewSlidingWindowLog(10_000, time.Hour), ratelimiter.Options{})
	if err != nil {
		panic(err)
	}
	stream := func(http.ResponseWriter, *http.Request) (used int) { return 1200 }

	limit := httplimit.New(tokens, httplimit.Options{Name: "tokens", Cost: func(*http.Request) int { return 500 }})
	handler := limit.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		used := stream(w, r)
		httplimit.SetCost(r, "tokens", used)
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/chat", nil))
		fmt.Println(w.Header().Get("RateLimit-Remaining"))
	}
	// Output:
	// 9500
	// 8300
}
