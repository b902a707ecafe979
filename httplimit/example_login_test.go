package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

// Failed logins are limited for each address and for each account.
func Example_lockout() {
	perAddress, err := ratelimiter.New(algorithms.NewSlidingWindowLog(20, 15*time.Minute), ratelimiter.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer perAddress.Close()
	perAccount, err := ratelimiter.New(algorithms.NewSlidingWindowLog(5, 15*time.Minute), ratelimiter.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer perAccount.Close()
	mux := http.NewServeMux()
	login := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })

	mux.Handle("POST /login", httplimit.New(perAddress, httplimit.Options{
		Count:   func(status int) bool { return status == http.StatusUnauthorized },
		Headers: httplimit.NoHeaders,
		Also:    []httplimit.Limit{{Limiter: perAccount, Key: httplimit.BodyField("user"), Block: 15 * time.Minute, MaxBlock: 24 * time.Hour}},
	}).Handler(login))

	guess := func() int {
		r, w := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("user=Alice")), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		mux.ServeHTTP(w, r)
		return w.Code
	}
	fmt.Println(guess(), guess(), guess(), guess(), guess(), guess())
	if err := perAccount.GetOrAdd("alice").Reset(context.Background()); err != nil {
		log.Panic(err)
	}
	fmt.Println(guess())
	// Output:
	// 401 401 401 401 401 429
	// 401
}
