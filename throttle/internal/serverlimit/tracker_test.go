package serverlimit

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
func force(tr *Tracker, host, path string) *Request {
	req := &Request{HTTP: &http.Request{URL: &url.URL{Path: path}}, MaxBlock: maxBlock}
	tr.Begin(req, "", host, 1)
	req.withdrawLocked()
	req.stage, req.group, req.sent = sent, req.host.groupOf(req), tr.now()
	req.group.send(req, req.sent)
	return req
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
		next := &Request{HTTP: a.HTTP, MaxBlock: maxBlock}
		tr.Begin(next, "", "a", 1)
		a.End(response(status, first), false)         //nolint:bodyclose // it has no body
		b.End(response(http.StatusOK, second), false) //nolint:bodyclose // it has no body
		h, g := next.host, next.host.groupOf(next)
		assert.LessOrEqual(t, h.sharedUntil-tr.now(), maxBlock)
		assert.LessOrEqual(t, h.readyAt(next, g, load{})-tr.now(), maxBlock)
		assert.LessOrEqual(t, len(g.budgets), maxBudgets)
		for _, b := range g.budgets {
			assert.GreaterOrEqual(t, b.window.level, 0.0)
			assert.GreaterOrEqual(t, b.bucket.perSecond, 0.0)
			assert.GreaterOrEqual(t, b.price.perCost, 0.0)
		}
	})
}

func TestWhatIsLearnedIsBounded(t *testing.T) {
	var tr Tracker
	visit := func(host, path, headers string) {
		trip := force(&tr, host, path)
		trip.End(response(http.StatusOK, headers), false) //nolint:bodyclose // it has no body
	}
	visit("silent", "/", "Server: plain")
	visit("mute", "/", "Server: plain")
	assert.Len(t, tr.byKey, 1)

	const headers = "X-RateLimit-Limit: 9\nX-RateLimit-Remaining: 5\nX-RateLimit-Reset: 60\nX-RateLimit-Resource: "
	for i := range 2 * maxIdle {
		n := strconv.Itoa(i)
		visit(n, "/", headers)
		visit("wordy", "/", "RateLimit: a"+n+";r=5;t=60\nRateLimit: b"+n+";r=5;t=60")
		visit("busy", "/a"+n, headers+n)
	}
	assert.Len(t, tr.byKey, maxIdle+1)
	busy := tr.byKey[name{host: "busy"}]
	require.NotNil(t, busy)
	assert.LessOrEqual(t, max(len(busy.routes.groups), len(busy.routes.exact), len(busy.routes.sections)), maxRoutes)
	assert.Len(t, tr.byKey[name{host: "wordy"}].main.budgets, maxBudgets)
}
