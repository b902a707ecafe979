package rules_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/rules"
)

// loginRules has the manual's recipe, beside a rule for the whole site.
const loginRules = `{"routes": [
	{"name": "site", "route": "/*", "limit": 1000, "interval": "1h"},
	{"name": "login by address", "route": "/login", "methods": "POST", "key": "ip",
	 "algorithm": "SlidingWindowLog", "limit": "20/15m", "countStatus": 401},
	{"name": "login by account", "route": "/login", "methods": "POST", "key": "body:user", "headers": "none",
	 "algorithm": "SlidingWindowLog", "limit": "5/15m", "countStatus": 401, "block": "15m", "maxBlock": "1d"}]}`

var checkPassword = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), "sesame") {
		w.WriteHeader(http.StatusUnauthorized)
	}
})

func logIn(h http.Handler, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(body)))
	return w
}

func TestTheLoginRecipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, _ := start(t, loginRules, rules.Options{})
		h := limiter.Handler(checkPassword)
		guessFiveTimes := func() {
			for _, guess := range []string{`{"user": "alice"}`, `{"USER": " Alice"}`, `user=%61lice`, `{"user": "x", "user": "alice"}`, `user[]=alice`} {
				require.Equal(t, 200, logIn(h, "user=alice&password=sesame").Code)
				w := logIn(h, guess)
				require.Equal(t, 401, w.Code)
				assert.Empty(t, w.Header(), "nothing tells how many tries are left")
			}
		}
		for _, block := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour} {
			guessFiveTimes()
			time.Sleep(time.Minute)
			refusal := logIn(h, "user=alice&password=sesame")
			assert.Equal(t, fmt.Sprint((block - time.Minute).Seconds()), refusal.Header().Get("Retry-After"))
			assert.Empty(t, refusal.Header().Get("RateLimit-Limit"))
			assert.Equal(t, 200, logIn(h, "user=bob&password=sesame").Code)
			require.NoError(t, limiter.Update(parse(t, loginRules)))
			time.Sleep(block)
		}

		account, err := limiter.Bucket("login by account", "Alice", "")
		require.NoError(t, err)
		require.NoError(t, account.Reset(t.Context()))
		guessFiveTimes()
		assert.Equal(t, "900", logIn(h, "user=alice").Header().Get("Retry-After"))
		assert.Equal(t, 413, logIn(h, strings.Repeat(" ", 100_000)+`{"user": "alice"}`).Code)
		assert.NotEmpty(t, send(h, "GET /").Header().Get("RateLimit-Remaining"))
	})
}

func TestAReloadKnowsOfTheLoginsUnderWay(t *testing.T) {
	limiter, _ := start(t, loginRules, rules.Options{})
	var underWay []rules.Decision
	for range 4 {
		underWay = append(underWay, limiter.Check(httptest.NewRequest(http.MethodPost, "/login?user=alice", nil)))
	}
	require.NoError(t, limiter.Update(parse(t, loginRules)))
	assert.Equal(t, 401, logIn(limiter.Handler(checkPassword), "user=alice").Code)
	for _, d := range underWay {
		limiter.Settle(nil, d, http.StatusOK)
	}
	assert.Equal(t, 200, logIn(limiter.Handler(checkPassword), "user=alice&password=sesame").Code)
}

func TestOnlyTheRuleThatCannotTellItsKeyIsHeardOf(t *testing.T) {
	var heard []string
	limiter, _ := start(t, loginRules, rules.Options{OnDecision: func(d rules.Decision) { heard = append(heard, fmt.Sprint(d.Rule, " ", d.Status)) }})
	assert.Equal(t, 400, logIn(limiter.Handler(checkPassword), `{"user": `).Code)
	assert.Equal(t, []string{"login by account 400"}, heard)
}

func TestAShadowRuleLeavesNoBlockBehind(t *testing.T) {
	const rule = hourly + `"route": "/", "block": "1d", "algorithm": "FixedWindow", `
	limiter, h := start(t, routes(rule+`"limit": 2, "shadow": true`), rules.Options{})
	expect(t, h, "200 GET /", "200 GET /", "200 GET /", "200 GET /")
	require.NoError(t, limiter.Update(parse(t, routes(rule+`"limit": 100`))))
	expect(t, h, "200 GET /")
}

func TestOverridesByDigestAndRange(t *testing.T) {
	const digestOfTest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
	_, h := start(t, routes(
		hourly+`"route": "/token", "key": "bearer", "limit": 0, "overrides": {"sha256:`+digestOfTest+`": {"limit": 1}}`,
		hourly+`"route": "/address", "key": "ip", "limit": 0, "overrides": {"10.0.0.0/8": {"limit": 1}, "2001:db8::/32": {"limit": 1}}`,
	), rules.Options{})
	expect(t, h, "200 GET /token; Authorization=bearer test", "429 GET /token; Authorization=Bearer test", "429 GET /token; Authorization=Bearer other",
		"200 GET /address; peer=10.0.0.1:1", "200 GET /address; peer=10.0.0.2:1", "429 GET /address; peer=10.0.0.2:1",
		"200 GET /address; peer=[2001:db8:1::1]:1", "429 GET /address; peer=11.0.0.1:1")
}

func TestARefusalInJSONAndADecisionInTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, _ := start(t, `{"refusalFormat": "json", "routes": [{"name": "api", "route": "/", "limit": "1/min", "message": "slow down"}]}`, rules.Options{})
		h := limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			d, _ := httplimit.DecisionOf(r)
			fmt.Fprint(w, d.Name, " ", d.Result.Used)
		}))
		assert.Equal(t, "api 1", send(h, "GET /").Body.String())
		refusal := send(h, "GET /")
		assert.Equal(t, "application/json", refusal.Header().Get("Content-Type"))
		assert.JSONEq(t, `{"error": "slow down", "retryAfter": 60}`, refusal.Body.String())
	})
}
