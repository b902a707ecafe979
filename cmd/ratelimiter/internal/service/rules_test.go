package service_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

// unauthorizedAt401 is a backend that answers /401 with that status.
func unauthorizedAt401(t *testing.T) string {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/401" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(backend.Close)
	return backend.URL
}

func TestAClientCannotChooseItsPlan(t *testing.T) {
	file := with(`"planFrom": "header:X-Plan"`, routes(`"route": "/*", "limit": 0, "plans": {"paid": {"limit": 9}}`))
	trusting := with(`"trustedProxies": ["127.0.0.1"]`, file)
	const paid = " GET /; X-Plan: paid; X-Forwarded-For: 192.0.2.1; X-Forwarded-Uri: /; X-Forwarded-Method: GET" + alice
	expect(t, start(t, file).URL, "200"+paid, "429 GET /"+alice)
	for _, flags := range [][]string{{"-mode", "caddy"}, {"-upstream", unauthorizedAt401(t)}} {
		s := start(t, file, flags...)
		expect(t, s.URL, "429"+paid)
		assert.Contains(t, s.Log(), "a plan was ignored")
		expect(t, start(t, trusting, flags...).URL, "200"+paid)
	}
}

func TestKeysOfAQuestion(t *testing.T) {
	s := start(t, routes(
		`"name": "query", "route": "/q", "key": "query:k", "limit": 1`, `"name": "cookie", "route": "/c", "key": "cookie:k", "limit": 1`,
		`"name": "header", "route": "/h", "key": "header:K", "limit": 1`, `"name": "pair", "route": "/p/{id}", "key": ["path:id", "bearer"], "limit": 1`))
	expect(t, s.URL,
		"200 GET /q?k=a"+alice, "429 GET /; X-Original-Path: /q?k=%61"+bob,
		"200 GET /c; Cookie: k=a"+alice, "429 GET /c; Cookie: k=b; Cookie: k=a"+bob,
		"200 GET /h; K: a"+alice, "429 GET /h; K: b; K: a"+bob,
		"200 GET /p/a; Authorization: Bearer t"+alice, "429 GET /p/A; Authorization: bearer t"+bob)
	for rule, key := range map[string]string{"query": "a", "cookie": "a", "header": "a", "pair": "A, t"} {
		assert.False(t, succeed(t, s, "peek", `"rule": "`+rule+`", "key": "`+key+`"`).Allowed, rule)
	}
	expect(t, s.URL, "200 GET /p/a"+bob, "429 GET /p/b"+bob)
	succeed(t, s, "reset", `"rule": "pair", "key": "bob"`)
	expect(t, s.URL, "200 GET /p/a"+bob)
}

func TestFieldsThatTheModeCannotHonour(t *testing.T) {
	counting := routes(`"name": "login", "route": "/*", "limit": 1, "countStatus": 401`)
	for file, want := range map[string]string{
		counting: "never sees a response", parallelRule: "never sees a response end",
		routes(`"route": "/", "limit": 1, "plans": {"a": {"limit": 2}}`): "planFrom",
		routes(`"route": "/", "limit": 1, "key": ["ip", "body:user"]`):   "never sees a body",
	} {
		s := servicetest.New(t, file)
		assert.Equal(t, 1, command.Command{Getenv: func(string) string { return "" }, Stdout: s.Output, Stderr: s.Output}.Run(context.Background(), s.Flags()))
		assert.Contains(t, s.Log(), want)
	}
	s := start(t, oneRule)
	s.Replace(counting)
	s.Await("keeping the old rules.*never sees a response")

	expect(t, start(t, counting, "-upstream", unauthorizedAt401(t)).URL, "200 GET /", "200 GET /", "401 GET /401", "429 GET /")
}

func TestNoOtherHostEscapesUpstream(t *testing.T) {
	s := start(t, routes(`"route": "/a", "host": "a.example:80", "limit": 0`, `"route": "/b", "host": "b.example", "limit": 0`), "-upstream", unauthorizedAt401(t))
	expect(t, s.URL, "429 GET /a; Host: a.example", "429 GET /a; Host: a.example:81", "429 GET /a; Host: c.example", "200 GET /a; Host: b.example:81")
}

func TestRefusalsOfAQuestion(t *testing.T) {
	s := start(t, with(`"cors": "https://shop.example", "headers": ["github", "ietf"]`, routes(`"name": "a", "route": "/*", "limit": 0, "message": "Closed."`)))
	reply := ask(t, "GET", s.URL, "", alice[2:], "Origin: https://shop.example")
	assert.Equal(t, "Closed.\n", reply.Body)
	assert.Equal(t, "https://shop.example", reply.Header.Get("Access-Control-Allow-Origin"))
	assert.Equal(t, `"a";q=0;w=3600`, reply.Header.Get("RateLimit-Policy"))
	assert.Equal(t, "0", reply.Header.Get("X-RateLimit-Limit"))
	expect(t, s.URL, "400 GET /%"+strings.Repeat("25", 500)+alice)
}

func TestCountersStartAtZero(t *testing.T) {
	s := start(t, oneRule)
	for _, outcome := range []string{"allowed", "denied", "blocked", "shadow_denied", "error"} {
		assert.Zero(t, s.Metric(`ratelimiter_decisions_total{outcome="`+outcome+`",rule="a"}`), outcome)
	}
}

func TestTakingFromSeveralRulesIsAllOrNone(t *testing.T) {
	s := start(t, with(`"planFrom": "header:X-Plan"`, routes(
		`"name": "trial", "route": "/", "limit": 0, "shadow": true`,
		`"name": "calls", "route": "/", "limit": 5, "cost": 2`,
		`"name": "tokens", "route": "/", "limit": 10, "plans": {"paid": {"limit": 100}}`)))
	takeAll := func() (all struct {
		Allowed      bool
		RetryAfterMs int64
		Results      []verdict
	}) {
		reply := call(t, s, "take-all", `"charges": [{"rule": "trial", "key": "k"}, {"rule": "calls", "key": "k"}, {"rule": "tokens", "key": "k", "plan": "paid", "cost": 60}]`)
		require.NoError(t, json.Unmarshal([]byte(reply.Body), &all))
		require.Len(t, all.Results, 3, reply.Body)
		return all
	}
	first, second := takeAll(), takeAll()
	assert.True(t, first.Allowed && first.Results[0].ShadowDenied)
	assert.Equal(t, []int{3, 40}, []int{first.Results[1].Remaining, first.Results[2].Remaining})
	assert.False(t, second.Allowed || second.Results[2].Allowed)
	assert.Positive(t, second.RetryAfterMs)
	assert.Equal(t, 3, succeed(t, s, "peek", `"rule": "calls", "key": "k"`).Remaining)

	succeed(t, s, "settle", `"rule": "tokens", "key": "k", "cost": 1, "receipt": "`+first.Results[2].Receipt+`"`)
	assert.Equal(t, http.StatusNotFound, call(t, s, "take-all", `"charges": [{"rule": "calls", "key": "k"}, {"rule": "none", "key": "k"}]`).Status)
	assert.Equal(t, http.StatusBadRequest, call(t, s, "take-all", ``).Status)
	assert.True(t, takeAll().Allowed)
}

func TestAConnectionGoesOnAfterItsQuestionWasHeld(t *testing.T) {
	expect(t, start(t, routes(`"route": "/*", "algorithm": "TokenBucket", "limit": 36000, "burst": 1, "wait": "1m"`)).URL, "200 GET /"+bob, "200 GET /"+bob, "200 GET /"+bob)
}

const parallelRule = `{"routes": [{"name": "a", "route": "/*", "algorithm": "InFlight", "limit": 1}]}`

func TestAProxiedStreamHoldsItsPlace(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	defer backend.Close()
	s := start(t, parallelRule, "-upstream", backend.URL)
	stream, err := http.Get(s.URL + "/stream")
	require.NoError(t, err)
	expect(t, s.URL, "429 GET /")
	assert.Equal(t, http.StatusBadRequest, call(t, s, "take", `"rule": "a", "key": "k"`).Status)
	require.NoError(t, stream.Body.Close())
	assert.True(t, servicetest.Eventually(func() bool { return ask(t, "GET", s.URL, "").Status == http.StatusOK }))
}

func TestAReceiptKeepsItsBillingDay(t *testing.T) {
	recently := time.Now().AddDate(0, 0, -2).Format(time.DateOnly)
	s := start(t, `{"planFrom": "header:X-Plan", "routes": [{"name": "a", "route": "/", "algorithm": "CalendarWindow", "limit": 9, "interval": "1 year",
		"plans": {"paid": {"anchor": "`+recently+`", "zone": "Asia/Tokyo"}}}]}`)
	taken := succeed(t, s, "take", `"rule": "a", "key": "k", "plan": "paid", "cost": 5`)
	succeed(t, s, "settle", `"rule": "a", "key": "k", "cost": 1, "receipt": "`+taken.Receipt+`"`)
	assert.Equal(t, 8, succeed(t, s, "peek", `"rule": "a", "key": "k"`).Remaining)
}
