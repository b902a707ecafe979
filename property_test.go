package ratelimiter_test

import (
	"context"
	"flag"
	"math"
	"slices"
	"testing"
	"time"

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
			compareWithModel(t, a, 1, func() algorithms.Quota { return q })
		})
		check(t, a.Name()+"/changing quotas", func(t *rapid.T) {
			// A token bucket is converted to the nanosecond, so here all is in whole ones.
			compareWithModel(t, a, time.Second, func() algorithms.Quota {
				q := algorithms.Quota{Limit: 1 << rapid.IntRange(0, 4).Draw(t, "limit"), Per: 8 * time.Second}
				if a == (algorithms.TokenBucket{}) {
					q.Per, q.Burst = q.Per<<rapid.IntRange(0, 2).Draw(t, "per"), rapid.IntRange(0, 20).Draw(t, "burst")
				}
				return q
			})
		})
	}
}

func compareWithModel(t *rapid.T, a algorithms.Algorithm, tick time.Duration, nextQuota func() algorithms.Quota) {
	type receipt struct {
		ratelimiter.Result
		hit *modelHit
	}
	var receipts []receipt
	ctx, m, q := context.Background(), &model{algorithm: a}, nextQuota()
	buckets, sweep := views(t, a, q)
	agree := func(want, got ratelimiter.Result) {
		got.RetryAfter, got.ResetAfter = min(got.RetryAfter, horizon), min(got.ResetAfter, horizon)
		got.Per, got.Cost, got.At, got.ID = 0, 0, 0, 0
		require.Equal(t, want, got)
	}

	for _, step := range rapid.SliceOfN(rapid.IntRange(0, 15), 10, 40).Draw(t, "steps") {
		b, now := buckets[rapid.IntRange(0, len(buckets)-1).Draw(t, "view")].WithQuota(q), time.Now().UnixNano()
		n := rapid.IntRange(1, capacity(q)).Draw(t, "cost")
		switch step {
		default:
			got, wait := take(t, b, n), m.until(now, q, n)
			if wait == 0 {
				receipts = append(receipts, receipt{got, m.charge(now, q, int64(n))})
			}
			agree(m.result(now, q, wait), got)
		case 3, 4:
			time.Sleep(drawDuration(t, 0, q.Per/tick) * tick)
		case 5: // to the very edge
			time.Sleep(min(m.until(now, q, n), year).Truncate(tick) - drawDuration(t, 0, 1)*tick)
		case 6, 7:
			if len(receipts) == 0 {
				continue
			}
			i := rapid.IntRange(0, len(receipts)-1).Draw(t, "receipt")
			r := receipts[i]
			receipts = slices.Delete(receipts, i, i+1)
			actual := rapid.IntRange(0, r.Cost+min(r.Cost, math.MaxInt-r.Cost)).Draw(t, "actual")
			require.NoError(t, b.Settle(ctx, r.Result, actual))
			if actual > r.Cost {
				m.charge(now, q, int64(actual-r.Cost))
			} else if actual < r.Cost {
				m.refund(now, q, r.hit, int64(r.Cost-actual))
			}
		case 8:
			d := drawDuration(t, 0, q.Per/tick) * tick
			require.NoError(t, b.Block(ctx, d))
			m.blockedUntil = max(m.blockedUntil, now+int64(d))
		case 9, 10:
			q = nextQuota()
		case 11:
			sweep()
		case 12:
			agree(m.result(now, q, m.until(now, q, 1)), peek(t, b))
		case 15:
			require.NoError(t, b.Reset(ctx))
			m, receipts = &model{algorithm: a}, nil
		}
		// Time cannot tell a take from one made at the same instant after the key had recovered.
		if now == time.Now().UnixNano() && m.used(now, m.quota).Sign() == 0 {
			receipts = slices.DeleteFunc(receipts, func(r receipt) bool { return r.At == now })
		}
	}
}

// With no model, this holds for quotas that change in any way.
func TestResultsAreTruthful(t *testing.T) {
	for _, a := range builtIn {
		check(t, a.Name(), func(t *rapid.T) {
			q := drawQuota(t, a)
			buckets, sweep := views(t, a, q)
			for range 12 {
				if rapid.IntRange(0, 2).Draw(t, "keep quota") == 0 {
					q = drawQuota(t, a)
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
