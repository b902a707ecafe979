package rules_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/rules"
)

func with(fields, file string) string { return "{" + fields + ", " + file[1:] }

func TestRoutesInAListShareAnAllowance(t *testing.T) {
	_, h := start(t, routes(hourly+`"route": ["/login", "/login.*", "/{a}"], "limit": 3`), rules.Options{})
	expect(t, h, "200 GET /login", "200 GET /login.json", "200 GET /b", "429 GET /login;jsessionid=7", "429 GET /x#/../login", "200 GET /a/b")
}

func TestExceptions(t *testing.T) {
	_, h := start(t, routes(hourly+`"route": "/*", "except": ["/ready", "/static/*"], "limit": 0`), rules.Options{})
	expect(t, h, "200 GET /ready?a=/..", "200 GET /static/a.css", "429 GET /", "429 GET /static/../a", "429 GET /a/../ready", "429 GET /static/..;/a")
}

func TestAMethodOverrideCounts(t *testing.T) {
	var padding string
	for i := range 20 {
		padding += "_method=POST" + strings.Repeat("+", i) + "&"
	}
	_, h := start(t, routes(hourly+`"route": "/", "methods": ["DELETE"], "limit": 0`, hourly+`"route": "/a", "methods": ["POST"], "limit": 0`), rules.Options{})
	expect(t, h, "200 POST /", "429 POST /; X-HTTP-Method-Override=delete", "429 POST /; X-HTTP-Method=PUT, DELETE", "429 POST /?_method=DELETE",
		"429 POST /?"+padding+"_method=DELETE", "200 POST /; X-Method-Override=PUT", "429 POST /a; X-HTTP-Method-Override=GET")
}

func TestCosts(t *testing.T) {
	for request, cost := range map[string]int{
		"GET /t/a": 2, "POST /t/a": 5, "POST /t/a/export": 40, "GET /t/a/export": 2, "GET /t/a/status": 0, "POST /t/a/status": 0, "HEAD /t/a/b.csv": 9,
		// A spelling is charged as its dearest reading.
		"POST /t/a/EXPORT/": 40, "POST /t/a/status/../export": 40, "POST /t/a/export;a": 40, "GET /t/a/STATUS": 2, "GET /t/a/b/../status": 2,
		"GET /t/a/export; X-HTTP-Method-Override=POST": 40,
	} {
		_, h := start(t, routes(hourly+`"route": "/t/{team}/*", "limit": 100, "cost": 2,
			"costs": {"POST": 5, "POST /t/{team}/export": 40, "/t/{team}/status": 0, "GET /t/{team}/{file}.*": 9}`), rules.Options{})
		assert.Equal(t, strconv.Itoa(100-cost), send(h, request).Header().Get("RateLimit-Remaining"), request)
	}
}

func TestPlans(t *testing.T) {
	rule := routes(hourly + `"route": "/*", "key": "header:X-Key", "limit": 1, "costs": {"/export": 5},
		"plans": {"paid": {"limit": 10}}, "overrides": {"friend": {"limit": 3}}`)
	limit := func(h http.Handler, request string) string { return send(h, request).Header().Get("RateLimit-Limit") }

	_, h := start(t, with(`"planFrom": "header:X-Plan", "trustedProxies": ["10.0.0.1"]`, rule), rules.Options{})
	const proxy = "; peer=10.0.0.1:1"
	for request, want := range map[string]string{
		"X-Plan=paid" + proxy: "10", "X-Plan=other" + proxy: "1", "X-Plan=paid; X-Key=friend" + proxy: "3",
		"X-Plan=paid": "1", "X-Plan=paid; X-Forwarded-For=10.0.0.1": "1", "X-Plan=paid; X-Plan=free" + proxy: "1",
	} {
		assert.Equal(t, want, limit(h, "GET /; "+request), request)
	}
	expect(t, h, "200 GET /export; X-Key=a; X-Plan=paid"+proxy)
	refusal := send(h, "GET /export; X-Key=b")
	assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
	assert.Empty(t, refusal.Header().Get("Retry-After"), "it never fits this plan")

	_, err := rules.New(parse(t, rule), rules.Options{})
	assert.ErrorContains(t, err, "nothing chooses one")
	_, h = start(t, rule, rules.Options{Plan: func(r *http.Request) string { return r.URL.Path[1:] }})
	assert.Equal(t, []string{"10", "1"}, []string{limit(h, "GET /paid"), limit(h, "GET /free; X-Plan=paid")})
}

// login takes a second, and answers with the status in its path.
var login = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Second)
	status, _ := strconv.Atoi(r.URL.Path[1:])
	w.WriteHeader(status)
})

func parallel(h http.Handler, n int, request string) (statuses map[int]int) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	statuses = map[int]int{}
	for range n {
		wg.Go(func() {
			status := send(h, request).Code
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	wg.Wait()
	return statuses
}

func TestOnlyFailuresCountAndBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, _ := start(t, routes(
			`"route": "/*", "algorithm": "SlidingWindowLog", "limit": 3, "interval": "10m", "countStatus": [401, "5xx"], "block": "1h"`,
			hourly+`"name": "all", "route": "/*", "algorithm": "SlidingWindowLog", "limit": 12`), rules.Options{})
		h := limiter.Handler(login)
		expect(t, h, "200 GET /200", "200 GET /200", "403 GET /403", "200 GET /200")
		assert.Equal(t, map[int]int{200: 3, 429: 27}, parallel(h, 30, "GET /200"))
		expect(t, h, "200 GET /200") // that burst was no reason to block

		assert.Equal(t, map[int]int{401: 3, 429: 27}, parallel(h, 30, "GET /401"))
		time.Sleep(30 * time.Minute)
		assert.Equal(t, "1800", send(h, "GET /200").Header().Get("Retry-After"))
		time.Sleep(30 * time.Minute)
		expect(t, h, "500 GET /500", "502 GET /502", "401 GET /401")
		assert.Equal(t, "3600", send(h, "GET /200").Header().Get("Retry-After"))
	})
}

func TestOnlyARuleThatWaitsHoldsARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, h := start(t, routes(
			`"route": "/a", "limit": 1, "interval": "1s", "wait": "2s"`,
			`"route": "/*", "key": "global", "algorithm": "SlidingWindowLog", "limit": 4, "interval": "3s"`), rules.Options{})
		began := time.Now()
		assert.Equal(t, map[int]int{200: 3, 429: 7}, parallel(h, 10, "GET /a"))
		assert.Equal(t, 2*time.Second, time.Since(began))

		// The second rule would have room in a second, but does not wait.
		expect(t, h, "200 GET /b", "429 GET /a; peer=203.0.113.9:1", "429 GET /a")
		assert.Equal(t, 2*time.Second, time.Since(began))
	})
}

func TestHeadersAndMessages(t *testing.T) {
	file := routes(hourly+`"name": "all", "route": "/*", "limit": 2`, `"name": "one", "route": "/a", "limit": 1, "interval": "1m", "message": "<b>Spent</b>"`,
		hourly+`"name": "trial", "route": "/a", "limit": 9, "shadow": true`)
	synctest.Test(t, func(t *testing.T) {
		_, h := start(t, with(`"headers": ["ietf", {"remaining": "x-left"}], "message": "Slow down."`, file), rules.Options{})
		assert.Equal(t, http.Header{
			"Ratelimit-Policy": {`"all";q=2;w=3600, "one";q=1;w=60`}, "Ratelimit": {`"all";r=1;t=1800, "one";r=0;t=60`}, "X-Left": {"0"},
		}, send(h, "GET /a").Header())
		refusal := send(h, "GET /a")
		assert.Equal(t, `"all";r=1;t=1800, "one";r=0;t=60`, refusal.Header().Get("Ratelimit"))
		assert.Equal(t, "<b>Spent</b>\n", refusal.Body.String())
		assert.Equal(t, "text/plain; charset=utf-8", refusal.Header().Get("Content-Type"))
		expect(t, h, "200 GET /b")
		assert.Equal(t, "Slow down.\n", send(h, "GET /b").Body.String())

		_, h = start(t, with(`"headers": "none"`, file), rules.Options{})
		assert.Empty(t, send(h, "GET /a").Header())
		assert.Equal(t, "60", send(h, "GET /a").Header().Get("Retry-After"))
	})
}

func TestPreflightsAndCORS(t *testing.T) {
	const page, stranger = "; Origin=https://shop.example", "; Origin=https://shop.example.evil"
	const preflight = "OPTIONS /; Access-Control-Request-Method=PUT"
	file := routes(hourly + `"route": "/", "limit": 2`)
	_, h := start(t, file, rules.Options{})
	expect(t, h, "200 "+preflight+page, "200 PUT /"+page, "200 "+preflight+page, "200 PUT /"+page, "429 "+preflight+page, "429 PUT /", "429 OPTIONS /")
	assert.Empty(t, send(h, "PUT /"+page).Header().Get("Access-Control-Allow-Origin"))

	_, h = start(t, with(`"cors": "https://Shop.example:443/"`, file), rules.Options{})
	expect(t, h, "200 "+preflight+page, "200 "+preflight+page, "200 PUT /")
	allowed := send(h, "PUT /"+page).Header()
	assert.Contains(t, allowed.Get("Access-Control-Expose-Headers"), "Ratelimit-Remaining")
	assert.Empty(t, allowed.Get("Access-Control-Allow-Origin"), "that is for the backend to say")
	expect(t, h, "429 "+preflight+page+"; Cookie=a=b", "429 "+preflight+stranger, "200 "+preflight+page, "200 "+preflight+page, "429 "+preflight+page)

	refusal := send(h, "PUT /"+page).Header()
	assert.Equal(t, "https://shop.example", refusal.Get("Access-Control-Allow-Origin"))
	assert.Contains(t, refusal.Get("Access-Control-Expose-Headers"), "Retry-After")
	assert.Equal(t, "Origin", refusal.Get("Vary"))
	assert.Empty(t, send(h, "PUT /"+stranger).Header().Get("Access-Control-Allow-Origin"))

	_, h = start(t, with(`"cors": "*"`, routes(hourly+`"route": "/", "limit": 0`)), rules.Options{})
	refusal = send(h, "PUT /"+stranger).Header()
	assert.Equal(t, "*", refusal.Get("Access-Control-Allow-Origin"))
	assert.Empty(t, refusal.Get("Access-Control-Allow-Credentials"))
}

func TestAHostThatTheFileNamesKeepsItsOwnRules(t *testing.T) {
	limiter, h := start(t, `{"limitsAPI": [
		{"identifier": "http://a.example/find", "limit": 0, "window": "1s"},
		{"identifier": "http://b.example/other", "limit": 0, "window": "1s"},
		{"identifier": "payments", "limit": 1, "window": "1h"}]}`, rules.Options{})
	expect(t, limiter.Kind(rules.LimitsAPI, backend), "429 GET http://c.example/find", "200 GET http://b.example/find")
	expect(t, h, "200 GET http://c.example/find", "200 GET /payments", "200 GET /payments")
	payments, err := limiter.Rule("payments", backend)
	require.NoError(t, err)
	expect(t, payments, "200 GET /a", "429 GET /b; peer=203.0.113.9:1")
}

func TestTheStepsDoWhatHandlerDoes(t *testing.T) {
	next := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httplimit.SetCost(r, "tokens", 4)
		login(w, r)
	})
	for name, wrap := range map[string]func(*rules.Limiter) http.Handler{
		"Handler": func(l *rules.Limiter) http.Handler { return l.Handler(next) },
		"Admit": func(l *rules.Limiter) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if d := l.Admit(w, r); d.Allowed {
					next(w, d.Attach(r))
					l.Settle(r, d, w.(*httptest.ResponseRecorder).Code)
				}
			})
		},
		"Check": func(l *rules.Limiter) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				d := l.Check(r)
				if l.SetHeaders(w.Header(), r, d); !d.Allowed {
					http.Error(w, d.Message, d.Status)
					return
				}
				next(w, d.Attach(r))
				l.Settle(r, d, w.(*httptest.ResponseRecorder).Code)
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter, _ := start(t, routes(`"name": "tokens", "route": "/*", "algorithm": "SlidingWindowLog", "limit": 8, "interval": "1d", "countStatus": 200, "message": "Spent."`), rules.Options{})
			h := wrap(limiter)
			expect(t, h, "500 GET /500", "200 GET /200")
			assert.Equal(t, "3", send(h, "GET /200").Header().Get("RateLimit-Remaining"), name)
			refusal := send(h, "GET /200")
			assert.Equal(t, http.StatusTooManyRequests, refusal.Code, name)
			assert.Equal(t, "Spent.\n", refusal.Body.String(), name)
			assert.NotEmpty(t, refusal.Header().Get("Retry-After"), name)
		})
	}
}

func TestGoodLoginsNeverBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := routes(hourly + `"route": "/*", "algorithm": "SlidingWindowLog", "limit": 5, "countStatus": 401, "block": "1h"`)
		limiter, _ := start(t, file, rules.Options{})
		h := limiter.Handler(login)
		var wg sync.WaitGroup
		for i := range 12 {
			wg.Go(func() {
				for range 200 {
					time.Sleep(time.Duration(i+1) * 7 * time.Millisecond)
					send(h, "GET /200")
				}
			})
		}
		time.Sleep(1500 * time.Millisecond)
		require.NoError(t, limiter.Update(parse(t, file)))
		wg.Wait()
		expect(t, h, "200 GET /200")
	})
}

func TestPreflightsFitTheLargestPlanAndAreNeitherBlockedNorRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, h := start(t, with(`"planFrom": "header:X-Plan"`,
			routes(`"route": "/", "key": "bearer", "limit": 1, "interval": "3m", "plans": {"paid": {"limit": 3}}, "block": "1h", "countStatus": 401`)), rules.Options{})
		const preflight = " OPTIONS /; Origin=https://shop.example; Access-Control-Request-Method=PUT"
		expect(t, h, "200"+preflight, "200"+preflight, "200"+preflight)
		assert.Equal(t, "60", send(h, preflight[1:]).Header().Get("Retry-After"))
		assert.Equal(t, "1", send(h, preflight[1:]+"; X-HTTP-Method-Override=POST").Header().Get("RateLimit-Limit"), "that is no preflight")
	})
}

func TestQuotasOnTheCalendar(t *testing.T) {
	for fields, hours := range map[string]int{ // from Saturday, 1 January 2000, 00:00 UTC
		`"interval": "1 day"`:                                                      24,
		`"interval": "1w", "zone": "Asia/Tokyo"`:                                   2*24 - 9,
		`"interval": "1 month", "zone": "America/New_York"`:                        5,
		`"interval": "1 Year", "anchor": "2024-02-29"`:                             59 * 24,
		`"interval": "24h", "anchor": "2026-07-01 09:00", "zone": "Europe/Berlin"`: 8,
		`"interval": "1d", "anchor": "2026-07-01T09:00+02:00"`:                     7,

		`"interval": "1mo", "zone": "Asia/Tokyo", "overrides": {"a": {"anchor": "2026-01-31"}}`:    30*24 - 9,
		`"interval": "1mo", "anchor": "2026-01-31", "overrides": {"a": {"zone": "Europe/Berlin"}}`: 30*24 - 1,
	} {
		synctest.Test(t, func(t *testing.T) {
			_, h := start(t, routes(`"route": "/{id}", "key": "path:id", "algorithm": "CalendarWindow", "limit": 1, `+fields), rules.Options{})
			assert.Equal(t, strconv.Itoa(hours*3600), send(h, "GET /a").Header().Get("RateLimit-Reset"), fields)
			assert.Equal(t, strconv.Itoa(hours*3600), send(h, "GET /a").Header().Get("Retry-After"), fields)
			time.Sleep(time.Duration(hours) * time.Hour)
			expect(t, h, "200 GET /a")
		})
	}
}

func TestARuleForRequestsInFlightOutlivesAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := routes(`"route": "/*", "algorithm": "InFlight", "limit": 2`)
		limiter, _ := start(t, file, rules.Options{})
		h := limiter.Handler(login)
		time.AfterFunc(time.Millisecond, func() {
			assert.NoError(t, limiter.Update(parse(t, file)))
			expect(t, h, "429 GET /200")
		})
		for range 2 {
			assert.Equal(t, map[int]int{200: 2, 429: 3}, parallel(h, 5, "GET /200"))
		}
	})
}
