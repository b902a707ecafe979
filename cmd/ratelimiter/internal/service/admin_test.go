package service_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

func call(t *testing.T, s *servicetest.Service, verb, fields string) servicetest.Reply {
	t.Helper()
	return ask(t, "POST", s.Admin+"/v1/"+verb, "{"+fields+"}", "Content-Type: application/json; charset=utf-8")
}

type verdict struct {
	Allowed, Blocked, ShadowDenied bool
	Remaining                      int
	RetryAfterMs                   int64
	Receipt                        string
}

func succeed(t *testing.T, s *servicetest.Service, verb, fields string) (v verdict) {
	t.Helper()
	reply := call(t, s, verb, fields)
	require.Equal(t, http.StatusOK, reply.Status, reply.Body)
	require.NoError(t, json.Unmarshal([]byte(reply.Body), &v))
	return v
}

func TestVerbsActOnTheAllowanceOfRequests(t *testing.T) {
	s := start(t, routes(`"name": "a", "route": "/a", "limit": 10`))
	const who = `"rule": "a", "key": "alice"`

	taken := succeed(t, s, "take", who+`, "cost": 10`)
	assert.True(t, taken.Allowed)
	expect(t, s.URL, "429 GET /a"+alice)
	refused := succeed(t, s, "take", who)
	assert.Equal(t, verdict{RetryAfterMs: refused.RetryAfterMs}, refused)
	assert.InDelta(t, 3_600_000, refused.RetryAfterMs, 60_000)

	assert.Equal(t, http.StatusBadRequest, call(t, s, "settle", `"rule": "a", "key": "bob", "cost": 20, "receipt": "`+taken.Receipt+`"`).Status)
	asTheFirstReleaseWroteIt := strings.Join(strings.Split(taken.Receipt, ".")[:4], ".")
	for _, receipt := range []string{asTheFirstReleaseWroteIt, taken.Receipt} {
		succeed(t, s, "settle", who+`, "cost": 6, "receipt": "`+receipt+`"`)
		assert.Equal(t, verdict{Allowed: true, Remaining: 4}, succeed(t, s, "peek", who))
	}
	succeed(t, s, "block", who+`, "duration": "1d"`)
	assert.True(t, succeed(t, s, "peek", who).Blocked)
	expect(t, s.URL, "429 GET /a"+alice, "200 GET /a"+bob)
	succeed(t, s, "reset", who)
	assert.Equal(t, 9, succeed(t, s, "take", who).Remaining)
}

func TestVerbsFindEveryKindOfKey(t *testing.T) {
	s := start(t, routes(
		`"name": "caller", "route": "/caller", "limit": 5`,
		`"name": "ip", "route": "/ip", "key": "ip", "limit": 5`,
		`"name": "header", "route": "/header", "key": "header:X-Key", "limit": 5`,
		`"name": "global", "route": "/global", "key": "global", "limit": 5`,
		`"name": "shadow", "route": "/shadow", "limit": 0, "shadow": true`,
	), "-mode", "caddy")
	for rule, who := range map[string]string{
		"caller": `, "address": "2001:db8::2"`, "ip": `, "key": "2001:db8::2"`, "header": `, "address": "2001:db8::/64"`, "global": "",
	} {
		request := " GET /; X-Forwarded-For: 2001:db8::1; X-Forwarded-Method: GET; X-Forwarded-Uri: /" + rule
		expect(t, s.URL, "200"+request)
		succeed(t, s, "block", `"duration": "1h", "rule": "`+rule+`"`+who)
		expect(t, s.URL, "429"+request)
	}
	assert.Equal(t, verdict{Allowed: true, ShadowDenied: true, RetryAfterMs: 9223372036855}, succeed(t, s, "take", `"rule": "shadow", "key": "k"`))
}

func TestBadCalls(t *testing.T) {
	s := start(t, oneRule)
	const who = `"rule": "a", "key": "k"`
	for _, c := range []struct {
		verb, fields string
		status       int
		message      string
	}{
		{"take", `"rule": "b", "key": "k"`, 404, "no such rule"},
		{"take", `"rule": "a"`, 400, "needs a key"},
		{"take", `"key": "k"`, 400, "such as"},
		{"take", `"rule": "a", "address": "k"`, 400, "either a key, or an address"},
		{"take", who + `}{`, 400, "one object"},
		{"take", who + `, "costs": 1`, 400, "unknown field"},
		{"take", who + `, "cost": 2`, 400, "exceeds capacity"},
		{"take", who + `, "cost": -1`, 400, "negative"},
		{"take", who + strings.Repeat(" ", 65<<10), 413, "too large"},
		{"settle", who + `, "cost": 0, "receipt": "x"`, 400, "receipt must be"},
		{"settle", who + `, "receipt": "1.1.1.false"`, 400, "cost is missing"},
		{"block", who + `, "duration": "60"`, 400, "no unit"},
		{"block", who, 400, "duration"},
	} {
		reply := call(t, s, c.verb, c.fields)
		assert.Equal(t, c.status, reply.Status, reply.Body)
		assert.Contains(t, reply.Body, c.message)
	}
	assert.True(t, succeed(t, s, "peek", who).Allowed, "none of them was charged")
}

func TestWebPagesAreKeptOut(t *testing.T) {
	expect(t, start(t, oneRule).Admin,
		"200 GET /healthz", "200 GET /v1/top; Host: localhost:1", "200 GET /v1/top; Sec-Fetch-Site: none",
		"403 GET /v1/top; Host: rebound.example", "403 GET /v1/top; Sec-Fetch-Site: cross-site",
		"403 POST /v1/reset; Origin: http://localhost; Content-Type: application/json", "403 OPTIONS /v1/reset; Origin: null",
		"403 GET /v1/top; Origin: null", "415 POST /v1/reset; Content-Type: text/plain", "405 GET /v1/reset")
}

func TestToken(t *testing.T) {
	s := servicetest.New(t, oneRule)
	serve(t, s, map[string]string{"RATELIMITER_ADMIN_TOKEN": "s3cret\n"}, s.Flags("-storage=memory"))
	expect(t, s.Admin,
		"200 GET /healthz; Host: pod.example", "200 GET /metrics; Host: pod.example", "200 GET /v1/top; Host: pod.example; Authorization: Bearer s3cret",
		"401 GET /v1/top", "401 POST /v1/reset; Authorization: Bearer s3cre", "401 GET /v1/top; Authorization: Basic s3cret")
}
