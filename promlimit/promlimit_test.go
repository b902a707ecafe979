package promlimit_test

import (
	"context"
	"errors"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/promlimit"
	"github.com/ratelimiter/ratelimiter/rules"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// expect checks that a scrape has these series, and returns all of it.
func expect(t *testing.T, c *promlimit.Collector, series ...string) string {
	t.Helper()
	registry, scrape := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	require.NoError(t, registry.Register(c))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, line := range series {
		assert.Contains(t, scrape.Body.String(), "\nratelimiter_"+line+"\n")
	}
	return scrape.Body.String()
}

func oneAnHour(t testing.TB, opts ratelimiter.Options) *ratelimiter.BucketLimiter {
	t.Helper()
	l, err := ratelimiter.New(rate.NewLimiter(rate.Every(time.Hour), 1), opts)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func TestOutcomesOfALimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, heard := promlimit.NewCollector(), 0
		alice := oneAnHour(t, c.LimiterOptions("a", ratelimiter.Options{OnDecision: func(string, ratelimiter.Result, error) { heard++ }})).GetOrAdd("alice")
		expect(t, c, `decisions_total{outcome="error",rule="a"} 0`, "degraded_decisions_total 0", "storage_errors_total 0", "keys 0")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.True(t, alice.Allow())
		assert.False(t, alice.Allow())
		assert.ErrorIs(t, alice.Wait(ctx), context.DeadlineExceeded)
		_, err := alice.Take(ctx, 2)
		assert.ErrorIs(t, err, ratelimiter.ErrCostTooLarge)
		_, err = alice.Take(ctx, -1)
		assert.ErrorIs(t, err, ratelimiter.ErrInvalidCost)
		require.NoError(t, alice.Block(ctx, time.Hour))
		assert.False(t, alice.Allow())

		assert.Equal(t, 6, heard)
		assert.NotContains(t, expect(t, c, "keys 1",
			`decisions_total{outcome="allowed",rule="a"} 1`, `decisions_total{outcome="denied",rule="a"} 3`,
			`decisions_total{outcome="blocked",rule="a"} 1`, `decisions_total{outcome="error",rule="a"} 1`), "alice")
	})
}

func TestSeveralLimitersCountEachStorageOnce(t *testing.T) {
	c, shared := promlimit.NewCollector(), ratelimiter.NewInMemoryStorage()
	oneAnHour(t, c.LimiterOptions("a", ratelimiter.Options{Storage: shared})).GetOrAdd("k").Allow()
	oneAnHour(t, c.LimiterOptions("a", ratelimiter.Options{Storage: shared})).GetOrAdd("k").Allow()
	oneAnHour(t, c.LimiterOptions("b\xff", ratelimiter.Options{})).GetOrAdd("k").Allow()
	c.LimiterOptions("never made", ratelimiter.Options{Storage: (*memory.Storage)(nil)})
	expect(t, c, "keys 3", `decisions_total{outcome="allowed",rule="a"} 2`, "decisions_total{outcome=\"allowed\",rule=\"b\uFFFD\"} 1")
}

func TestStorageErrorsAreStillLoggedOrHeard(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)

	c := promlimit.NewCollector()
	overfill := func(opts ratelimiter.Options) {
		opts.Storage = memory.New(memory.Options{MaxKeys: 1})
		l := oneAnHour(t, c.LimiterOptions("a", opts))
		assert.True(t, l.GetOrAdd("alice").Allow())
		assert.False(t, l.GetOrAdd("bob").Allow())
	}
	var heard error
	overfill(ratelimiter.Options{OnError: func(err error) { heard = err }})
	assert.ErrorIs(t, heard, ratelimiter.ErrFull)
	assert.Empty(t, logged.String())

	overfill(ratelimiter.Options{Name: "logins"})
	assert.Contains(t, logged.String(), "storage trouble limiter=logins")
	expect(t, c, "storage_errors_total 2", "keys_refused_total 2", `decisions_total{outcome="error",rule="a"} 2`)
}

type unreachable struct{ ratelimiter.Storage }

func (unreachable) Load(context.Context, string) (ratelimiter.Record, error) {
	return ratelimiter.Record{}, errors.New("no route")
}

func TestAnOutage(t *testing.T) {
	c := promlimit.NewCollector()
	opts := ratelimiter.Options{Storage: unreachable{ratelimiter.NewInMemoryStorage()}, OnFailure: ratelimiter.FailOpen, OnError: func(error) {}}
	assert.True(t, oneAnHour(t, c.LimiterOptions("a", opts)).GetOrAdd("k").Allow())
	assert.NotContains(t, expect(t, c, "degraded_decisions_total 1"), "ratelimiter_keys")
}

func TestOutcomesOfRules(t *testing.T) {
	parse := func(name string) *rules.Set {
		set, err := rules.Parse("test", []byte(`{"routes": [
			{"name": "`+name+`", "route": "/a", "limit": 1, "interval": "1h", "block": "1h"},
			{"name": "s", "route": "/s", "limit": 0, "interval": "1h", "shadow": true}]}`))
		require.NoError(t, err)
		return set
	}
	c, set, heard := promlimit.NewCollector(), parse("a"), 0
	l, err := rules.New(set, c.RulesOptions(rules.Options{OnDecision: func(rules.Decision) { heard++ }}))
	require.NoError(t, err)
	defer l.Close()
	expect(t, c, `decisions_total{outcome="blocked",rule="a"} 0`, `decisions_total{outcome="shadow_denied",rule="s"} 0`)

	for _, path := range []string{"/a", "/a", "/a", "/s"} {
		l.Check(httptest.NewRequest(http.MethodGet, path, nil))
	}
	expect(t, c, `decisions_total{outcome="allowed",rule="a"} 1`, `decisions_total{outcome="denied",rule="a"} 1`,
		`decisions_total{outcome="blocked",rule="a"} 1`)

	other, err := rules.New(parse("other"), c.RulesOptions(rules.Options{}))
	require.NoError(t, err)
	defer other.Close()
	require.NoError(t, l.Update(parse("new")))
	expect(t, c, `decisions_total{outcome="allowed",rule="new"} 0`, `decisions_total{outcome="allowed",rule="other"} 0`)
	l.Check(httptest.NewRequest(http.MethodGet, "/a", nil))
	assert.Equal(t, 5, heard)
	assert.NotContains(t, expect(t, c, `decisions_total{outcome="allowed",rule="new"} 1`), `rule="a"`)

	empty, err := rules.Parse("test", []byte("{}"))
	require.NoError(t, err)
	require.NoError(t, other.Update(empty))
	assert.NotContains(t, expect(t, c, `decisions_total{outcome="shadow_denied",rule="s"} 1`), `rule="other"`)

	_, err = rules.New(nil, c.RulesOptions(rules.Options{}))
	assert.ErrorContains(t, err, "must not be nil")
}

func BenchmarkAllow(b *testing.B) {
	for name, opts := range map[string]ratelimiter.Options{"plain": {}, "counted": promlimit.NewCollector().LimiterOptions("a", ratelimiter.Options{})} {
		b.Run(name, func(b *testing.B) {
			l, err := ratelimiter.New(rate.NewLimiter(1e9, 1e9), opts)
			require.NoError(b, err)
			defer l.Close()
			for b.Loop() {
				l.GetOrAdd("alice").Allow()
			}
		})
	}
}
