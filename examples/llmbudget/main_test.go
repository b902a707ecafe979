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
		h := gateway(ratelimiter.NewInMemoryStorage(), func(http.ResponseWriter) int {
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
