package everystorage

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/rules"
)

func hundredAnHour(t *testing.T, tolerance string) *rules.Set {
	file, err := rules.Parse("rules.json", fmt.Appendf(nil, `{"onFailure": "closed", "tolerance": %q,
		"routes": [{"route": "/", "algorithm": "SlidingWindowLog", "limit": 100, "interval": "1h"}]}`, tolerance))
	require.NoError(t, err)
	return file
}

func exactRules(t *testing.T, s ratelimiter.Storage) *rules.Limiter {
	l, err := rules.New(hundredAnHour(t, "0%"), rules.Options{Storage: s, Timeout: 10 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func served(l *rules.Limiter, requests int) (n int) {
	h := l.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { n++ }))
	for range requests {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	return n
}

func TestAnAddedToleranceSparesTheWaitAndCloseWritesItsCharges(t *testing.T) {
	server := start(t, "redis")[0]
	l := exactRules(t, open(t, "redis", server.Addr))
	require.Equal(t, 1, served(l, 1))
	require.NoError(t, l.Update(hundredAnHour(t, "20%")))

	server.Command("CLIENT PAUSE 60000 WRITE")
	require.Equal(t, 5, served(l, 5))
	server.Command("CLIENT UNPAUSE")
	require.NoError(t, l.Close())
	assert.Equal(t, 94, served(exactRules(t, open(t, "redis", server.Addr)), 100))
}

func TestChangingTheToleranceKeepsUsage(t *testing.T) {
	for _, kind := range []string{"default", "file", "ristretto", "redis", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var s ratelimiter.Storage
			if kind != "default" {
				s = open(t, kind, addrsOf(start(t, kind))...)
			}
			l := exactRules(t, s)
			for _, next := range []string{"20%", "30%", "20%", "0%"} {
				require.Equal(t, 5, served(l, 5))
				require.NoError(t, l.Update(hundredAnHour(t, next)))
			}
			assert.Equal(t, 80, served(l, 100))
		})
	}
}
