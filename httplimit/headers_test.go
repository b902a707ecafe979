package httplimit_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

func limitHeaders(r reply) http.Header {
	h := http.Header{}
	for name, values := range r.header {
		if strings.Contains(name, "Rate") || name == "Retry-After" {
			h[name] = values
		}
	}
	return h
}

func standard(limit, remaining, reset int) http.Header {
	return headers("RateLimit-Limit", strconv.Itoa(limit), "RateLimit-Remaining", strconv.Itoa(remaining), "RateLimit-Reset", strconv.Itoa(reset))
}

func headers(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Set(pairs[i], pairs[i+1])
	}
	return h
}

func TestDefaultHeadersReachTheClient(t *testing.T) {
	s := limited(t, 1, httplimit.Options{})
	assert.Equal(t, standard(1, 0, 60), limitHeaders(s.send()))
	refusal := limitHeaders(s.send())
	assert.Len(t, refusal, 4)
	assert.Equal(t, refusal["Ratelimit-Reset"], refusal["Retry-After"])
}

func TestHeaderFamilies(t *testing.T) {
	for family, want := range map[httplimit.Headers]http.Header{
		httplimit.Standard: standard(30, 29, 60),
		httplimit.GitHub:   headers("X-RateLimit-Limit", "30", "X-RateLimit-Remaining", "29", "X-RateLimit-Used", "1", "X-RateLimit-Reset", "946684860"),
		httplimit.IETF:     headers("RateLimit-Policy", `"a\"??";q=30;w=60`, "RateLimit", `"a\"??";r=29;t=60`),
		httplimit.Tollbooth: headers("X-Rate-Limit-Limit", "0.50", "X-Rate-Limit-Duration", "1",
			"X-Rate-Limit-Request-Forwarded-For", "1.1.1.1?", "X-Rate-Limit-Request-Remote-Addr", "192.0.2.1:1234"),
		httplimit.Standard | httplimit.IETF: headers("RateLimit-Limit", "30", "RateLimit-Remaining", "29", "RateLimit-Reset", "60",
			"RateLimit-Policy", `"a\"??";q=30;w=60`, "RateLimit", `"a\"??";r=29;t=60`),
		httplimit.NoHeaders: {},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := httplimit.New(perMinute(t, 30), httplimit.Options{Headers: family, Name: "a\"\r\n", Cost: costHeader}).Handler(ok)
			assert.Equal(t, want, limitHeaders(record(h, cost(1), forwardedFor("1.1.1.1\xff"))))
			assert.Equal(t, "60", record(h, cost(30)).header.Get("Retry-After"))
		})
	}
}

func TestRetryAfterRoundsUp(t *testing.T) {
	for wait, want := range map[time.Duration]int{200 * time.Millisecond: 1, 1900 * time.Millisecond: 2, 2 * time.Second: 2, 24 * time.Hour: 86400} {
		synctest.Test(t, func(t *testing.T) {
			h := httplimit.New(window(t, 1, wait), httplimit.Options{}).Handler(ok)
			record(h)
			assert.Equal(t, strconv.Itoa(want), record(h).header.Get("Retry-After"))
			time.Sleep(time.Duration(want) * time.Second)
			assert.Equal(t, 200, record(h).status)
		})
	}
}

func TestResetTimeIsNeverEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(window(t, 1, 600*time.Millisecond), httplimit.Options{Headers: httplimit.GitHub}).Handler(ok)
		reset, err := strconv.ParseInt(record(h).header.Get("X-RateLimit-Reset"), 10, 64)
		require.NoError(t, err)
		assert.Equal(t, time.Now().Unix()+1, reset)
		time.Sleep(time.Until(time.Unix(reset, 0)))
		assert.Equal(t, 200, record(h).status)
	})
}

func TestRatesOfZeroAndInfinity(t *testing.T) {
	h := httplimit.New(limiterOf(t, rate.NewLimiter(0, 1), ratelimiter.Options{}), httplimit.Options{}).Handler(ok)
	for _, status := range []int{200, 429} {
		got := record(h)
		assert.Equal(t, status, got.status)
		assert.Equal(t, headers("RateLimit-Limit", "1", "RateLimit-Remaining", "0"), limitHeaders(got))
	}
	h = httplimit.New(limiterOf(t, rate.NewLimiter(rate.Inf, 0), ratelimiter.Options{}), httplimit.Options{}).Handler(ok)
	assert.Empty(t, limitHeaders(record(h)))
}

func TestNestedMiddlewareSendsTheStrictestOnce(t *testing.T) {
	nest := func(outer, inner *ratelimiter.BucketLimiter) site {
		return serve(t, httplimit.New(outer, httplimit.Options{}).Handler(httplimit.New(inner, httplimit.Options{}).Handler(ok)))
	}
	assert.Equal(t, standard(3, 2, 60), limitHeaders(nest(window(t, 10, time.Hour), perMinute(t, 3)).send()))
	assert.Equal(t, standard(3, 2, 60), limitHeaders(nest(perMinute(t, 3), window(t, 10, time.Hour)).send()))

	noRefill := func() *ratelimiter.BucketLimiter { return limiterOf(t, rate.NewLimiter(0, 1), ratelimiter.Options{}) }
	want := headers("RateLimit-Limit", "1", "RateLimit-Remaining", "0")
	assert.Equal(t, want, limitHeaders(nest(noRefill(), perMinute(t, 3)).send()), "no Reset of the other limit's")
	s := nest(perMinute(t, 3), noRefill())
	assert.Equal(t, want, limitHeaders(s.send()))
	assert.Equal(t, want, limitHeaders(s.send()))
}
