package throttle_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// A network stands in for sockets, under which virtual time cannot pass. It
// gives its replies in turn, and then 200s.
type network struct {
	*timeline
	replies    chan *http.Response
	idleClosed bool
}

func newNetwork(replies ...*http.Response) *network {
	n := &network{timeline: newTimeline(), replies: make(chan *http.Response, len(replies))}
	for _, reply := range replies {
		n.replies <- reply
	}
	close(n.replies)
	return n
}

func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	resp := <-n.replies
	if resp == nil {
		resp = &http.Response{StatusCode: http.StatusOK}
	}
	resp.Body = http.NoBody
	return resp, n.mark(r.Context())
}

func (n *network) CloseIdleConnections() { n.idleClosed = true }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func limiter(limit int, per time.Duration) *ratelimiter.BucketLimiter {
	return ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(limit, per, limit), 0, ratelimiter.NewInMemoryStorage())
}

// send returns the status of a GET.
func send(t *testing.T, through http.RoundTripper, url string) int {
	t.Helper()
	resp, err := (&http.Client{Transport: through}).Get(url)
	if !assert.NoError(t, err) {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestKeys(t *testing.T) {
	byPath := func(r *http.Request) string { return r.URL.Path }
	for _, c := range []struct {
		key           func(*http.Request) string
		first, second string
		wait          float64
	}{
		{nil, "http://a.test/1", "http://A.TEST/2", 60},
		{nil, "http://a.test", "http://user@a.test.:80", 60},
		{nil, "http://a.test:080", "https://a.test:443", 60},
		{nil, "http://[::a]", "http://[::A]:80", 60},
		{nil, "http://[::1]:81", "http://[::1:81]", 0},
		{nil, "http://a.test", "http://a.test:443", 0},
		{nil, "http://a.test", "http://b.test", 0},
		{throttle.Global, "http://a.test", "http://b.test", 60},
		{byPath, "http://a.test/1", "http://b.test/1", 60},
		{byPath, "http://a.test/1", "http://a.test/2", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := newNetwork()
			transport := &throttle.Transport{Limiter: limiter(1, time.Minute), Base: network, Key: c.key}
			send(t, transport, c.first)
			send(t, transport, c.second)
			assert.Equal(t, seconds(0, c.wait), network.times, "%s, then %s", c.first, c.second)
		})
	}
}

func costInQuery(r *http.Request) int {
	cost, _ := strconv.Atoi(r.URL.RawQuery)
	return cost
}

func TestCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork()
		transport := &throttle.Transport{Limiter: limiter(10, 10*time.Second), Base: network, Cost: costInQuery}
		for _, cost := range []string{"10", "0", "4", "1"} {
			send(t, transport, "http://a.test?"+cost)
		}
		assert.Equal(t, seconds(0, 0, 4, 5), network.times)
	})
}

func TestRetryAfter(t *testing.T) {
	const inVirtualMinute = "Sat, 01 Jan 2000 00:01:00 GMT"
	for name, c := range map[string]struct {
		status           int
		retryAfter, date string
		maxBlock         time.Duration
		pause            float64
	}{
		"seconds":         {status: 429, retryAfter: "30", pause: 30},
		"fraction":        {status: 429, retryAfter: "2.5", pause: 2.5},
		"zero":            {status: 429, retryAfter: "0", pause: 1},
		"absent":          {status: 429, pause: 1},
		"negative":        {status: 429, retryAfter: "-5", pause: 1},
		"unreadable":      {status: 429, retryAfter: "NaN", pause: 1},
		"date":            {status: 429, retryAfter: inVirtualMinute, pause: 60},
		"past date":       {status: 429, retryAfter: "Fri, 31 Dec 1999 23:00:00 GMT", pause: 1},
		"skewed clock":    {status: 429, retryAfter: inVirtualMinute, date: "Fri, 31 Dec 1999 23:59:00 GMT", pause: 120},
		"far date":        {status: 429, retryAfter: "Fri, 31 Dec 9999 23:59:59 GMT", pause: 3600},
		"overflow":        {status: 429, retryAfter: strings.Repeat("9", 400), pause: 3600},
		"own cap":         {status: 429, retryAfter: "30", maxBlock: 5 * time.Second, pause: 5},
		"503 with a time": {status: 503, retryAfter: "7", pause: 7},
		"503 without":     {status: 503},
		"other status":    {status: 202, retryAfter: "7"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := newNetwork(&http.Response{StatusCode: c.status, Header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}})
				transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network, MaxBlock: c.maxBlock}
				assert.Equal(t, c.status, send(t, transport, "http://a.test"))
				send(t, transport, "http://other.test")
				send(t, transport, "http://a.test")
				assert.Equal(t, seconds(0, 0, c.pause), network.times)
			})
		})
	}
}

func tooMany(retryAfter string) *http.Response {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {retryAfter}}}
}

func TestBlockHoldsThoseAlreadyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork(nil, tooMany("30")) //nolint:bodyclose // send closes it
		transport := &throttle.Transport{Limiter: limiter(1, time.Second), Base: network}
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { send(t, transport, "http://a.test") })
		}
		wg.Wait()
		assert.Equal(t, seconds(0, 1, 31, 32, 33), network.times)
	})
}

func TestBlockOutlivesItsCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	transport := &throttle.Transport{Limiter: limiter(5, time.Second), Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
		cancel()
		return tooMany("600"), nil
	})}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test", nil)
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: transport}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	state, err := transport.Limiter.GetOrAdd(throttle.ByHost(req)).Peek(t.Context())
	require.NoError(t, err)
	assert.True(t, state.Blocked)
}

type body struct {
	io.Reader
	closes int
}

func (b *body) Close() error {
	b.closes++
	return nil
}

func TestEveryErrorClosesTheBodyAndSendsNothing(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, spoil := range map[string]func(*throttle.Transport, *http.Request){
		"Transport.Limiter":       func(tr *throttle.Transport, _ *http.Request) { tr.Limiter = nil },
		"Transport.MaxBlock":      func(tr *throttle.Transport, _ *http.Request) { tr.MaxBlock = -1 },
		"Also[0] must not be nil": func(tr *throttle.Transport, _ *http.Request) { tr.Also = []throttle.Limit{{}} },
		"already in use":          func(tr *throttle.Transport, _ *http.Request) { tr.Also = []throttle.Limit{{Limiter: tr.Limiter}} },
		"closed":                  func(tr *throttle.Transport, _ *http.Request) { _ = tr.Limiter.Close() },
		"Request.URL":             func(_ *throttle.Transport, r *http.Request) { r.URL = nil },
		"exceeds capacity":        func(_ *throttle.Transport, r *http.Request) { r.URL.RawQuery = "200" },
		"must not be negative":    func(_ *throttle.Transport, r *http.Request) { r.URL.RawQuery = "-1" },
		"context canceled":        func(_ *throttle.Transport, r *http.Request) { *r = *r.WithContext(cancelled) },
	} {
		network, sent := newNetwork(), &body{Reader: strings.NewReader("x")}
		transport := &throttle.Transport{Limiter: limiter(20, time.Second), Base: network, Cost: costInQuery}
		req, err := http.NewRequest(http.MethodPost, "http://a.test?1", sent)
		require.NoError(t, err)
		spoil(transport, req)
		resp, err := transport.RoundTrip(req) //nolint:bodyclose // there is none
		assert.Nil(t, resp, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, 1, sent.closes, want)
		assert.Empty(t, network.times, want)
	}
}

func TestBasesErrorIsPassedOn(t *testing.T) {
	failure := errors.New("no route")
	client := http.Client{Transport: &throttle.Transport{
		Limiter: limiter(1, time.Second),
		Base:    roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, failure }),
	}}
	_, err := client.Get("http://a.test") //nolint:bodyclose // there is none
	assert.ErrorIs(t, err, failure)
}

func TestHopelessTimeoutFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork()
		transport := &throttle.Transport{Limiter: limiter(1, 10*time.Second), Base: network}
		send(t, transport, "http://a.test")
		_, err := (&http.Client{Transport: transport, Timeout: time.Second}).Get("http://a.test") //nolint:bodyclose // there is none
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, os.IsTimeout(err))
		assert.Zero(t, time.Since(network.start))
		send(t, transport, "http://a.test")
		assert.Equal(t, seconds(0, 10), network.times)
	})
}

func TestEachHostCanHaveItsOwnQuota(t *testing.T) {
	quotas := map[string]algorithms.Quota{"slow.test": {Limit: 1, Per: 10 * time.Second}}
	quota := func(r *http.Request) algorithms.Quota { return quotas[throttle.ByHost(r)] }
	for _, inAlso := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			network := newNetwork()
			transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network, Quota: quota}
			if inAlso {
				transport.Quota, transport.Also = nil, []throttle.Limit{{Limiter: limiter(100, time.Second), Quota: quota}}
			}
			for _, host := range []string{"slow", "other", "other", "slow"} {
				send(t, transport, "http://"+host+".test")
			}
			assert.Equal(t, seconds(0, 0, 0, 10), network.times)
		})
	}
}

func TestACrawlDelayThatGrowsIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, delay := newNetwork(), time.Duration(0)
		transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network, Quota: func(*http.Request) algorithms.Quota {
			return algorithms.Quota{Limit: max(int(24*time.Hour/delay), 1), Per: 24 * time.Hour, Burst: 1}
		}}
		for i := range 12 {
			delay += time.Second
			send(t, transport, "http://a.test")
			if i > 0 {
				assert.GreaterOrEqual(t, network.times[i]-network.times[i-1], delay-time.Second)
			}
		}
	})
}
