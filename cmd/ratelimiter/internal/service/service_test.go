package service_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

var ask, expect = servicetest.Ask, servicetest.Expect

func routes(each ...string) string {
	return `{"algorithm": "SlidingWindowLog", "routes": [{"interval": "1h", ` + strings.Join(each, `}, {"interval": "1h", `) + `}]}`
}

func with(fields, file string) string { return "{" + fields + ", " + file[1:] }

const alice, bob = "; X-Rate-Limit-Key: alice", "; X-Rate-Limit-Key: bob"

var oneRule = routes(`"name": "a", "route": "/a", "limit": 1`)

// start runs the service in this process, where the race detector sees it.
func start(t *testing.T, rules string, flags ...string) *servicetest.Service {
	t.Helper()
	s := servicetest.New(t, rules)
	serve(t, s, map[string]string{"STATE_DIRECTORY": t.TempDir()}, s.Flags(flags...))
	return s
}

func serve(t *testing.T, s *servicetest.Service, env map[string]string, args []string) {
	t.Helper()
	serveUntilExit(t, s, env, args, 0)
}

// serveUntilExit expects the given exit code when the test ends.
func serveUntilExit(t *testing.T, s *servicetest.Service, env map[string]string, args []string, code int) {
	t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	exit := make(chan int, 1)
	go func() {
		exit <- command.Command{Getenv: func(name string) string { return env[name] }, Stdout: s.Output, Stderr: s.Output}.Run(ctx, args)
	}()
	t.Cleanup(func() {
		servicetest.Transport.CloseIdleConnections()
		stop()
		assert.Equal(t, code, <-exit, s.Log())
	})
	s.Listening()
}

func TestDefaultMode(t *testing.T) {
	s := start(t, oneRule)
	reply := ask(t, "GET", s.URL+"/a", "")
	assert.Equal(t, http.StatusBadRequest, reply.Status)
	assert.Contains(t, reply.Body, "X-Rate-Limit-Key")

	for _, status := range []int{http.StatusOK, http.StatusTooManyRequests} {
		reply = ask(t, "POST", s.URL+"/a", "ignored", alice[2:])
		assert.Equal(t, status, reply.Status)
		assert.Equal(t, "1", reply.Header.Get("RateLimit-Limit"))
		assert.Equal(t, "0", reply.Header.Get("RateLimit-Remaining"))
		assert.Regexp(t, `^3[56]\d\d$`, reply.Header.Get("RateLimit-Reset"))
	}
	assert.Regexp(t, `^3[56]\d\d$`, reply.Header.Get("Retry-After"))
	assert.Equal(t, "Too Many Requests: retry in "+reply.Header.Get("Retry-After")+"s\n", reply.Body)

	expect(t, s.URL,
		"429 HEAD //a"+alice, "429 BREW /A/"+alice, "429 GET /b/../%61?q"+alice, "429 GET /b; X-Original-Path: //a?q"+alice,
		"200 GET /a; X-Original-Path: /b"+alice, "200 GET //b/a"+alice, "200 GET /metrics"+alice, "200 GET /a"+bob)
}

// raw sends a request that a net/http client would not, and returns the status.
func raw(t *testing.T, url, request string) int {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte(request + "\r\nHost: h\r\nX-Rate-Limit-Key: k\r\n\r\n"))
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestOddRequests(t *testing.T) {
	s := start(t, routes(`"route": "/a/*", "limit": 0`))
	for request, want := range map[string]int{
		"GET /a/%zz HTTP/1.1":               429,
		"GET //a/x://y HTTP/1.1":            429,
		"GET http://example.com/a HTTP/1.1": 429,
		"GET /a HTTP/1.0":                   429,
		"OPTIONS * HTTP/1.1":                200,
		"GET / HTTP/1.1\r\nCookie: " + strings.Repeat("c", 60<<10): 200,
		"GET / HTTP/1.1\r\nCookie: " + strings.Repeat("c", 64<<10): 431,
		"POST / HTTP/1.1\r\nContent-Length: 2000000":               413,
	} {
		assert.Equal(t, want, raw(t, s.URL, request), "%.40s", request)
	}
}

func TestMethodAndHostAreOptional(t *testing.T) {
	s := start(t, routes(`"route": "/", "methods": ["POST"], "host": "a.example", "limit": 0`))
	expect(t, s.URL, "429 GET /"+alice, "429 GET /; X-Original-Method: post; X-Original-Host: A.example:443"+alice,
		"200 POST /; X-Original-Method: GET"+alice, "200 GET /; X-Original-Host: b.example"+alice)
}

func TestTheCallersKeyStandsInForAMissingOne(t *testing.T) {
	file := with(`"exempt": ["127.0.0.1", "192.0.2.0/24"]`, routes(
		`"route": "/header", "key": "header:X-Api-Key", "limit": 1, "overrides": {"bob": {"limit": 0}}`,
		`"route": "/ip", "key": "ip", "limit": 1`))
	const exempt, client = "; X-Forwarded-For: 192.0.2.1", "; X-Forwarded-For: 203.0.113.1"

	expect(t, start(t, file).URL,
		"200 GET /header; X-Api-Key: k"+alice, "429 GET /header; X-Api-Key: k"+alice,
		"200 GET /header"+alice, "429 GET /header"+alice, "429 GET /header"+bob,
		"200 GET /ip"+alice, "429 GET /ip"+client+alice, "429 GET /ip"+exempt+alice, "200 GET /ip"+bob,
		"200 GET /ip; X-Rate-Limit-Key: 2001:db8::1", "429 GET /ip; X-Rate-Limit-Key: 2001:db8::2")

	expect(t, start(t, with(`"trustedProxies": ["127.0.0.1"]`, file)).URL,
		"200 GET /ip"+client+alice, "429 GET /ip"+client+bob,
		"200 GET /ip"+alice, "429 GET /ip"+alice, "200 GET /ip"+exempt+alice, "200 GET /ip"+exempt+alice)
}

func TestForwardAuthReadsOnlyItsProxysHeaders(t *testing.T) {
	const forwarded, original = "; X-Forwarded-Uri: %s; X-Forwarded-Method: GET", "; X-Original-URI: %s; X-Original-Method: GET"
	for mode, c := range map[string]struct{ own, other, refusal string }{
		"traefik": {forwarded, original, "429"},
		"caddy":   {forwarded, original, "429"},
		"nginx":   {original, forwarded, "403"},
	} {
		own, other := fmt.Sprintf(c.own, "/a?q"), fmt.Sprintf(c.other, "/b")
		from := func(chain string) string { return " GET /b; X-Forwarded-For: " + chain }
		expect(t, start(t, with(`"trustedProxies": ["10.0.0.0/8"]`, oneRule), "-mode", mode).URL,
			"200"+from("203.0.113.1")+own,
			c.refusal+from("192.0.2.9, 203.0.113.1, 10.0.0.1")+own+other+"; X-Original-Path: /b; X-Real-IP: 192.0.2.9"+bob,
			"200"+from("203.0.113.2")+own,
			"400"+from("203.0.113.3")+other, "400 GET /"+own)
	}
}

func TestUpstream(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("RateLimit-Remaining", "7")
		fmt.Fprint(w, r.RequestURI, " for ", r.Header.Get("X-Forwarded-For"))
	}))
	defer backend.Close()
	s := start(t, oneRule, "-upstream", backend.URL)

	reply := ask(t, "GET", s.URL+"/a?q=1", "", "X-Forwarded-For: 192.0.2.1")
	assert.Equal(t, "/a?q=1 for 127.0.0.1", reply.Body)
	assert.Equal(t, []string{"0"}, reply.Header.Values("RateLimit-Remaining"))
	expect(t, s.URL, "429 GET //A; X-Original-Path: /b"+bob, "200 GET /b")

	trusting := start(t, `{"trustedProxies": ["127.0.0.1"]}`, "-upstream", backend.URL)
	assert.Equal(t, "/ for 192.0.2.1, 127.0.0.1", ask(t, "GET", trusting.URL, "", "X-Forwarded-For: 192.0.2.1").Body)
	backend.Close()
	expect(t, s.URL, "502 GET /b")
}

func TestInstancesShareAStorage(t *testing.T) {
	for kind, url := range map[string]func(*testing.T) string{
		"redis":     func(t *testing.T) string { return "redis://" + testserver.Redis(t).Addr + "/2" },
		"cluster":   func(t *testing.T) string { return "redis+cluster://" + testserver.RedisCluster(t)[0].Addr },
		"memcached": func(t *testing.T) string { return "memcached://" + testserver.Memcached(t).Addr },
	} {
		t.Run(kind, func(t *testing.T) {
			flags := []string{"-storage", url(t), "-storage-timeout", "10s"}
			expect(t, start(t, oneRule, flags...).URL, "200 GET /a"+alice)
			expect(t, start(t, oneRule, flags...).URL, "429 GET /a"+alice, "200 GET /a"+bob)
			expect(t, start(t, oneRule, append(flags, "-name", "other")...).URL, "200 GET /a"+alice)
		})
	}
}

func TestStoragesInTheProcess(t *testing.T) {
	for _, kind := range []string{"memory", "ristretto"} {
		s := start(t, oneRule, "-storage", kind)
		expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice, "200 GET /a"+bob)
		assert.Equal(t, 2, s.Metric("ratelimiter_keys"), kind)
	}
	s := start(t, oneRule, "-max-keys", "1")
	expect(t, s.URL, "200 GET /a"+alice, "503 GET /a"+bob, "429 GET /a"+alice)
	assert.Equal(t, 1, s.Metric("ratelimiter_keys_refused_total"))
}

func TestOutage(t *testing.T) {
	s := servicetest.New(t, oneRule)
	t.Cleanup(func() { assert.Contains(t, s.Log(), "closed before the charges and blocks of 1 keys could be written") })
	serveUntilExit(t, s, map[string]string{"RATELIMITER_STORAGE": "redis://:s3cret@" + testserver.FreeAddr(t) + "\n"}, s.Flags(), 1)
	expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice)
	assert.Equal(t, 2, s.Metric("ratelimiter_degraded_decisions_total"))
	assert.Positive(t, s.Metric("ratelimiter_storage_errors_total"))
	_, table := showOf(t, s, "bob")
	assert.Contains(t, table, "The storage is down")
	assert.NotContains(t, table, "Nothing is stored")

	s.Replace(with(`"onFailure": "closed"`, oneRule))
	s.Await("reloaded")
	_, table = showOf(t, s, "bob")
	assert.Regexp(t, `\na +- +- `, table)
	assert.NotRegexp(t, "/v1/reset|Nothing is stored", table)
	expect(t, s.URL, "503 GET /a"+bob, "200 GET /b"+bob)
	assert.Equal(t, http.StatusServiceUnavailable, call(t, s, "reset", `"rule": "a", "key": "bob"`).Status)
	s.Await("the storage is down")
	assert.NotRegexp(t, "s3cret|alice|bob", s.Log())
}

func TestASettlementThatIsKeptThroughAnOutageIsNoError(t *testing.T) {
	redis := testserver.Redis(t)
	s := servicetest.New(t, routes(`"name": "a", "route": "/a", "limit": 10`))
	serve(t, s, map[string]string{"RATELIMITER_STORAGE": "redis://" + redis.Addr}, s.Flags())
	const who = `"rule": "a", "key": "alice"`
	taken := succeed(t, s, "take", who)

	redis.Freeze()
	for range 5 { // after so many timeouts the instance sends nothing more, so it knows that Redis lacks the settlement
		succeed(t, s, "take", `"rule": "a", "key": "bob"`)
	}
	assert.Contains(t, s.Log(), "the storage is down; the failure policy decides", "though a request met the outage before a check did")
	reply := call(t, s, "settle", who+`, "cost": 4, "receipt": "`+taken.Receipt+`"`)
	assert.Equal(t, http.StatusOK, reply.Status)
	assert.JSONEq(t, `{"ok": true, "degraded": true}`, reply.Body)
	const carol = `"rule": "a", "key": "carol"`
	assert.JSONEq(t, `{"ok": true, "degraded": true}`, call(t, s, "block", carol+`, "duration": "1h"`).Body)
	s.Await(`msg=blocked rule=a .* manual=true`)
	assert.Len(t, topOf(t, s)[0].Blocked, 1)
	assert.Contains(t, call(t, s, "reset", `"rule": "a", "key": "dave"`).Body, "repeat the reset")
	redis.Thaw()

	other := servicetest.New(t, routes(`"name": "a", "route": "/a", "limit": 10`))
	serve(t, other, map[string]string{"RATELIMITER_STORAGE": "redis://" + redis.Addr}, other.Flags())
	assert.Eventually(t, func() bool { return succeed(t, other, "peek", who).Remaining == 6 }, 10*time.Second, 10*time.Millisecond)
}

func TestReloads(t *testing.T) {
	limit := func(n int) string { return routes(fmt.Sprintf(`"name": "a", "route": "/a", "limit": %d`, n)) }
	s := start(t, limit(1))
	expect(t, s.URL, "200 GET /a"+alice)
	reloaded := func(times int) { s.Await(fmt.Sprintf("(?s)(msg=reloaded.*){%d}", times)) }

	s.Replace(limit(2))
	reloaded(1)
	expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice)

	s.Replace("{\n\"routes\": [{\"limt\": 1}]}")
	s.Await(`keeping the old rules.*line 2: unknown field`)
	require.NoError(t, os.Remove(s.File))
	s.Await(`keeping the old rules.*open `)
	expect(t, s.URL, "429 GET /a"+alice)
	assert.Equal(t, 2, s.Metric(`ratelimiter_reloads_total{result="error"}`))

	// A ConfigMap's file is a link through a linked directory, which is swapped.
	dir := filepath.Dir(s.File)
	require.NoError(t, os.Symlink(filepath.Join("..data", "rules.json"), s.File))
	for n := 3; n <= 4; n++ {
		version := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(version, "rules.json"), []byte(limit(n)), 0o600))
		require.NoError(t, os.Symlink(version, filepath.Join(dir, "..next")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
		reloaded(n - 1)
		expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice)
	}
	const allowed = `ratelimiter_decisions_total{outcome="allowed",rule="a"}`
	assert.Equal(t, 4, s.Metric(allowed))

	require.NoError(t, os.WriteFile(s.File, []byte("{}"), 0o600))
	reloaded(4)
	expect(t, s.URL, "200 GET /a"+alice)
	assert.Equal(t, -1, s.Metric(allowed), "a rule's metrics go with it")
}

func TestMetricsAndLogsHoldNoKeys(t *testing.T) {
	file := routes(`"name": "a \"b\"", "route": "/a/*", "limit": 1, "block": "1h"`, `"name": "s", "route": "/s", "limit": 0, "shadow": true`)
	s := start(t, file, "-log-decisions")
	expect(t, s.URL, "200 GET /a/alice"+alice, "429 GET /a"+alice, "429 GET /a"+alice, "200 GET /s"+alice, "400 GET /")
	for series, want := range map[string]int{
		`decisions_total{outcome="allowed",rule="a \"b\""}`: 1,
		`decisions_total{outcome="denied",rule="a \"b\""}`:  1,
		`decisions_total{outcome="blocked",rule="a \"b\""}`: 1,
		`decisions_total{outcome="shadow_denied",rule="s"}`: 1,
		"decision_duration_seconds_count":                   4,
		"bad_requests_total":                                1,
		"rules":                                             2,
	} {
		assert.Equal(t, want, s.Metric("ratelimiter_"+series), series)
	}
	assert.Regexp(t, `(?s)decision status=429 rule="a \\"b\\"" remaining=0 latency=\d.*would have refused" rule=s`, s.Log())
	assert.NotContains(t, s.Log()+ask(t, "GET", s.Admin+"/metrics", "").Body, "alice")

	quiet := start(t, file)
	expect(t, quiet.URL, "200 GET /a"+alice)
	assert.NotContains(t, quiet.Log(), "decision")
}
