package throttle_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// A provider counts a request as it arrives. It returns whether it is served, and a function for its headers
// as they are when that is called.
type provider func(r *http.Request) (served bool, headers func() []string)

// A quota is one of a provider's limits.
type quota struct {
	count meter
	speak dialect
	cost  func(*http.Request) int // nil means 1
}

// provide charges all the quotas or none. Its Retry-After is for quotas that refill evenly.
func provide(retryAfter bool, quotas ...quota) provider {
	return func(r *http.Request) (bool, func() []string) {
		costs, served, wait := make([]int, len(quotas)), true, 0.0
		for i, q := range quotas {
			if costs[i] = 1; q.cost != nil {
				costs[i] = q.cost(r)
			}
			if s := q.count(0); s.remaining < costs[i] {
				served, wait = false, max(wait, s.reset.Seconds()*float64(costs[i]-s.remaining)/float64(s.limit-s.remaining))
			}
		}
		for i := 0; served && i < len(quotas); i++ {
			quotas[i].count(costs[i])
		}
		return served, func() (headers []string) {
			if !served && retryAfter {
				headers = []string{"Retry-After", fmt.Sprint(math.Ceil(wait))}
			}
			for _, q := range quotas {
				headers = append(headers, q.speak(q.count(0))...)
			}
			return headers
		}
	}
}

// ours is our middleware, whose headers are always those of the request.
func ours(template *algorithms.Limiter, family httplimit.Headers) provider {
	handler := middleware(template, httplimit.Options{Headers: family})
	return func(r *http.Request) (bool, func() []string) {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		return w.Code == http.StatusOK, func() (headers []string) {
			for name := range w.Header() {
				headers = append(headers, name, w.Header().Get(name))
			}
			return headers
		}
	}
}

// A trial is 32 callers, and a provider that takes between two times to serve. It refuses at once.
type trial struct {
	shortest, longest time.Duration
	asOfAnswer        bool
	cost              func(*http.Request) int
	request           func(caller int, random *rand.Rand) (query, body string)
}

const warmUp, measured = time.Minute, 30 * time.Minute

// run returns the requests that were served after the first minute, and how many were refused.
func (tr trial) run(t *testing.T, server provider) (served []*http.Request, refused int) {
	random := rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	between := func(a, b time.Duration) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return a + time.Duration(random.Int64N(int64(b-a)+1))
	}
	time.Sleep(between(0, time.Minute)) // since Date and Unix times are rounded
	start := time.Now()
	base := roundTripFunc(func(r *http.Request) (*http.Response, error) {
		time.Sleep(between(5*time.Millisecond, 25*time.Millisecond))
		mu.Lock()
		ok, headers := server(r)
		resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: header(headers()...), Body: http.NoBody}
		if counts := time.Since(start) >= warmUp; counts && ok {
			served = append(served, r)
		} else if counts {
			refused++
		}
		mu.Unlock()
		if ok {
			resp.StatusCode = http.StatusOK
			time.Sleep(between(tr.shortest, tr.longest))
		}
		if tr.asOfAnswer {
			mu.Lock()
			resp.Header = header(headers()...)
			mu.Unlock()
		}
		resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
		time.Sleep(between(5*time.Millisecond, 25*time.Millisecond))
		return resp, nil
	})
	transport := &throttle.Transport{Limiter: limiter(math.MaxInt32, time.Second), Cost: tr.cost, Base: base}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(warmUp+measured, cancel)
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for own := rand.New(rand.NewPCG(3, uint64(caller))); ctx.Err() == nil; {
				var query, body string
				if tr.request != nil {
					query, body = tr.request(caller, own)
				}
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test/v1/call?"+query, strings.NewReader(body))
				req.Header.Set("User-Agent", "trial")
				if _, err := transport.RoundTrip(req); err != nil { //nolint:bodyclose // it has no body
					assert.ErrorIs(t, err, context.Canceled)
				}
			}
		})
	}
	wg.Wait()
	return served, refused
}

// eachTrial runs f for quick, slow and mixed answers, with the headers as of the request and as of the answer.
func eachTrial(t *testing.T, f func(*testing.T, trial)) {
	for _, took := range [][2]time.Duration{
		{20 * time.Millisecond, 20 * time.Millisecond}, {2 * time.Second, 8 * time.Second},
		{20 * time.Millisecond, 30 * time.Second}, {30 * time.Second, 30 * time.Second},
	} {
		for asOf, asOfAnswer := range map[string]bool{"request": false, "answer": true} {
			t.Run(fmt.Sprintf("%v to %v as of the %s", took[0], took[1], asOf), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { f(t, trial{shortest: took[0], longest: took[1], asOfAnswer: asOfAnswer}) })
			})
		}
	}
}

// check compares what was used with what the server allows in a minute, or with what the callers have time for.
func (tr trial) check(t *testing.T, calls, refused int, callsAMinute float64) {
	t.Helper()
	possible := min(callsAMinute, callers*60/((tr.shortest+tr.longest)/2+30*time.Millisecond).Seconds()) * measured.Minutes()
	t.Logf("used %.0f%%, refused %.1f%%", 100*float64(calls)/possible, 100*float64(refused)/float64(calls+refused))
	assert.Less(t, 100*refused, calls+refused, "refused")
	assert.Greater(t, float64(calls), 0.9*possible, "used")
}

func TestSlowAnswersUseTheRateAndAreNotRefused(t *testing.T) {
	const minute = time.Minute
	for name, c := range map[string]struct {
		aMinute float64
		server  func() provider
	}{
		"GitHub": {30, func() provider { return provide(false, quota{count: fixedWindow(30, minute, false), speak: gitHub}) }},
		"GitHub, long": {50, func() provider {
			return provide(false, quota{count: fixedWindow(500, 10*minute, false), speak: gitHub})
		}},
		"OpenAI": {30, func() provider {
			return provide(true, quota{count: steadyRefill(30, minute), speak: openAI("requests")})
		}},
		"Anthropic": {50, func() provider {
			return provide(true, quota{count: steadyRefill(50, minute), speak: anthropic("requests", 1)})
		}},
		"Discord": {60, func() provider {
			return provide(false, quota{count: fixedWindow(5, 5*time.Second, false), speak: discord})
		}},
		"Shopify":            {120, func() provider { return provide(true, quota{count: steadyRefill(40, 20*time.Second), speak: shopify}) }},
		"our token bucket":   {50, func() provider { return ours(algorithms.NewTokenBucket(50, minute, 50), httplimit.Standard) }},
		"our fixed window":   {50, func() provider { return ours(algorithms.NewFixedWindow(50, minute), httplimit.Standard) }},
		"our sliding log":    {50, func() provider { return ours(algorithms.NewSlidingWindowLog(50, minute), httplimit.Standard) }},
		"our bucket, IETF":   {50, func() provider { return ours(algorithms.NewTokenBucket(50, minute, 50), httplimit.IETF) }},
		"our bucket, GitHub": {50, func() provider { return ours(algorithms.NewTokenBucket(50, minute, 50), httplimit.GitHub) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachTrial(t, func(t *testing.T, tr trial) {
				served, refused := tr.run(t, c.server())
				tr.check(t, len(served), refused, c.aMinute)
			})
		})
	}
}

func TestInputAndOutputTokensAreCountedApart(t *testing.T) {
	for name, cost := range map[string]func(*http.Request) int{"known": costInQuery, "unknown": nil} {
		t.Run(name, func(t *testing.T) {
			eachTrial(t, func(t *testing.T, tr trial) {
				tr.cost = cost
				tr.request = func(_ int, random *rand.Rand) (string, string) { return strconv.Itoa(80_000 + random.IntN(40_001)), "" }
				served, refused := tr.run(t, provide(true,
					quota{steadyRefill(1000, time.Minute), anthropic("requests", 1), nil},
					quota{steadyRefill(800_000, time.Minute), anthropic("input-tokens", 1000), costInQuery},
					quota{steadyRefill(160_000, time.Minute), anthropic("output-tokens", 1000), func(*http.Request) int { return 1000 }}))
				tr.check(t, len(served), refused, 8)
			})
		})
	}
}

func TestEachModelHasItsOwnBudgets(t *testing.T) {
	limits := []int{30_000, 200_000}
	eachTrial(t, func(t *testing.T, tr trial) {
		var models []provider
		for _, limit := range limits {
			models = append(models, provide(true, quota{steadyRefill(limit, time.Minute), openAI("tokens"), func(*http.Request) int { return 8000 }}))
		}
		tr.request = func(caller int, _ *rand.Rand) (string, string) {
			return strconv.Itoa(caller % 2), fmt.Sprintf(`{"messages":[{"model":"a"}],"model":"m%d"}`, caller%2)
		}
		served, refused := tr.run(t, func(r *http.Request) (bool, func() []string) { return models[costInQuery(r)](r) })
		calls := make([]int, len(limits))
		for _, r := range served {
			calls[costInQuery(r)]++
		}
		tr.check(t, len(served), refused, 230.0/8)
		for model, limit := range limits {
			assert.Greater(t, float64(calls[model]), 0.9*float64(limit)/8000*measured.Minutes())
		}
	})
}

func TestAResetInTheWrongUnitHoldsNothingForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trial{shortest: 20 * time.Millisecond, longest: time.Second}
		served, refused := tr.run(t, provide(false, quota{count: fixedWindow(60, time.Minute, false), speak: func(s state) []string {
			return s.three("X-RateLimit-%s", strconv.FormatInt(s.reset.Milliseconds(), 10))
		}}))
		tr.check(t, len(served), refused, 60)
	})
}
