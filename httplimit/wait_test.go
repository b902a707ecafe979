package httplimit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

const second = time.Second

func oneEvery(t *testing.T, d time.Duration) *ratelimiter.BucketLimiter {
	return limiterOf(t, algorithms.NewTokenBucket(1, d, 1), ratelimiter.Options{})
}

// inTurn sends one request for each edit, each once the one before is held or answered.
func inTurn(h http.Handler, edits ...edit) []outcome {
	var wg sync.WaitGroup
	outcomes := make([]outcome, len(edits))
	for i, edit := range edits {
		wg.Go(func() { outcomes[i] = timed(h, edit) })
		synctest.Wait()
	}
	wg.Wait()
	return outcomes
}

var ann, bob = peer("203.0.113.1:1"), peer("203.0.113.2:1")

func TestHeldRequestsGoInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(oneEvery(t, second), httplimit.Options{MaxWait: 2500 * time.Millisecond}).Handler(ok)
		for range 2 { // the second time shows that all have left
			assert.Equal(t, []outcome{{200, 0}, {200, second}, {200, 2 * second}, {429, 2 * second}, {429, 0}, {200, 0}, {200, second}},
				inTurn(h, ann, ann, ann, ann, ann, bob, bob))
			time.Sleep(time.Minute)
		}
	})
}

// A small request would fit at once, and a stream of them would starve the large one.
func TestNewcomersDoNotOvertake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := limiterOf(t, algorithms.NewTokenBucket(1, second, 3), ratelimiter.Options{})
		h := httplimit.New(limiter, httplimit.Options{MaxWait: time.Hour, MaxWaiting: 2, Cost: costHeader}).Handler(ok)
		assert.Equal(t, []outcome{{200, 0}, {200, 2 * second}, {200, 3 * second}, {429, 0}, {200, 0}, {429, 0}},
			inTurn(h, cost(2), cost(3), cost(1), cost(1), cost(0), cost(4)))
	})
}

func TestAHopelessRequestIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(perMinute(t, 1), httplimit.Options{MaxWait: time.Minute - 1, Cost: costHeader}).Handler(ok)
		assert.Equal(t, []outcome{{429, 0}, {200, 0}, {429, 0}}, inTurn(h, cost(2), cost(1), cost(1)))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, outcome{200, time.Minute - 1}, timed(h, cost(1)))
	})
}

func TestMaxWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(oneEvery(t, second), httplimit.Options{MaxWait: time.Hour, MaxWaiting: 2}).Handler(ok)
		for range 2 {
			assert.Equal(t, map[outcome]int{{200, 0}: 1, {200, second}: 1, {200, 2 * second}: 1, {429, 0}: 7}, together(h, 10))
			time.Sleep(time.Minute)
		}
	})
}

func TestRetryAfterIsTrueAfterAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(oneEvery(t, 10*second), httplimit.Options{MaxWait: 15 * second}).Handler(ok)
		record(h)
		time.Sleep(4 * second)
		go record(h)
		synctest.Wait()
		got := record(h)
		assert.Equal(t, 429, got.status)
		assert.Equal(t, "10", got.header.Get("Retry-After"))
	})
}

func TestHangingUpCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(oneEvery(t, 10*second), httplimit.Options{MaxWait: time.Hour, MaxWaiting: 1}).Handler(ok)
		record(h)
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(second, hangUp)
		w := httptest.NewRecorder()
		h.ServeHTTP(w, request().WithContext(ctx))
		assert.Equal(t, 503, w.Code)
		assert.Equal(t, outcome{200, 9 * second}, timed(h))
	})
}

func TestHoldingUnderSeveralLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(oneEvery(t, 3*second), httplimit.Options{
			MaxWait: time.Minute,
			Also:    []httplimit.Limit{{Limiter: oneEvery(t, 2*second), Key: httplimit.Global}},
		}).Handler(ok)
		// The shared limit has room at 2 s, and keeps it for ann, since it could not regain it by 3 s.
		assert.Equal(t, []outcome{{200, 0}, {200, 3 * second}, {200, 5 * second}}, inTurn(h, ann, ann, bob))
		assert.Equal(t, outcome{200, 2 * second}, timed(h, ann), "each was charged once")
	})
}

func TestARefundLetsAHeldRequestIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(second) })
		h := httplimit.New(perMinute(t, 1), httplimit.Options{MaxWait: time.Hour, Count: failedLogin}).Handler(slow)
		assert.Equal(t, []outcome{{200, second}, {200, 2 * second}, {200, 3 * second}}, inTurn(h, ann, ann, ann))
	})
}

func TestAHeldPostKeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		m := httplimit.New(oneEvery(t, second), httplimit.Options{MaxWait: time.Hour})
		checksACopy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.True(t, m.Check(r.WithContext(t.Context())).Allowed)
			echo(w, r)
		})
		for _, h := range []http.Handler{m.Handler(echo), m.Handler(echo), checksACopy} {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("payload")))
			assert.Equal(t, "payload", w.Body.String())
		}
	})
}

func TestAnAbandonedPostLeaves(t *testing.T) {
	left := make(chan error, 1)
	s := limited(t, 1, httplimit.Options{MaxWait: time.Hour, OnRefused: func(_ *http.Request, d httplimit.Decision) { left <- d.Err }})
	s.send()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi")
	require.NoError(t, err)
	conn.Close()
	select {
	case err := <-left:
		assert.ErrorIs(t, err, context.Canceled)
	case <-time.After(30 * second):
		t.Error("it is still held")
	}
}

func TestOneClientCannotFillTheQueueOnTheStrengthOfItsBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := limiterOf(t, algorithms.NewTokenBucket(1, second, 100), ratelimiter.Options{})
		h := httplimit.New(limiter, httplimit.Options{MaxWait: 2 * second, MaxWaiting: 10}).Handler(ok)
		outcomes := inTurn(h, append(slices.Repeat([]edit{ann}, 120), slices.Repeat([]edit{bob}, 101)...)...)
		assert.Equal(t, outcome{200, second}, outcomes[220])
	})
}

func TestALargeRequestIsServedAmongSmallOnesUnderSeveralLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := limiterOf(t, algorithms.NewTokenBucket(60_000, time.Minute, 0), ratelimiter.Options{})
		h := httplimit.New(tokens, httplimit.Options{MaxWait: time.Minute, Cost: costHeader, Also: []httplimit.Limit{{Limiter: perMinute(t, 1000)}}}).Handler(ok)
		record(h, cost(60_000))
		var wg sync.WaitGroup
		wg.Go(func() { assert.Equal(t, outcome{200, 20 * second}, timed(h, cost(20_000))) })
		for range 100 {
			time.Sleep(second)
			wg.Go(func() { assert.Equal(t, outcome{200, 20 * second}, timed(h, cost(1000))) })
		}
		wg.Wait()
	})
}

func TestOnDecisionHearsEachHeldOrRefusedRequestOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		heard := map[bool]int{}
		limiter := limiterOf(t, algorithms.NewTokenBucket(1, second, 1), ratelimiter.Options{OnDecision: func(_ string, r ratelimiter.Result, err error) {
			assert.NoError(t, err)
			mu.Lock()
			defer mu.Unlock()
			heard[r.Allowed]++
		}})
		together(httplimit.New(limiter, httplimit.Options{MaxWait: 2 * second}).Handler(ok), 100)
		assert.Equal(t, map[bool]int{true: 3, false: 97}, heard)
	})
}
