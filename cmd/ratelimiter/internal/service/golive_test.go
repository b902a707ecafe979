package service_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestEachRefusalIsLoggedWithoutItsSecrets(t *testing.T) {
	s := start(t, with(`"trustedProxies": "127.0.0.1"`, routes(
		`"name": "api", "route": "/api/*", "key": "header:X-Api-Key", "limit": 1, "block": "1d"`,
		`"name": "trial", "route": "/trial", "limit": 0, "shadow": true`,
		`"name": "hook", "route": "/hook/{token}", "key": "path:token", "limit": 0`,
	)), "-log-refusals", "-upstream", serveHTTP(t, http.NotFoundHandler()))
	const request = ` /api/a%0Ab?token=s3cret; X-Api-Key: s3cret; X-Forwarded-For: 192.0.2.7; X-Request-Id: r1 level="x"`
	expect(t, s.URL, "404 GET"+request, "429 POST"+request, "404 GET /trial", "429 GET /hook/s3cret")
	succeed(t, s, "take", `"rule": "api", "key": "s3cret"`)
	succeed(t, s, "block", `"rule": "api", "key": "s3cret", "duration": "2d"`)

	const key = `key=sha256:[0-9a-f]{8}`
	s.Await(`msg=blocked rule=api ` + key + ` for=24h0m0s manual=false\n`)
	s.Await(`msg=refused rule=api client=192.0.2.7 method=POST path=/api/a%0Ab request_id="r1 level=\\"x\\"" ` + key + ` wait=24h0m0s blocked=true\n`)
	s.Await(`msg="would have refused" rule=trial client=127.0.0.1 method=GET path=/trial request_id="" key=127.0.0.1 wait=never\n`)
	s.Await(`msg=refused rule=hook .* wait=never\n`)
	s.Await(`msg=refused rule=api ` + key + ` wait=\S+ blocked=true\n`)
	s.Await(`msg=blocked rule=api ` + key + ` for=48h0m0s manual=true\n`)
	assert.NotContains(t, s.Log(), "s3cret")
}

func TestAPathIsLoggedWithoutItsSecretsWhicheverRuleRefuses(t *testing.T) {
	s := start(t, routes(
		`"name": "hook", "route": "/hook/{token}", "key": "path:token", "limit": 100`,
		`"name": "all", "route": "/*", "key": "ip", "limit": 1`,
	), "-log-refusals")
	expect(t, s.URL, "200 GET /"+alice)
	for path, want := range map[string]string{
		"/hook/s3cret":                  `"\(holds the key\)"`,
		"/a/s3cret83kLq0ZmX71bbT2/edit": `/a/sha256:[0-9a-f]{8}/edit`,
		"/cust;jsessionid=s3cret/a;b":   `/cust/a`,
		"http://u:s3cret;@h/x":          `http://h/x`,
		"/subscription-plans/a@b.org":   `/subscription-plans/a@b.org`,
	} {
		expect(t, s.URL, "429 GET /; X-Original-Path: "+path+alice)
		s.Await(`msg=refused rule=all .* path=` + want + ` .* blocked=false\n`)
	}
	assert.NotContains(t, s.Log(), "s3cret")
}

func TestTheJSONLogEscapesWhatATerminalWouldObey(t *testing.T) {
	var out strings.Builder
	daemon.NewLogger(&out, slog.LevelInfo, true).Info("refused", "key", "é\u009b\u202e")
	assert.Contains(t, out.String(), `"key":"é\u009b\u202e"}`+"\n")
}

func TestAFloodOfRefusalsIsSampledAndHidesNoOtherKey(t *testing.T) {
	const flood = 1000
	s := servicetest.New(t, routes(`"name": "a", "route": "/a", "limit": 0`))
	t.Run("until it stops", func(t *testing.T) {
		serve(t, s, nil, s.Flags("-log-refusals", "-storage=memory"))
		for range flood {
			expect(t, s.URL, "429 GET /a"+alice)
		}
		expect(t, s.URL, "429 GET /a"+bob)
	})
	logged, leftOut := strings.Count(s.Log(), "key=alice"), 0
	for _, line := range regexp.MustCompile(`lines were left out" refusals=(\d+)`).FindAllStringSubmatch(s.Log(), -1) {
		n, err := strconv.Atoi(line[1])
		require.NoError(t, err)
		leftOut += n
	}
	assert.Less(t, logged, flood/4)
	assert.Equal(t, flood, logged+leftOut)
	assert.Contains(t, s.Log(), "key=bob")
}

func TestADayInShadowLeavesOnlyUsageBehind(t *testing.T) {
	file := func(limit int) string {
		return routes(fmt.Sprint(`"name": "a", "route": "/a", "block": "1d", "wait": "2h", "limit": `, limit))
	}
	storage := "-storage=file:" + filepath.Join(t.TempDir(), "usage.db")
	t.Run("in shadow", func(t *testing.T) {
		s := start(t, file(1), storage, "-shadow")
		s.Replace(file(2))
		s.Await("reloaded")
		expect(t, s.URL, "200 GET /a"+alice, "200 GET /a"+alice, "200 GET /a"+alice, "200 GET /a"+alice)
		assert.Equal(t, 2, s.Metric(`ratelimiter_decisions_total{outcome="shadow_denied",rule="a"}`))
	})
	assert.Equal(t, verdict{Allowed: true, Remaining: 98}, succeed(t, start(t, file(100), storage), "peek", `"rule": "a", "key": "alice"`))
}

func TestGaugesFollowTheStorageAndTheFile(t *testing.T) {
	redis := testserver.Redis(t)
	s := start(t, oneRule, "-storage", "redis://"+redis.Addr)
	become := func(up, unwritten, reloaded int) {
		t.Helper()
		require.True(t, servicetest.Eventually(func() bool {
			return s.Metric("ratelimiter_storage_up") == up && s.Metric("ratelimiter_unwritten_keys") == unwritten && s.Metric("ratelimiter_last_reload_successful") == reloaded
		}), s.Log())
	}
	become(1, 0, 1)
	s.Replace("{")
	become(1, 0, 0)
	s.Replace(oneRule)
	redis.Kill()
	become(0, 0, 1) // with no request to find it out
	expect(t, s.URL, "200 GET /a"+alice, "200 GET /a"+bob)
	become(0, 2, 1)
	redis.Start()
	become(1, 0, 1)
	s.Await("the storage is back")
}

func TestABodyKeyBehindTheProxy(t *testing.T) {
	s := start(t, routes(`"route": "/*", "key": "body:user", "limit": 1, "countStatus": 401, "block": "1d"`), "-upstream", unauthorizedAt401(t))
	status := func(path, body string) int { return ask(t, "POST", s.URL+path, body).Status }
	assert.Equal(t, []int{200, 401, 429, 200, 413}, []int{
		status("/", "user=alice"), status("/401", `{"user": "Alice"}`), status("/", "user=alice"), status("/", "user=bob"), status("/", strings.Repeat("a", 100_000)),
	})
}
