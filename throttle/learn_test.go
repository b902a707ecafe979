package throttle_test

import (
	"context"
	"math"
	"net/http"
	"os"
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

func header(namesAndValues ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(namesAndValues); i += 2 {
		h.Add(namesAndValues[i], namesAndValues[i+1])
	}
	return h
}

func usedUp(reset string, more ...string) http.Header {
	return header(append(more, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset)...)
}

// answering gives a first response with these headers, and then plain 200s.
func answering(status int, h http.Header) *network {
	return newNetwork(&http.Response{StatusCode: status, Header: h})
}

// Virtual time starts at Unix time 946684800.
func TestHowLongAResponseHoldsItsHost(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		header http.Header
		hold   float64
	}{
		"seconds":              {200, usedUp("4"), 4},
		"decimals":             {200, usedUp("0.25"), 0.25},
		"duration":             {200, usedUp("1m30s"), 90},
		"Unix time":            {200, usedUp("946684807"), 7},
		"Unix decimals":        {200, usedUp("946684807.5"), 7.5},
		"Unix milliseconds":    {200, usedUp("946684807250"), 7.25},
		"HTTP date":            {200, usedUp("Sat, 01 Jan 2000 00:00:09 GMT"), 9},
		"RFC 3339":             {200, usedUp("2000-01-01T01:00:09+01:00"), 9},
		"skewed clock":         {200, usedUp("946688405", "Date", "Sat, 01 Jan 2000 01:00:00 GMT"), 5},
		"long, so probed":      {200, usedUp("86400"), 60},
		"long past":            {200, usedUp("946680000"), 0},
		"no reset":             {200, header("X-RateLimit-Remaining", "0"), 1},
		"some remain":          {200, header("X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "9"), 0},
		"less than one":        {200, header("X-RateLimit-Remaining", "0.6", "X-RateLimit-Reset", "9"), 9},
		"negative":             {200, header("X-RateLimit-Remaining", "-1", "X-RateLimit-Reset", "9"), 0},
		"NaN":                  {200, header("X-RateLimit-Remaining", "NaN", "X-RateLimit-Reset", "9"), 0},
		"Reset-After wins":     {200, usedUp("946684809", "X-RateLimit-Reset-After", "2.5"), 2.5},
		"daily cap":            {200, header("x-rate-limit-remaining", "9", "x-rate-limit-reset", "5", "x-app-limit-24hour-remaining", "0", "x-app-limit-24hour-reset", "100"), 100},
		"next request's worth": {200, header("x-ratelimit-limit-requests", "10", "x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "20s"), 2},
		"Docker Hub":           {200, header("ratelimit-limit", "100;w=90", "ratelimit-remaining", "0;w=90"), 90},
		"a unit of request":    {200, header("RateLimit", `"a";r=0;t=8`, "RateLimit-Policy", `"a";q=9;qu="request"`), 8},
		"list over two lines":  {200, header("RateLimit", `"a,b";r=5;t=99`, "RateLimit", `"c;r=9";pk=:YQ==:;r=0;t=8`), 8},
		"bytes":                {200, header("RateLimit", `"a";r=0;t=8`, "RateLimit-Policy", `"a";q=9;qu="content-bytes"`), 0},
		"lower-case names":     {200, http.Header{"x-ratelimit-remaining": {"0"}, "x-ratelimit-reset": {"6"}}, 6},
		"429 with a reset":     {429, usedUp("4"), 4},
		"429 with only that":   {429, header("X-RateLimit-Reset", "4"), 4},
		"Retry-After wins":     {429, usedUp("60", "Retry-After", "2"), 2},
		"Retry-After in ms":    {429, header("Retry-After", "2", "Retry-After-Ms", "1500"), 1.5},
		"Retry-After in Unix":  {429, header("Retry-After", "946684805"), 5},
		"Retry-After for ever": {429, header("Retry-After", "199999999"), 3600},
		"secondary limit":      {429, header("X-RateLimit-Remaining", "9", "X-RateLimit-Resource", "core"), 60},
		"403 with Retry-After": {403, header("Retry-After", "3"), 3},
		"403 with none left":   {403, usedUp("5"), 5},
		"403 with some left":   {403, header("X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "5"), 0},
		"plain 403":            {403, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network, client := answering(c.status, c.header), throttle.NewHTTPClient(math.Inf(1))
				client.Transport = network
				for _, url := range []string{"http://a.test", "http://other.test", "http://a.test"} {
					send(t, client.Client.Transport, url)
				}
				assert.Equal(t, seconds(0, 0, c.hold), network.times)
			})
		})
	}
}

func TestLimitHeadersCanBeIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork(&http.Response{StatusCode: http.StatusOK, Header: usedUp("60")}, tooMany("5")) //nolint:bodyclose // send closes it
		transport := &throttle.Transport{Limiter: limiter(9, time.Second), Base: network, IgnoreLimitHeaders: true}
		for range 3 {
			send(t, transport, "http://a.test")
		}
		assert.Equal(t, seconds(0, 0, 5), network.times)
	})
}

func TestALongHoldIsProbedUntilARefusalBacksIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork(
			&http.Response{StatusCode: http.StatusOK, Header: usedUp("900")},
			&http.Response{StatusCode: http.StatusTooManyRequests, Header: usedUp("840")},
			&http.Response{StatusCode: http.StatusOK, Header: usedUp("900")})
		transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network}
		for range 4 {
			send(t, transport, "http://a.test")
		}
		assert.Equal(t, seconds(0, 60, 900, 1800), network.times)
	})
}

func TestAHigherPriorityGoesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		own    int // in 10 seconds
		server meter
	}{
		"under our limit":    {1, fixedWindow(4, time.Minute, false)},
		"under the server's": {100, fixedWindow(1, 10*time.Second, false)},
	} {
		synctest.Test(t, func(t *testing.T) {
			order, server := make(chan string, 6), api(c.server, draft6)
			transport := &throttle.Transport{Limiter: limiter(c.own, 10*time.Second), Priority: func(r *http.Request) int { return len(r.URL.Path) }}
			transport.Base = serveInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				order <- r.URL.Path
				server.ServeHTTP(w, r)
			}))
			send(t, transport, "http://a.test/0")
			var wg sync.WaitGroup
			for _, path := range []string{"/1", "/2", "/3", "/4", "/urgent"} {
				wg.Go(func() { assert.Equal(t, http.StatusOK, send(t, transport, "http://a.test"+path), name) })
				synctest.Wait()
			}
			wg.Wait()
			assert.Equal(t, []string{"/0", "/urgent", "/1", "/2", "/3", "/4"}, []string{<-order, <-order, <-order, <-order, <-order, <-order}, name)
		})
	}
}

func TestHeldRequestsKeepToTheUsersRateAndHoldNoOtherHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, client := answering(200, usedUp("30")), throttle.NewHTTPClient(1)
		client.Transport = network
		var wg sync.WaitGroup
		for _, host := range []string{"a", "a", "a", "a", "b", "b"} {
			wg.Go(func() { send(t, client.Client.Transport, "http://"+host+".test") })
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, seconds(0, 1, 2, 30, 31, 32), network.times)
	})
}

func TestAPauseReachesAllWhoShareTheLimiterButNoOtherHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, shared := answering(200, usedUp("30")), limiter(1, time.Second)
		send(t, &throttle.Transport{Limiter: shared, Base: network, Key: throttle.Global}, "http://a.test")
		second := &throttle.Transport{Limiter: shared, Base: network, Key: throttle.Global}
		var wg sync.WaitGroup
		for _, host := range []string{"a", "b", "b"} {
			wg.Go(func() { send(t, second, "http://"+host+".test") })
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, seconds(0, 1, 2, 30), network.times)
	})
}

func TestEachResourceHasItsOwnBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core := func() *http.Response {
			return &http.Response{StatusCode: http.StatusOK, Header: header("X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "99", "X-RateLimit-Reset", "900")}
		}
		network := newNetwork(core(), &http.Response{StatusCode: http.StatusOK, Header: usedUp("60", "X-RateLimit-Resource", "search")}, core()) //nolint:bodyclose // send closes them
		transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network}
		for _, path := range []string{"/repos/a", "/search/code", "/repos/b", "/search/issues"} {
			send(t, transport, "http://a.test"+path)
		}
		assert.Equal(t, seconds(0, 0, 0, 60), network.times)
	})
}

func TestAHoldEndsWithItsContextAndCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := answering(200, usedUp("30"))
		transport := &throttle.Transport{Limiter: limiter(2, time.Hour), Base: network}
		send(t, transport, "http://a.test")

		_, err := (&http.Client{Transport: transport, Timeout: 10 * time.Second}).Get("http://a.test") //nolint:bodyclose // there is none
		assert.True(t, os.IsTimeout(err))
		assert.Zero(t, time.Since(network.start))

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test", nil)
		require.NoError(t, err)
		_, err = transport.RoundTrip(req) //nolint:bodyclose // there is none
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, time.Second, time.Since(network.start))

		send(t, transport, "http://a.test")
		assert.Equal(t, seconds(0, 30), network.times)
	})
}

func TestSeveralLimitsAndASettledCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork()
		parallel := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(1, time.Hour), 0, ratelimiter.NewInMemoryStorage())
		inner := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network, Also: []throttle.Limit{
			{Name: "tokens", Limiter: limiter(10, 10*time.Second), Cost: costInQuery}, {Limiter: parallel},
		}}
		client := http.Client{Transport: &throttle.Transport{Limiter: limiter(100, time.Second), Name: "outer", Base: inner}, Timeout: time.Minute}
		for _, actual := range []int{0, 15, 10} {
			resp, err := client.Get("http://a.test?10")
			require.NoError(t, err)
			assert.NoError(t, resp.Body.Close())
			assert.NoError(t, throttle.SetCost(resp, "tokens", actual))
			assert.ErrorIs(t, throttle.SetCost(resp, "outer", -1), ratelimiter.ErrInvalidCost)
			assert.ErrorContains(t, throttle.SetCost(resp, "cents", 1), `"cents"`)
		}
		assert.Equal(t, seconds(0, 0, 15), network.times)
	})
}

func TestResetEndsAPause(t *testing.T) {
	for name, reply := range map[string]http.Response{
		"refusal": {StatusCode: http.StatusTooManyRequests, Header: usedUp("600", "Retry-After", "600")},
		"used up": {StatusCode: http.StatusOK, Header: usedUp("600")},
	} {
		for _, waiting := range []int{0, 3} {
			synctest.Test(t, func(t *testing.T) {
				network := newNetwork(&reply)
				transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network}
				send(t, transport, "http://a.test")
				var wg sync.WaitGroup
				for range waiting {
					wg.Go(func() { send(t, transport, "http://a.test") })
				}
				time.Sleep(5 * time.Second)
				require.NoError(t, transport.Limiter.GetOrAdd("a.test").Reset(t.Context()))
				resp, err := (&http.Client{Transport: transport, Timeout: time.Second}).Get("http://a.test")
				require.NoError(t, err, name)
				assert.NoError(t, resp.Body.Close())
				wg.Wait()
				assert.Equal(t, 5*time.Second, time.Since(network.start), name)
			})
		}
	}
}

func TestClosingTheLimiterEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := answering(http.StatusTooManyRequests, header("Retry-After", "600"))
		transport := &throttle.Transport{Limiter: limiter(100, time.Second), Base: network}
		send(t, transport, "http://a.test")
		time.AfterFunc(time.Second, func() { assert.NoError(t, transport.Limiter.Close()) })
		_, err := (&http.Client{Transport: transport}).Get("http://a.test") //nolint:bodyclose // there is none
		assert.ErrorIs(t, err, ratelimiter.ErrClosed)
		assert.Equal(t, time.Second, time.Since(network.start))
	})
}
