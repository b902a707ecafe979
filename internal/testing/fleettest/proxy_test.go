package fleettest

import (
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/proxy"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// perClientProxy is shown in docs/outgoing.md.
func perClientProxy(rdb *redis.Client, target *url.URL) (http.Handler, error) {
	limiter, err := ratelimiter.New(algorithms.NewSlidingWindowLog(100, time.Minute), ratelimiter.Options{
		Name:    "gateway",
		Storage: redisstore.New(rdb, redisstore.Options{}), // leave it out to count in this process
	})
	if err != nil {
		return nil, err
	}
	perClient := httplimit.New(limiter, httplimit.Options{MaxWait: 2 * time.Second, MaxWaiting: 500})
	return perClient.Handler(proxy.NewRateLimitedSingleRP(math.Inf(1), target)), nil
}

func TestProxiesShareEachClientsLimit(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testserver.Redis(t).Addr})
	defer rdb.Close()
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	var proxies [2]http.Handler
	for i := range proxies {
		var err error
		proxies[i], err = perClientProxy(rdb, &url.URL{Scheme: "http", Host: backend.Listener.Addr().String()})
		require.NoError(t, err)
	}
	status := func(through int, client string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = client
		proxies[through].ServeHTTP(w, r)
		return w.Code
	}

	for i := range 100 {
		require.Equal(t, http.StatusOK, status(i%2, "192.0.2.1:1"))
	}
	for i := range proxies {
		assert.Equal(t, http.StatusTooManyRequests, status(i, "192.0.2.1:1"))
		assert.Equal(t, http.StatusOK, status(i, "192.0.2.2:1"))
	}
}
