package fleettest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/throttle"
)

func TestAUsedUpBudgetHoldsTheFleetForThatHostOnly(t *testing.T) {
	redisServer := testserver.Redis(t)
	for name, key := range map[string]func(*http.Request) string{"by host": throttle.ByHost, "global": throttle.Global} {
		t.Run(name, func(t *testing.T) {
			var arrivals atomic.Int64
			usedUp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				arrivals.Add(1)
				w.Header().Set("X-RateLimit-Remaining", "0")
				w.Header().Set("X-RateLimit-Reset", "600")
			}))
			defer usedUp.Close()
			other := httptest.NewServer(http.NotFoundHandler())
			defer other.Close()

			// Each call has a client, limiter and transport of its own, as a process would.
			get := func(url string) error {
				rdb := redis.NewClient(&redis.Options{Addr: redisServer.Addr})
				defer rdb.Close()
				limiter, err := ratelimiter.New(algorithms.NewTokenBucket(100, time.Second, 0), ratelimiter.Options{
					Name: name, Storage: redisstore.New(rdb, redisstore.Options{}), OnFailure: ratelimiter.FailClosed, Timeout: time.Minute,
				})
				require.NoError(t, err)
				defer limiter.Close()
				resp, err := (&http.Client{Transport: &throttle.Transport{Limiter: limiter, Key: key}, Timeout: time.Minute}).Get(url)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			}
			require.NoError(t, get(usedUp.URL))
			assert.ErrorIs(t, get(usedUp.URL), context.DeadlineExceeded)
			assert.NoError(t, get(other.URL))
			assert.EqualValues(t, 1, arrivals.Load())
		})
	}
}
