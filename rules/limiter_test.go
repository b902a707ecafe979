package rules_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/rules"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

var backend = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func start(t *testing.T, file string, opts rules.Options) (*rules.Limiter, http.Handler) {
	t.Helper()
	limiter, err := rules.New(parse(t, file), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, limiter.Close()) })
	return limiter, limiter.Handler(backend)
}

func routes(each ...string) string { return `{"routes": [{` + strings.Join(each, "}, {") + `}]}` }

// send takes a request such as "GET /a; X-Key=b; peer=192.0.2.9:1".
func send(h http.Handler, request string) *httptest.ResponseRecorder {
	parts := strings.Split(request, "; ")
	method, target, _ := strings.Cut(parts[0], " ")
	r := httptest.NewRequest(method, target, nil)
	for _, part := range parts[1:] {
		if name, value, _ := strings.Cut(part, "="); name == "peer" {
			r.RemoteAddr = value
		} else {
			r.Header.Add(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// expect takes steps such as "429 GET /a".
func expect(t *testing.T, h http.Handler, steps ...string) {
	t.Helper()
	for i, step := range steps {
		assert.Equal(t, step[:3], fmt.Sprint(send(h, step[4:]).Code), "step %d: %s", i+1, step)
	}
}

const hourly = `"interval": "1h", `

func TestSpellingsOfAPathShareItsAllowance(t *testing.T) {
	for _, spelling := range []string{"/LOGIN", "/login/", "//login", "/%6cogin", "/a/../login", "/./login", "/login?next=/a", `/login\`} {
		_, h := start(t, routes(hourly+`"route": "/login", "methods": ["GET"], "limit": 1`), rules.Options{})
		expect(t, h, "200 GET "+spelling, "429 GET /login", "429 HEAD "+spelling, "200 POST "+spelling, "200 GET /login2")
	}
}

func TestEveryMatchingRuleAppliesOrNone(t *testing.T) {
	var heard []string
	_, h := start(t, routes(
		hourly+`"name": "all", "route": "/*", "limit": 3`,
		hourly+`"name": "one", "route": "/a", "limit": 1, "algorithm": "SlidingWindowLog"`,
	), rules.Options{OnDecision: func(d rules.Decision) { heard = append(heard, fmt.Sprint(d.Rule, " ", d.Result.Allowed)) }})

	assert.Equal(t, http.Header{"Ratelimit-Limit": {"1"}, "Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"3600"}}, send(h, "GET /a").Header())
	expect(t, h, "429 GET /a")
	assert.Equal(t, []string{"all true", "one true", "one false"}, heard)
	expect(t, h, "200 GET /b", "200 GET /b", "429 GET /b")
}

func TestRulesOfOneAlgorithmCountApart(t *testing.T) {
	_, h := start(t, routes(hourly+`"route": "/*", "limit": 1000`, hourly+`"route": "/a", "limit": 2`), rules.Options{})
	expect(t, h, "200 GET /a", "200 GET /a", "429 GET /a")
}

func TestNoMatchPassesWithoutHeaders(t *testing.T) {
	_, h := start(t, routes(hourly+`"route": "/a", "limit": 0`, hourly+`"route": "/a/*", "limit": 5`), rules.Options{})
	assert.Empty(t, send(h, "GET /b").Header())
	refusal := send(h, "GET /a")
	assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
	assert.Empty(t, refusal.Header().Get("Retry-After"), "a limit of 0 never recovers")

	_, alone := start(t, routes(hourly+`"route": "/a", "limit": 0`), rules.Options{})
	assert.Equal(t, refusal.Header(), send(alone, "GET /a").Header())
}

func TestKeys(t *testing.T) {
	const other = "; peer=203.0.113.9:1"
	for fields, steps := range map[string][]string{
		``:                  {"200 GET /", "429 GET /; peer=192.0.2.1:9; X-Rate-Limit-Key=b", "200 GET /" + other},
		`, "key": "global"`: {"200 GET /", "429 GET /" + other},
		`, "key": "ip"`:     {"200 GET /; peer=[2001:db8::1]:1", "429 GET /; peer=[2001:db8::2]:1", "200 GET /", "429 GET /; X-Forwarded-For=203.0.113.9"},
		`, "key": "header:x-key"`: {
			"200 GET /; X-Key=a", "429 GET /; X-Key=a" + other, "200 GET /; X-Key=A",
			"200 GET /; X-Key=192.0.2.1", "200 GET /; X-Key=~192.0.2.1", "200 GET /", "429 GET /; X-Key=", "200 GET /" + other,
		},
		`, "key": "header:Host"`: {"200 GET http://a.example/", "429 GET http://A.example:80/", "200 GET http://b.example/"},
		`, "key": "basic-auth"`:  {"200 GET /; Authorization=Basic YTox", "429 GET /; Authorization=basic YToy", "200 GET /; Authorization=Basic Yjox", "200 GET /", "429 GET /; Authorization=Basic !"},

		`, "key": "header:X-Key", "overrides": {"gold": {"limit": 2}, "banned": {"limit": 0}}`: {
			"200 GET /; X-Key=gold", "200 GET /; X-Key=gold", "429 GET /; X-Key=gold", "429 GET /; X-Key=banned",
		},
		`, "key": "ip", "overrides": {"2001:DB8::7": {"limit": 0}, "::ffff:192.0.2.1": {"limit": 0}}`: {
			"429 GET /; peer=[2001:db8::1]:1", "429 GET /", "200 GET /" + other,
		},
	} {
		t.Run(fields, func(t *testing.T) {
			_, h := start(t, routes(hourly+`"route": "/", "limit": 1`+fields), rules.Options{})
			expect(t, h, steps...)
		})
	}
}

func TestTrustedProxiesAndExemptClients(t *testing.T) {
	_, h := start(t, `{"trustedProxies": ["10.0.0.0/8"], "exempt": ["198.51.100.0/24"], "limitsIp": {"limit": 1, "window": 1, "unit": "days"}}`, rules.Options{})
	const via = "GET /; peer=10.0.0.1:1; X-Forwarded-For="
	expect(t, h,
		"200 "+via+"203.0.113.1", "429 "+via+"198.51.100.1, 203.0.113.1", "200 "+via+"203.0.113.2, 10.0.0.2",
		"200 "+via+"198.51.100.1", "200 "+via+"198.51.100.1",
		"200 GET /; X-Forwarded-For=198.51.100.1", "429 GET /; X-Forwarded-For=198.51.100.1")
}

func TestGoingOverBlocks(t *testing.T) {
	const login = `"route": "/", "limit": 1, "interval": "1m", "block": "1h"`
	for _, file := range []string{routes(login), routes(login, hourly+`"route": "/*", "limit": 99`)} {
		synctest.Test(t, func(t *testing.T) {
			_, h := start(t, file, rules.Options{})
			expect(t, h, "200 GET /")
			assert.Equal(t, "3600", send(h, "GET /").Header().Get("Retry-After"))
			time.Sleep(59 * time.Minute)
			assert.Equal(t, "60", send(h, "GET /").Header().Get("Retry-After"), "knocking does not renew the block")
			time.Sleep(time.Minute)
			expect(t, h, "200 GET /")
		})
	}
}

func TestShadowRulesReportAndRefuseNobody(t *testing.T) {
	var shadow []bool
	_, h := start(t, routes(hourly+`"route": "/*", "limit": 1, "shadow": true`, hourly+`"route": "/a", "limit": 2`), rules.Options{
		OnDecision: func(d rules.Decision) {
			if d.Shadow {
				shadow = append(shadow, d.Result.Allowed)
			}
		},
	})
	expect(t, h, "200 GET /a", "200 GET /a", "429 GET /a")
	assert.Equal(t, []bool{true, false}, shadow)
	assert.Empty(t, send(h, "GET /b").Header())
}

const limits = `{
	"limitsAPI": [{"identifier": "http://shop.example:8081/find", "limit": 1, "window": 1, "unit": "days"}],
	"limitsUser": {"limit": 1, "window": 1, "unit": "days"},
	"limitByIp": {"limit": 2, "window": 1, "unit": "days"}
}`

func TestOneKindOfRule(t *testing.T) {
	limiter, _ := start(t, limits, rules.Options{})
	expect(t, limiter.Kind(rules.LimitsAPI, backend),
		"200 GET http://shop.example:8081/find", "429 POST http://shop.example:8081/Find/; peer=203.0.113.9:1",
		"200 GET http://shop.example:8081/find-more", "200 GET http://shop.example:8081/find/x", "429 GET http://other.example:8081/find",
		"429 GET http://shop.example:1/find")
	expect(t, limiter.Kind(rules.LimitsUser, backend), "200 GET /; X-User-ID=a", "429 GET /b; X-User-ID=a", "200 GET /; X-User-ID=b")
	expect(t, limiter.Kind(rules.LimitsIP, backend), "200 GET /", "200 GET /", "429 GET /")
	expect(t, limiter.Kind(rules.Routes, backend), "200 GET /")
	assert.Panics(t, func() { limiter.Kind("limitsIP", backend) })
}

func TestTheProgramSaysWhoTheUserIs(t *testing.T) {
	limiter, _ := start(t, limits, rules.Options{User: func(r *http.Request) string { return r.URL.Query().Get("user") }})
	expect(t, limiter.Kind(rules.LimitsUser, backend),
		"200 GET /?user=a", "429 GET /?user=a; X-User-ID=b", "200 GET /?user=b", "200 GET /; X-User-ID=c", "429 GET /; X-User-ID=d")
}

func TestOneNamedRule(t *testing.T) {
	limiter, whole := start(t, routes(hourly+`"name": "login", "route": "/login", "methods": ["POST"], "limit": 1`, hourly+`"route": "/x", "limit": 0`), rules.Options{})
	h, err := limiter.Rule("login", backend)
	require.NoError(t, err)
	expect(t, h, "200 POST /x", "429 POST /y", "200 GET /y")
	expect(t, whole, "429 POST /login")

	_, err = limiter.Rule("logon", backend)
	assert.ErrorContains(t, err, `no rule is named "logon"`)
	assert.ErrorContains(t, limiter.Update(parse(t, "{}")), `"login", which the new set lacks`)
	expect(t, h, "429 POST /y")
}

func TestUpdateKeepsUsage(t *testing.T) {
	for _, algorithm := range []string{"TokenBucket", "FixedWindowCounter", "SlidingWindowLog", "SlidingWindowCounter"} {
		synctest.Test(t, func(t *testing.T) {
			rule := func(limit int, interval string) string {
				return fmt.Sprintf(`"route": "/", "algorithm": %q, "limit": %d, "interval": %q`, algorithm, limit, interval)
			}
			limiter, h := start(t, routes(rule(3, "1h")), rules.Options{})
			update := func(file string) { require.NoError(t, limiter.Update(parse(t, file))) }
			expect(t, h, "200 GET /", "200 GET /", "200 GET /")

			update(routes(rule(3, "60 minutes")))
			expect(t, h, "429 GET /")
			update(`{"onFailure": "open", ` + routes(rule(50, "1d"), rule(4, "1h"))[1:])
			expect(t, h, "200 GET /", "429 GET /")
			update(routes(rule(2, "1h")))
			expect(t, h, "429 GET /")

			update(routes(rule(1, "5m")))
			expect(t, h, "200 GET /")
			assert.Contains(t, []string{"300", "600"}, send(h, "GET /").Header().Get("Retry-After"))
		})
	}
}

func TestUpdatesUnderLoadLoseNoCount(t *testing.T) {
	const rule = `"route": "/*", "algorithm": "FixedWindow", "limit": 1000, "interval": "1d"`
	sets := []*rules.Set{parse(t, routes(rule)), parse(t, routes(hourly+`"route": "/", "limit": 99999`, rule))}
	limiter, h := start(t, routes(rule), rules.Options{})
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 250 {
				assert.NoError(t, limiter.Update(sets[i%2]))
				if send(h, "GET /").Code == http.StatusOK {
					allowed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1000, allowed.Load())
}

func TestLimitersShareOnlyAStorageAndAName(t *testing.T) {
	file, storage := routes(hourly+`"route": "/", "limit": 1`), ratelimiter.NewInMemoryStorage()
	for _, c := range []struct {
		opts rules.Options
		step string
	}{
		{rules.Options{Storage: storage}, "200 GET /"},
		{rules.Options{Storage: storage}, "429 GET /"},
		{rules.Options{Storage: storage, Name: "other"}, "200 GET /"},
		{rules.Options{}, "200 GET /"},
		{rules.Options{}, "200 GET /"},
	} {
		_, h := start(t, file, c.opts)
		expect(t, h, c.step)
	}
}

type downStorage struct{ ratelimiter.Storage }

func (downStorage) Load(context.Context, string) (ratelimiter.Record, error) {
	return ratelimiter.Record{}, errors.New("down")
}

func TestFailurePolicies(t *testing.T) {
	for policy, steps := range map[string][]string{
		"local":  {"200 GET /a", "429 GET /a", "200 GET /b", "429 GET /b"},
		"open":   {"200 GET /a", "200 GET /a", "200 GET /b", "200 GET /b"},
		"closed": {"503 GET /a", "503 GET /b", "200 GET /shadow"},
	} {
		var reports atomic.Int64
		_, h := start(t, `{"onFailure": "`+policy+`", `+routes(
			hourly+`"route": "/a", "limit": 1, "block": "1d"`,
			hourly+`"route": "/b", "limit": 1`, hourly+`"route": "/b/*", "limit": 5`,
			hourly+`"route": "/shadow", "limit": 1, "shadow": true`,
		)[1:], rules.Options{Storage: downStorage{}, OnError: func(error) { reports.Add(1) }})
		expect(t, h, steps...)
		assert.Positive(t, reports.Load(), policy)
	}
}

func TestManyRulesStartNoGoroutines(t *testing.T) {
	each := make([]string, 10_000)
	for i := range each {
		each[i] = fmt.Sprintf(`"route": "/r%d/{id}", "limit": 1, "interval": "%dm"`, i, i+1)
	}
	before := runtime.NumGoroutine()
	_, h := start(t, routes(each...), rules.Options{})
	assert.Less(t, runtime.NumGoroutine(), before+10)
	expect(t, h, "200 GET /r9999/a", "429 GET /r9999/b", "200 GET /r999/a")
}

func TestMisuse(t *testing.T) {
	_, err := rules.New(nil, rules.Options{})
	assert.ErrorContains(t, err, "must not be nil")
	file := routes(hourly + `"route": "/", "limit": 1`)
	_, err = rules.New(parse(t, file), rules.Options{Timeout: -1})
	assert.ErrorContains(t, err, "Timeout")

	limiter, h := start(t, file, rules.Options{})
	assert.ErrorContains(t, limiter.Update(nil), "must not be nil")
	require.NoError(t, limiter.Close())
	expect(t, h, "503 GET /")
	assert.ErrorIs(t, limiter.Update(parse(t, file)), ratelimiter.ErrClosed)
}

func TestAFloodOfOneRuleHurtsNoOther(t *testing.T) {
	_, h := start(t, routes(
		`"name": "trial", "route": "/trial", "key": "header:X-Key", "limit": 1, "interval": "1d"`,
		`"name": "export", "route": "/export", "key": "header:X-Key", "limit": 1, "interval": "1d"`,
		`"name": "login", "route": "/login", "key": "header:X-Key", "limit": 2, "interval": "1h", "block": "1d"`,
	), rules.Options{Storage: memory.New(memory.Options{MaxKeys: 500}), OnError: func(error) {}})
	expect(t, h, "200 GET /login; X-Key=before")
	for i := range 100 {
		expect(t, h, fmt.Sprint("200 GET /login; X-Key=", i))
	}
	for i := range 1000 {
		send(h, fmt.Sprint("GET /trial; X-Key=", i))
	}
	for i := range 20 { // a rule with no keys yet takes its room from the flood, and not from login
		expect(t, h, fmt.Sprint("200 GET /export; X-Key=", i))
	}
	for i := range 100 {
		expect(t, h, fmt.Sprint("200 GET /login; X-Key=", i), fmt.Sprint("429 GET /login; X-Key=", i))
	}
	expect(t, h, "503 GET /trial; X-Key=new", "200 GET /export; X-Key=new", "429 GET /export; X-Key=new",
		"200 GET /login; X-Key=a", "200 GET /login; X-Key=b", "200 GET /login; X-Key=a", "200 GET /login; X-Key=b",
		"429 GET /login; X-Key=a", "429 GET /login; X-Key=b", "200 GET /login; X-Key=before", "429 GET /login; X-Key=before")
}
