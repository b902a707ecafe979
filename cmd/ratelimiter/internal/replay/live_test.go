package replay

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/rules"
)

// A visit is a request, with the response that it gets if it is allowed.
type visit struct {
	at, takes                   time.Duration
	client, method, path, token string
	status                      int
}

var bubbleEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// randomVisits come in bursts, from a few clients. No two things happen at the same
// instant, since a live server would do those in either order.
func randomVisits(seed uint64, n int) []visit {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	visits, at := make([]visit, n), time.Duration(0)
	for i := range visits {
		at += time.Duration(1+random.IntN([]int{5, 50, 50, 2000}[random.IntN(4)]))*time.Millisecond + time.Microsecond
		visits[i] = visit{
			at: at, takes: time.Duration(random.IntN(900))*time.Millisecond + 500*time.Microsecond,
			client: pick("192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "198.51.100.7"),
			method: pick("GET", "GET", "POST"), path: pick("/login", "/api/a", "/API//b", "/export", "/"),
			token: pick("one", "one", "two", "partner", ""), status: []int{200, 401}[random.IntN(2)],
		}
	}
	return visits
}

// caddyLog is in the order in which the responses ended.
func caddyLog(visits []visit) string {
	var log strings.Builder
	for _, v := range slices.SortedFunc(slices.Values(visits), func(a, b visit) int { return cmp.Compare(a.at+a.takes, b.at+b.takes) }) {
		end, headers := bubbleEpoch.Add(v.at+v.takes), "{}"
		if v.token != "" {
			headers = fmt.Sprintf(`{"X-Api-Key":[%q]}`, v.token)
		}
		fmt.Fprintf(&log, `{"level":"info","ts":%d.%09d,"logger":"http.log.access","msg":"handled request",`+
			`"request":{"remote_ip":%q,"method":%q,"host":"example.com","uri":%q,"headers":%s},"duration":%.6f,"status":%d}`+"\n",
			end.Unix(), end.Nanosecond(), v.client, v.method, v.path, headers, v.takes.Seconds(), v.status)
	}
	return log.String()
}

type decision struct {
	Allowed bool
	At      time.Duration
}

// live returns the middleware's decisions by the time of arrival, and how many requests each rule refused.
func live(t *testing.T, file string, visits []visit) (decisions map[time.Duration]decision, refusedBy map[string]int) {
	decisions, refusedBy = map[time.Duration]decision{}, map[string]int{}
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		set, err := rules.Parse("rules", []byte(file))
		require.NoError(t, err)
		limiter, err := rules.New(set, rules.Options{OnDecision: func(d rules.Decision) {
			mu.Lock()
			defer mu.Unlock()
			if !d.Result.Allowed {
				refusedBy[d.Rule]++
			}
		}})
		require.NoError(t, err)
		defer limiter.Close()

		var requests sync.WaitGroup
		for _, v := range visits {
			requests.Go(func() {
				time.Sleep(v.at)
				r := httptest.NewRequest(v.method, v.path, nil)
				if r.RemoteAddr = v.client; v.token != "" {
					r.Header.Set("X-Api-Key", v.token)
				}
				var d decision
				limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					d = decision{true, time.Since(bubbleEpoch)}
					time.Sleep(v.takes)
					w.WriteHeader(v.status)
				})).ServeHTTP(httptest.NewRecorder(), r)
				mu.Lock()
				defer mu.Unlock()
				decisions[v.at] = cmp.Or(d, decision{false, time.Since(bubbleEpoch)})
			})
		}
		requests.Wait()
	})
	return decisions, refusedBy
}

func replayed(t *testing.T, file, log string) (*report.Report, map[time.Duration]decision) {
	t.Helper()
	decisions := map[time.Duration]decision{}
	opts := Options{Logs: []string{"-"}, Stdin: bufio.NewReader(strings.NewReader(log))}
	opts.onDecision = func(r *accesslog.Request, allowed bool, at int64) {
		decisions[time.Unix(0, r.Time).Sub(bubbleEpoch)] = decision{allowed, time.Unix(0, at).Sub(bubbleEpoch)}
	}
	if file != "" {
		var err error
		opts.Rules, err = rulefile.Read("rules", strings.NewReader(file))
		require.NoError(t, err)
	}
	result, err := Run(t.Context(), opts)
	require.NoError(t, err)
	_, err = json.Marshal(result)
	require.NoError(t, err)
	return result, decisions
}

func fileOf(routes ...string) string { return `{"routes": [{` + strings.Join(routes, "}, {") + `}]}` }

func TestAReplayDecidesAsTheLiveLimiterDid(t *testing.T) {
	const (
		login  = `"name": "login", "route": "/login", "key": "ip", "algorithm": "SlidingWindowLog", "limit": 2, "interval": "20s", "countStatus": [401], "block": "30s"`
		api    = `"name": "api", "route": "/api/*", "key": "header:X-Api-Key", "limit": 10, "interval": "30s", "costs": {"POST": 3}, "overrides": {"partner": {"limit": 20}}`
		export = `"name": "export", "route": "/export", "key": "global", "algorithm": "InFlight", "limit": 1`
		site   = `"name": "site", "route": "/*", "key": "ip", "algorithm": "SlidingWindowCounter", "limit": 8, "interval": "10s"`
		shadow = `"name": "shadow", "route": "/*", "key": "global", "algorithm": "FixedWindow", "limit": 5, "interval": "5s", "shadow": true, "block": "7s"`
		quota  = `"name": "quota", "route": "/*", "key": "ip", "algorithm": "CalendarWindow", "limit": 15, "interval": "1m"`
		wait   = `, "wait": "3s"`
	)
	files := map[string]string{
		"every algorithm together": fileOf(login, api, export, site, shadow, quota),
		"an exempt client":         strings.Replace(fileOf(site), "{", `{"exempt": ["192.0.2.2"],`, 1),
		"held requests":            fileOf(api + wait),
		"held, and then blocked":   fileOf(site + wait + `, "block": "9s"`),
		"held in flight":           fileOf(export + `, "wait": "400ms"`),
		"held beside other rules":  fileOf(login, api+wait, site, shadow),
	}
	for name, file := range files {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3) {
				visits := randomVisits(seed, 450)
				want, refusedBy := live(t, file, visits)
				result, got := replayed(t, file, caddyLog(visits))
				for _, v := range visits {
					require.Equal(t, want[v.at], got[v.at], "seed %d: %+v", seed, v)
				}
				for _, rule := range result.Rules {
					assert.Equal(t, refusedBy[rule.Name], rule.Refused, rule.Name)
					assert.Positive(t, rule.Refused, rule.Name)
				}
			}
		})
	}
}
