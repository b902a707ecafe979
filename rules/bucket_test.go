package rules_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/rules"
)

func TestResettingABucketUnlocksTheRequestsOfItsKey(t *testing.T) {
	for _, c := range []struct{ ruleKey, request, key string }{
		{`null`, "GET /; peer=192.0.2.9:1", "192.0.2.9"},
		{`null`, "GET /; peer=[2001:db8::1]:1", "2001:db8::2"},
		{`"ip"`, "GET /; peer=[2001:db8::1]:1", "2001:db8::2"},
		{`"global"`, "GET /", ""},
		{`"bearer"`, "GET /; Authorization=bearer t", "t"},
		{`"basic-auth"`, "GET /; Authorization=Basic YWw6cHc=", "AL"},
		{`["ip", "query:user"]`, "GET /?user=al; peer=192.0.2.9:1", "192.0.2.9, al"},
	} {
		limiter, h := start(t, routes(`"name": "a", "route": "/", "limit": 1, "interval": "1h", "block": "1h", "key": `+c.ruleKey), rules.Options{})
		send(h, c.request)
		require.Equal(t, http.StatusTooManyRequests, send(h, c.request).Code)
		bucket, err := limiter.Bucket("a", c.key, "")
		require.NoError(t, err)
		require.NoError(t, bucket.Reset(t.Context()))
		assert.Equal(t, http.StatusOK, send(h, c.request).Code, c)
	}
}

func TestABucketShowsUsageUnderEachPlan(t *testing.T) {
	file := routes(`"name": "a", "route": "/", "key": "header:X-Key", "algorithm": "SlidingWindowLog", "limit": 3, "interval": "1h", "plans": {"pro": {"limit": 10}}`)
	limiter, h := start(t, file, rules.Options{Plan: func(*http.Request) string { return "" }})
	send(h, "GET /; X-Key=k")
	for plan, remaining := range map[string]int{"": 2, "unknown": 2, "pro": 9} {
		bucket, err := limiter.Bucket("a", "k", plan)
		require.NoError(t, err)
		usage, err := bucket.Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, remaining, usage.Remaining, plan)
	}

	_, err := limiter.Bucket("b", "k", "")
	assert.ErrorContains(t, err, "no such rule")
	_, err = limiter.Bucket("a", "", "")
	assert.ErrorContains(t, err, "needs a key")
}
