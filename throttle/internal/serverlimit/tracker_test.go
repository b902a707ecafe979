package serverlimit

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
)

const maxBlock = time.Minute

func response(status int, lines string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}}
	for line := range strings.SplitSeq(lines, "\n") {
		name, value, _ := strings.Cut(line, ":")
		resp.Header.Add(name, value)
	}
	return resp
}

// force sends a request whatever the host has said.
func force(tr *Tracker, host, path string) Request {
	t := tr.Begin(&http.Request{URL: &url.URL{Path: path}}, "", host, 1, maxBlock, new(ratelimiter.Bucket))
	t.host.send(&t, time.Now())
	return t
}

func FuzzNoHeadersHoldLongerThanTheCap(f *testing.F) {
	seeds := []string{
		"X-RateLimit-Limit: 10, 10;w=1\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1893456000\nDate: Sat, 01 Jan 2000 00:00:00 GMT",
		"x-ratelimit-limit-tokens: 9\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s",
		"anthropic-ratelimit-tokens-limit: 5000\nanthropic-ratelimit-tokens-remaining: 1000\nanthropic-ratelimit-tokens-reset: 9999-01-01T00:00:00Z",
		"RateLimit: \"a\\\"\";r=0;t=30, b;a=1;w=0;c=2\nRateLimit-Policy: b;q=1;w=9;qu=\"concurrent-requests\"",
		"RateLimit: limit=1, remaining=0, reset=5\nRetry-After: 2.0",
		"X-Shopify-Shop-Api-Call-Limit: 40/40\nX-RateLimit-Bucket: b\nRetry-After-Ms: 20",
		"X-Rate-Limit-Limit: 0.01\nX-Rate-Limit-Duration: 1",
	}
	for i, seed := range seeds {
		f.Add(seed, seeds[(i+1)%len(seeds)], i%2 == 0)
		f.Add(seed, seed, i%2 == 1)
	}
	f.Fuzz(func(t *testing.T, first, second string, refused bool) {
		status := http.StatusOK
		if refused {
			status = http.StatusTooManyRequests
		}
		var tr Tracker
		a, b := force(&tr, "a", "/"), force(&tr, "a", "/")
		next := tr.Begin(a.http, "", "a", 1, maxBlock, a.pauseBucket)
		a.End(response(status, first), false)         //nolint:bodyclose // it has no body
		b.End(response(http.StatusOK, second), false) //nolint:bodyclose // it has no body
		h := next.host
		assert.LessOrEqual(t, time.Until(h.sharedUntil), maxBlock)
		assert.LessOrEqual(t, time.Until(h.readyAt(&next, load{}, h.lastSent)), maxBlock)
		assert.LessOrEqual(t, len(h.budgets), maxBudgets)
		for _, b := range h.budgets {
			assert.GreaterOrEqual(t, b.window.remaining, 0.0)
			assert.GreaterOrEqual(t, b.refill.level.perSecond, 0.0)
		}
	})
}

func TestRequestsAtAWindowsEdgeStayCountedWhenALowerNumberComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr Tracker
		answer := func(req Request, remaining string) {
			req.End(response(http.StatusOK, "X-RateLimit-Limit:4\nX-RateLimit-Reset:1\nX-RateLimit-Remaining:"+remaining), false) //nolint:bodyclose // it has no body
		}
		answer(force(&tr, "a", "/"), "0")
		time.Sleep(time.Second - time.Millisecond)
		early, alsoEarly := force(&tr, "a", "/"), force(&tr, "a", "/")
		time.Sleep(time.Millisecond)
		late, alsoLate := force(&tr, "a", "/"), force(&tr, "a", "/")

		// The server counts all four in its new window, and the late ones first.
		answer(late, "3")
		answer(early, "1")
		answer(alsoEarly, "0")
		answer(alsoLate, "2")
		assert.Zero(t, late.host.budgets[0].window.remaining)
	})
}

func TestWhatIsLearnedIsBounded(t *testing.T) {
	var tr Tracker
	visit := func(host, path, headers string) {
		trip := force(&tr, host, path)
		trip.End(response(http.StatusOK, headers), false) //nolint:bodyclose // it has no body
	}
	visit("silent", "/", "Server: plain")
	assert.Empty(t, tr.byKey)

	const headers = "X-RateLimit-Limit: 9\nX-RateLimit-Remaining: 5\nX-RateLimit-Reset: 60\nX-RateLimit-Resource: "
	for i := range 2 * maxIdle {
		n := strconv.Itoa(i)
		visit(n, "/", headers)
		visit("busy", "/"+n, headers+n)
	}
	assert.Len(t, tr.byKey, maxIdle)
	busy := tr.byKey[name{host: "busy"}]
	require.NotNil(t, busy)
	assert.Len(t, busy.budgets, maxBudgets)
	assert.LessOrEqual(t, len(busy.routes.partitions), maxRoutes+1)
}
