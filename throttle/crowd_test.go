package throttle_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/throttle"
)

const callers = 32

// crowd keeps 32 callers busy. It returns the cost that was served, and the refusals of all
// but each caller's first request, which may leave before any answer has come.
func crowd(t *testing.T, through http.RoundTripper, url string, d time.Duration, cost func() int) (served, refused int) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var servedSum, refusedSum atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for first := true; ; first = false {
				n := cost()
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url+"?"+strconv.Itoa(n), nil)
				resp, err := through.RoundTrip(req)
				if err != nil {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
				if resp.StatusCode == http.StatusOK {
					servedSum.Add(int64(n))
				} else if !first {
					refusedSum.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(servedSum.Load()), int(refusedSum.Load())
}

func one() int { return 1 }

// proveAgainst runs a crowd for 12 periods, with a limit ten times the server's: once evenly spaced and once in bursts.
func proveAgainst(t *testing.T, limit int, per time.Duration, percent int, server func() http.Handler) {
	const periods = 12
	for name, burst := range map[string]int{"spaced": 1, "bursts": 10 * limit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(rand.N(time.Second)) // since Date and Unix times are rounded
				tooHigh := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(10*limit, per, burst), 0, ratelimiter.NewInMemoryStorage())
				served, refused := crowd(t, &throttle.Transport{Limiter: tooHigh, Base: serveInMemory(t, server())}, "http://api.test", periods*per, one)
				t.Logf("served %d%%", 100*served/(periods*limit))
				assert.LessOrEqual(t, refused, served/100)
				assert.GreaterOrEqual(t, served, periods*limit*percent/100)
			})
		})
	}
}

func TestACrowdIsSeldomRefusedByAnAPI(t *testing.T) {
	const limit, per = 40, 20 * time.Second
	aligned := func() meter { return fixedWindow(limit, per, true) }
	opening := func() meter { return fixedWindow(limit, per, false) }
	steady := func() meter { return steadyRefill(limit, per) }
	sliding := func() meter { return slidingLog(limit, per) }
	for name, c := range map[string]struct {
		meter func() meter
		speak dialect
	}{
		"GitHub": {opening, gitHub}, "OpenAI": {steady, openAI("requests")}, "Anthropic": {steady, anthropic("requests", 1)},
		"Discord": {opening, discord}, "Shopify": {steady, shopify}, "X": {opening, twitter}, "Reddit": {aligned, reddit},
		"GitLab": {aligned, gitLab}, "Envoy": {aligned, envoy}, "milliseconds": {opening, unixMillis},
		"draft 6": {opening, draft6}, "draft 7": {aligned, draft7}, "draft 10": {opening, draft10}, "draft 12": {opening, draft12},
		"OpenAI's headers on a window": {opening, openAI("requests")}, "reset of the oldest": {sliding, draft6},
	} {
		t.Run(name, func(t *testing.T) {
			proveAgainst(t, limit, per, 90, func() http.Handler { return api(c.meter(), c.speak) })
		})
	}
}

func TestACrowdIsSeldomRefusedInShortWindows(t *testing.T) {
	for name, server := range map[string]func() http.Handler{
		"GitHub":    func() http.Handler { return api(fixedWindow(20, time.Second, true), gitHub) },
		"Envoy":     func() http.Handler { return api(fixedWindow(20, time.Second, true), envoy) },
		"Discord":   func() http.Handler { return api(fixedWindow(20, time.Second, false), discord) },
		"OpenAI":    func() http.Handler { return api(steadyRefill(20, time.Second), openAI("requests")) },
		"Anthropic": func() http.Handler { return api(steadyRefill(20, time.Second), anthropic("requests", 1)) },
	} {
		t.Run(name, func(t *testing.T) { proveAgainst(t, 20, time.Second, 90, server) })
	}
}

func middleware(template *algorithms.Limiter, opts httplimit.Options) http.Handler {
	opts.Key = httplimit.Header("User-Agent")
	l := ratelimiter.NewBucketLimiter(template, 0, ratelimiter.NewInMemoryStorage())
	return httplimit.New(l, opts).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func TestACrowdIsSeldomRefusedByOurMiddleware(t *testing.T) {
	const limit, per = 50, 20 * time.Second
	for family, headers := range map[string]httplimit.Headers{
		"Standard": httplimit.Standard, "GitHub": httplimit.GitHub, "IETF": httplimit.IETF, "Tollbooth": httplimit.Tollbooth,
		"all": httplimit.Standard | httplimit.GitHub | httplimit.IETF | httplimit.Tollbooth,
	} {
		for algorithm, template := range map[string]*algorithms.Limiter{
			"token bucket": algorithms.NewTokenBucket(limit, per, limit), "fixed window": algorithms.NewFixedWindow(limit, per),
			"sliding log": algorithms.NewSlidingWindowLog(limit, per), "sliding counter": algorithms.NewSlidingWindowCounter(limit, per),
		} {
			t.Run(family+"/"+algorithm, func(t *testing.T) {
				percent := 90
				if algorithm == "sliding counter" && (headers == httplimit.Standard || headers == httplimit.GitHub) {
					percent = 45 // its reset is two periods away, and these headers are those of a fixed window that long
				}
				proveAgainst(t, limit, per, percent, func() http.Handler { return middleware(template, httplimit.Options{Headers: headers}) })
			})
		}
	}
}

func TestACrowdKeepsToABudgetOfTokens(t *testing.T) {
	const limit, per, periods = 100_000, 20 * time.Second, 10
	for name, speak := range map[string]dialect{"OpenAI": openAI("tokens"), "Anthropic": anthropic("input-tokens", 1000)} {
		for costs, cost := range map[string]func(*http.Request) int{"known": costInQuery, "unknown": nil} {
			t.Run(name+"/"+costs, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					transport := &throttle.Transport{Limiter: limiter(10*limit, per), Cost: cost, Base: serveInMemory(t, api(steadyRefill(limit, per), speak))}
					served, refused := crowd(t, transport, "http://api.test", periods*per, func() int { return 1000 + rand.N(1000) })
					t.Logf("served %d%%", 100*served/(periods*limit))
					assert.Zero(t, refused)
					assert.GreaterOrEqual(t, served, periods*limit*9/10)
				})
			})
		}
	}
}

func TestACrowdKeepsToALimitInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(4, time.Minute), 0, ratelimiter.NewInMemoryStorage())
		server := httplimit.New(l, httplimit.Options{Key: httplimit.Header("User-Agent"), Headers: httplimit.IETF}).
			Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }))
		served, refused := crowd(t, &throttle.Transport{Limiter: limiter(1000, time.Second), Base: serveInMemory(t, server)}, "http://api.test", time.Minute, one)
		assert.Zero(t, refused)
		assert.GreaterOrEqual(t, served, 4*60*9/10)
	})
}

// A busy machine can only lower the use, so here it is enough that the second window is reached.
func TestACrowdIsNeverRefusedOverSockets(t *testing.T) {
	server := httptest.NewServer(api(fixedWindow(50, time.Second, false), discord))
	defer server.Close()
	served, refused := crowd(t, throttle.NewHTTPClient(500).Client.Transport, server.URL, 2500*time.Millisecond, one)
	t.Logf("served %d of 150", served)
	assert.Zero(t, refused)
	assert.Greater(t, served, 50)
}

// What remains of such a limit goes up and down, with a reset that is always a second away.
func TestALimitInFlightThatLooksLikeAWindow(t *testing.T) {
	for limit, percent := range map[int]int{3 * callers: 90, callers + 8: 40} {
		synctest.Test(t, func(t *testing.T) {
			l := ratelimiter.NewBucketLimiter(algorithms.NewInFlight(limit, time.Minute), 0, ratelimiter.NewInMemoryStorage())
			server := httplimit.New(l, httplimit.Options{Key: httplimit.Header("User-Agent")}).
				Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(70 * time.Millisecond) }))
			served, refused := crowd(t, &throttle.Transport{Limiter: limiter(1000, time.Second), Base: serveInMemory(t, server)}, "http://api.test", 10*time.Second, one)
			assert.Zero(t, refused)
			assert.GreaterOrEqual(t, served, callers*percent, "each caller has time for 100 requests")
		})
	}
}

func TestACrowdIsSeldomRefusedByASmallSlidingCounter(t *testing.T) {
	const limit, per = 5, 20 * time.Second
	proveAgainst(t, limit, per, 70, func() http.Handler {
		return middleware(algorithms.NewSlidingWindowCounter(limit, per), httplimit.Options{Headers: httplimit.IETF})
	})
}
