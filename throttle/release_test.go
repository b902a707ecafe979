package throttle_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

func TestARequestIsInFlightUntilItsBodyEnds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(1, time.Minute), time.Minute, ratelimiter.NewInMemoryStorage())
	defer limiter.Close()
	client := http.Client{Transport: &throttle.Transport{Limiter: limiter, Key: throttle.Global}}
	free := func() bool {
		r, err := limiter.GetOrAdd("global").Peek(t.Context())
		return r.Allowed && err == nil
	}
	for _, end := range []func(io.ReadCloser) error{io.ReadCloser.Close, func(body io.ReadCloser) error {
		_, err := io.ReadAll(body)
		return err
	}} {
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		assert.False(t, free())
		require.NoError(t, end(resp.Body))
		assert.True(t, free())
		require.NoError(t, resp.Body.Close())
	}
	server.Close()
	_, err := client.Get(server.URL) //nolint:bodyclose // there is none
	assert.Error(t, err)
	assert.True(t, free())
}
