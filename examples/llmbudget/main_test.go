package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter"
)

func TestEachLimitBinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := 100_000
		h := gateway(ratelimiter.NewInMemoryStorage(), func(http.ResponseWriter, *http.Request) int {
			time.Sleep(time.Second)
			return tokens
		})
		binding := func() string { // the limit that refused
			w := httptest.NewRecorder()
			if h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil)); w.Code == http.StatusOK {
				return ""
			}
			return w.Header().Get("RateLimit-Limit")
		}
		go binding()
		go binding()
		synctest.Wait()
		assert.Equal(t, "2", binding())
		time.Sleep(2 * time.Second)
		assert.Equal(t, "90000", binding())
		for range 48 {
			time.Sleep(3 * time.Minute)
			assert.Empty(t, binding())
		}
		time.Sleep(time.Hour)
		assert.Equal(t, "5000", binding())
	})
}

type provider chan string

func (p provider) RoundTrip(r *http.Request) (*http.Response, error) {
	p <- r.URL.RawQuery
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Trailer: http.Header{"Tokens": {"7"}}}, nil
}

func TestInteractiveCallsGoFirstAndModelsDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := make(provider)
		call := forward(providerClient(ratelimiter.NewInMemoryStorage(), seen), "http://provider.test")
		for _, query := range []string{"model=a&batch=1", "model=a&batch=2", "model=a", "model=b"} {
			go func() {
				assert.Equal(t, 7, call(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/?"+query, nil)))
			}()
			synctest.Wait()
		}
		assert.Equal(t, []string{"model=a&batch=1", "model=b", "model=a", "model=a&batch=2"}, []string{<-seen, <-seen, <-seen, <-seen})
		synctest.Wait()
	})
}
