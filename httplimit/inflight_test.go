package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func atATime(tb testing.TB, places int) *ratelimiter.BucketLimiter {
	return limiterOf(tb, algorithms.NewInFlight(places, time.Minute), ratelimiter.Options{})
}

func TestAPlaceIsHeldUntilTheHandlerHasEnded(t *testing.T) {
	for name, work := range map[string]func(w http.ResponseWriter, r *http.Request, pause func()){
		"a stream": func(w http.ResponseWriter, _ *http.Request, pause func()) {
			_ = http.NewResponseController(w).Flush()
			pause()
		},
		"a panic": func(w http.ResponseWriter, _ *http.Request, pause func()) {
			_ = http.NewResponseController(w).Flush()
			pause()
			panic(http.ErrAbortHandler)
		},
		"a hang-up": func(w http.ResponseWriter, r *http.Request, pause func()) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			pause()
		},
		"a hijacked connection": func(w http.ResponseWriter, _ *http.Request, pause func()) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				pause()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			paused, resume, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
			limit := httplimit.New(atATime(t, 1), httplimit.Options{Count: failedLogin, Headers: httplimit.IETF})
			slow := limit.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { work(w, r, func() { close(paused); <-resume }) }))
			s, quick := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer close(ended)
				slow.ServeHTTP(w, r)
			})), serve(t, limit.Handler(ok))

			ctx, hangUp := context.WithCancel(t.Context())
			r, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL, nil)
			require.NoError(t, err)
			resp, err := s.Client().Do(r)
			require.NoError(t, err)
			defer resp.Body.Close()
			hangUp()
			<-paused
			refusal := quick.send()
			assert.Equal(t, "1", refusal.header.Get("Retry-After"))
			assert.Equal(t, `"default";q=1;qu="concurrent-requests"`, refusal.header.Get("RateLimit-Policy"))
			close(resume)
			<-ended
			assert.Equal(t, []int{200, 200}, quick.statuses(nil, nil))
		})
	}
}

func TestRequestsQueueForAPlaceAndAreChargedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rate := perMinute(t, 100)
		h := httplimit.New(rate, httplimit.Options{Key: httplimit.Global, MaxWait: 250 * time.Millisecond, Also: []httplimit.Limit{{Limiter: atATime(t, 2)}}}).
			Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(100 * time.Millisecond) }))
		const step = 100 * time.Millisecond
		assert.Equal(t, map[outcome]int{{200, step}: 2, {200, 2 * step}: 2, {200, 3 * step}: 2, {429, 250 * time.Millisecond}: 4}, together(h, 10))
		r, err := rate.GetOrAdd("global").Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 94, r.Remaining)
	})
}
