package ratelimiter_test

import (
	"context"
	"flag"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// The command line can ask for more: -rapid.seed=0 -rapid.checks=10000.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

func check(t *testing.T, name string, property func(*rapid.T)) {
	t.Run(name, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
	})
}

func drawDuration(t *rapid.T, least, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(int64(least), int64(most)).Draw(t, "duration"))
}

func drawQuota(t *rapid.T, a algorithms.Algorithm) algorithms.Quota {
	count := rapid.OneOf(rapid.IntRange(1, 12), rapid.IntRange(1, 2e9), rapid.Just(math.MaxInt/64))
	q := algorithms.Quota{Limit: count.Draw(t, "limit"), Per: drawDuration(t, 1, year)}
	if a == (algorithms.TokenBucket{}) && rapid.Bool().Draw(t, "has burst") {
		q.Burst = count.Draw(t, "burst")
		q.Limit *= min(rapid.IntRange(0, 9).Draw(t, "refills"), 1)
	}
	return q
}

// views returns limiters that must see one and the same key.
func views(t *rapid.T, a algorithms.Algorithm, q algorithms.Quota) (buckets []ratelimiter.Bucket, sweep func()) {
	template, err := algorithms.New(a, q)
	require.NoError(t, err)
	memory := ratelimiter.NewInMemoryStorage()
	for _, s := range rapid.SampledFrom([][]ratelimiter.Storage{{memory}, {new(mapStorage)}, {memory, hidden{memory}}}).Draw(t, "storages") {
		buckets = append(buckets, newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "shared", DeleteAfter: year}).GetOrAdd("key"))
	}
	return buckets, func() { require.NoError(t, memory.Sweep(context.Background())) }
}

func TestAgreesWithTheModel(t *testing.T) {
	for _, a := range builtIn {
		check(t, a.Name()+"/one quota", func(t *rapid.T) {
			q := drawQuota(t, a)
			newComparison(t, a, 1, func() algorithms.Quota { return q }).run(false)
		})
		check(t, a.Name()+"/changing quotas and periods", func(t *rapid.T) {
			// A token bucket is converted to the nanosecond, so here all is in whole ones.
			newComparison(t, a, time.Second, func() algorithms.Quota { return drawRoundQuota(t, a, rapid.IntRange(0, 2).Draw(t, "per")) }).run(false)
		})
		check(t, a.Name()+"/waiters", func(t *rapid.T) {
			quotas := []algorithms.Quota{drawRoundQuota(t, a, 0), drawRoundQuota(t, a, 1)}
			newComparison(t, a, 1, func() algorithms.Quota { return rapid.SampledFrom(quotas).Draw(t, "quota") }).run(true)
		})
	}
}

func drawRoundQuota(t *rapid.T, a algorithms.Algorithm, period int) algorithms.Quota {
	q := algorithms.Quota{Limit: 1 << rapid.IntRange(0, 4).Draw(t, "limit"), Per: 8 * time.Second << period}
	if a == (algorithms.TokenBucket{}) {
		q.Burst = rapid.IntRange(0, 20).Draw(t, "burst")
	}
	return q
}

// With no model, this holds for quotas that change in any way.
func TestResultsAreTruthful(t *testing.T) {
	for _, a := range builtIn {
		check(t, a.Name(), func(t *rapid.T) {
			q := drawQuota(t, a)
			buckets, sweep := views(t, a, q)
			periods := []time.Duration{q.Per, drawDuration(t, 1, year)}
			for range 12 {
				if rapid.IntRange(0, 2).Draw(t, "keep quota") == 0 {
					q = drawQuota(t, a)
					q.Per = rapid.SampledFrom(periods).Draw(t, "per")
				}
				b, n := buckets[len(buckets)-1].WithQuota(q), rapid.IntRange(1, capacity(q)).Draw(t, "cost")
				before, r := peek(t, b), take(t, b, n)
				require.Equal(t, n <= before.Remaining, r.Allowed, "Remaining was %d", before.Remaining)
				if r.Allowed || r.RetryAfter > 5*year {
					time.Sleep(drawDuration(t, 0, q.Per/2))
					continue
				}
				time.Sleep(r.RetryAfter - 1)
				sweep()
				require.Equal(t, time.Nanosecond, take(t, b, n).RetryAfter)
				time.Sleep(time.Nanosecond)
				require.True(t, take(t, b, n).Allowed)
			}
		})
	}
}

func TestTokenBucketAgreesWithXTime(t *testing.T) {
	check(t, "timelines", func(t *rapid.T) {
		perSecond := rapid.OneOf(rapid.Float64Range(0.001, 1e6), rapid.SampledFrom([]float64{0, 0.1, 0.5, 1.0 / 3, 5, 1e9})).Draw(t, "rate")
		burst := rapid.IntRange(1, 100).Draw(t, "burst")
		theirs := rate.NewLimiter(rate.Limit(perSecond), burst)
		ours := newLimiter(t, theirs, ratelimiter.Options{DeleteAfter: day}).GetOrAdd("key")
		for range 100 {
			time.Sleep(drawDuration(t, 0, time.Duration(float64(burst)*1e9/max(perSecond, 0.001))))
			now, n := time.Now(), rapid.IntRange(1, burst).Draw(t, "cost")
			tokens, r := theirs.TokensAt(now), take(t, ours, n)
			if math.Abs(tokens-float64(n)) > 1e-6 {
				require.Equal(t, tokens > float64(n), r.Allowed, "x/time has %v tokens", tokens)
			}
			if r.Allowed {
				theirs.ReserveN(now, n) // even where its rounding would have denied
			}
			require.InDelta(t, theirs.TokensAt(now)-0.5, r.Remaining, 0.5+1e-6)
		}
	})
}

// Waiters on random sets of keys, some of whom give up, compete with takers who never tire.
func TestNoWaiterStarvesOrDeadlocks(t *testing.T) {
	check(t, "mixes", func(t *rapid.T) {
		const keys, per = 4, time.Second
		var buckets []ratelimiter.Bucket
		var limits []int
		for range keys {
			limit, s := rapid.IntRange(1, 8).Draw(t, "limit"), rapid.SampledFrom([]ratelimiter.Storage{nil, nil, new(mapStorage)}).Draw(t, "storage")
			l := newLimiter(t, template(t, rapid.SampledFrom(builtIn).Draw(t, "algorithm"), limit, per), ratelimiter.Options{Storage: s})
			buckets, limits = append(buckets, l.GetOrAdd("key")), append(limits, limit)
		}
		// Every waiter needs this key, and is never short of it.
		ample := newLimiter(t, algorithms.NewFixedWindow(1000, year), ratelimiter.Options{}).GetOrAdd("key")
		draw := func() (charges []ratelimiter.Charge) {
			for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, keys-1), 1, 3, rapid.ID).Draw(t, "keys") {
				charges = append(charges, ratelimiter.Charge{Bucket: buckets[i], Cost: rapid.IntRange(1, limits[i]).Draw(t, "cost")})
			}
			return charges
		}

		var waiting, served atomic.Int64
		var longest time.Duration // a key has all its room back within two periods
		for range rapid.IntRange(1, 20).Draw(t, "waiters") {
			charges, start := draw(), drawDuration(t, 0, 2*per)
			patience := rapid.SampledFrom([]time.Duration{year, year, per}).Draw(t, "patience")
			longest += 2 * per * time.Duration(len(charges))
			waiting.Add(1)
			go func() {
				defer waiting.Add(-1)
				time.Sleep(start)
				ctx, cancel := context.WithCancel(context.Background())
				defer time.AfterFunc(patience, cancel).Stop()
				defer cancel()
				if _, err := ratelimiter.WaitAll(ctx, append(charges, ratelimiter.Charge{Bucket: ample, Cost: 1})...); err == nil {
					served.Add(1)
				} else {
					assert.ErrorIs(t, err, context.Canceled)
				}
			}()
		}
		rivals := [][]ratelimiter.Charge{draw(), draw()}
		synctest.Wait()
		for began := time.Now(); waiting.Load() > 0; synctest.Wait() {
			require.Less(t, time.Since(began), longest+3*per)
			require.EqualValues(t, 1000-served.Load(), peek(t, ample).Remaining)
			for _, charges := range rivals {
				_, err := ratelimiter.TakeAll(context.Background(), charges...)
				require.NoError(t, err)
			}
			for _, b := range buckets {
				b.Allow()
			}
			time.Sleep(per / 10)
		}
	})
}
