package ratelimiter_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestRateTemplates(t *testing.T) {
	for name, c := range map[string]struct {
		rate           rate.Limit
		burst, allowed int
		next           time.Duration
	}{
		"zero never refills":  {0, 1, 1, algorithms.Never},
		"infinite":            {rate.Inf, 0, 3000, 0},
		"float infinity":      {rate.Limit(math.Inf(1)), 1, 3000, 0},
		"whole":               {5, 10, 10, 200 * ms},
		"fast":                {2000, 2000, 2000, 500 * time.Microsecond},
		"a billion":           {1e9, 7, 7, 1},
		"more than a billion": {1e15, 7, 7, 1},
		"half":                {0.5, 1, 1, 2 * time.Second},
		"a tenth":             {0.1, 1, 1, 10 * time.Second},
		"three in seven":      {3.0 / 7, 1, 1, 2333333334},
		"every year":          {rate.Every(year), 2, 2, year},
		"every 7 ms":          {rate.Every(7 * ms), 1, 1, 7 * ms},
		"next to nothing":     {1e-300, 1, 1, algorithms.Never},
	} {
		t.Run(name, func(t *testing.T) {
			onBothPaths(t, func(w world) {
				b := w.bucket(rate.NewLimiter(c.rate, c.burst))
				assert.Equal(w, c.allowed, allowed(b, 3000))
				assert.Equal(w, c.next, take(w, b, 1).RetryAfter)
			})
		})
	}
}

func TestNothingFitsACapacityOfZero(t *testing.T) {
	onBothPaths(t, func(w world) {
		for _, none := range []ratelimiter.Limiter{rate.NewLimiter(5, 0), new(rate.Limiter), algorithms.NewFixedWindow(0, time.Minute)} {
			r, err := w.bucket(none).Take(w.Context(), 1)
			assert.ErrorIs(w, err, ratelimiter.ErrCostTooLarge)
			assert.False(w, r.Allowed)
		}
	})
}

func TestAnIdleBucketIsExactlyFull(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewTokenBucket(3, 7*time.Second, 1))
		b.Allow()
		time.Sleep(time.Hour)
		r := take(w, b, 1)
		assert.True(w, r.Allowed)
		assert.Zero(w, r.RetryAfter)
		assert.Zero(w, r.Remaining)

		b = w.bucket(algorithms.NewTokenBucket(20, time.Second, 100))
		b.Allow()
		time.Sleep(5 * time.Second)
		assert.Zero(w, take(w, b, 100).Remaining)
		assert.Equal(w, 50*ms, take(w, b, 1).RetryAfter, "time spent full earns nothing")
	})
}

func TestNoDrift(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, began := w.bucket(algorithms.NewTokenBucket(3, 7*time.Second, 2)), time.Now()
		take(w, b, 2)
		for range 3000 {
			time.Sleep(peek(w, b).RetryAfter)
			assert.True(w, b.Allow())
		}
		assert.Equal(w, 7000*time.Second, time.Since(began))
	})
}

func TestExtremeQuotas(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		for _, q := range []algorithms.Quota{{Limit: 1e9, Per: time.Second}, {Limit: 1, Per: year}, {Limit: 5, Per: 500 * ms}, {Limit: math.MaxInt, Per: algorithms.Never}} {
			b := w.bucket(template(w, a, q.Limit, q.Per))
			assert.Equal(w, 1, take(w, b, q.Limit-1).Remaining, q)
			assert.Equal(w, 1, allowed(b, 3), q)
			assert.Positive(w, peek(w, b).RetryAfter, q)
		}
	})
}

func TestDebtBeyondCountingStaysDebt(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := w.bucket(template(w, a, 10, time.Hour))
		for _, r := range []ratelimiter.Result{take(w, b, 1), take(w, b, 1), take(w, b, 1)} {
			assert.NoError(w, b.Settle(w.Context(), r, math.MaxInt))
			assert.GreaterOrEqual(w, peek(w, b).RetryAfter, time.Hour)
		}
	})
}

func TestANewWindowOpensWhole(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewFixedWindow(65535, time.Second))
		timeline(b, 10, 100*ms)
		assert.Equal(w, 65534, take(w, b, 1).Remaining)
	})
}

func TestTimelines(t *testing.T) {
	for name, c := range map[string]struct {
		template ratelimiter.Limiter
		gap      time.Duration
		want     string
	}{
		"calls do not renew a window":  {algorithms.NewFixedWindow(2, 10*time.Second), 3 * time.Second, "++--++--"},
		"denials do not fill a log":    {algorithms.NewSlidingWindowLog(5, 10*time.Second), time.Second, "+++++-----+++++"},
		"an estimate is not rounded":   {algorithms.NewSlidingWindowCounter(2, 4*time.Second), time.Second, "++----+-+"},
		"a burst of one spaces evenly": {algorithms.NewTokenBucket(1, 3*time.Second, 1), time.Second, "+--+--+"},
	} {
		t.Run(name, func(t *testing.T) {
			onBothPaths(t, func(w world) { assert.Equal(w, c.want, timeline(w.bucket(c.template), len(c.want), c.gap)) })
		})
	}
}

func TestBadCostsChangeNothing(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := w.bucket(template(w, a, 10, time.Minute))
		taken := take(w, b, 5)
		for cost, want := range map[int]error{11: ratelimiter.ErrCostTooLarge, math.MaxInt: ratelimiter.ErrCostTooLarge, -1: ratelimiter.ErrInvalidCost, math.MinInt: ratelimiter.ErrInvalidCost} {
			r, err := b.Take(w.Context(), cost)
			assert.ErrorIs(w, err, want)
			assert.False(w, r.Allowed)
			assert.Zero(w, r.RetryAfter)
			_, err = b.WaitN(w.Context(), cost)
			assert.ErrorIs(w, err, want)
		}
		assert.ErrorIs(w, b.Settle(w.Context(), taken, -1), ratelimiter.ErrInvalidCost)
		assert.True(w, take(w, b, 0).Allowed)
		assert.False(w, take(w, b, 6).Allowed)
		assert.Equal(w, 5, peek(w, b).Remaining)
	})
}

func TestResultDescribesTheQuota(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(5, 10))
		r := take(w, b, 4)
		assert.Equal(w, ratelimiter.Result{Allowed: true, Limit: 10, Per: 2 * time.Second, Remaining: 6, Used: 4, ResetAfter: 800 * ms, Cost: 4, At: time.Now().UnixNano(), ID: r.ID, Owner: r.Owner, Quota: algorithms.Quota{Limit: 5, Per: time.Second, Burst: 10}}, r)
		assert.Equal(w, ratelimiter.Result{Limit: 10, Per: 2 * time.Second, Remaining: 6, Used: 4, RetryAfter: 200 * ms, ResetAfter: 800 * ms}, take(w, b, 7))
	})
}

func TestQuotaChanges(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		take(w, w.limiter(template(w, a, 100, time.Minute), "api").GetOrAdd("key"), 3)
		lowered := take(w, w.limiter(template(w, a, 2, time.Minute), "api").GetOrAdd("key"), 1)
		assert.False(w, lowered.Allowed, "past use carries over")
		assert.Zero(w, lowered.Remaining)

		b := w.bucket(template(w, a, 5, time.Hour))
		take(w, b, 5)
		time.Sleep(time.Minute)
		assert.Equal(w, 5, peek(w, b.WithQuota(algorithms.Quota{Limit: 10, Per: time.Hour})).Remaining)
		assert.Equal(w, 5, peek(w, b).Limit, "WithQuota is not remembered")

		b = w.bucket(template(w, a, 5, time.Second))
		take(w, b, 5)
		time.Sleep(2 * time.Second)
		assert.Equal(w, 5, peek(w, b.WithQuota(algorithms.Quota{Limit: 5, Per: time.Second, Burst: 5})).Remaining, "it had recovered")
	})
}

func TestBlock(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := w.bucket(template(w, a, 5, time.Second))
		assert.NoError(w, b.Block(w.Context(), time.Hour))
		assert.NoError(w, b.Block(w.Context(), time.Minute))
		assert.NoError(w, b.Block(w.Context(), -time.Minute))
		assert.Equal(w, ratelimiter.Result{Limit: 5, Per: time.Second, RetryAfter: time.Hour, ResetAfter: time.Hour, Blocked: true}, take(w, b, 1))
		time.Sleep(time.Hour - 1)
		assert.False(w, b.Allow())
		time.Sleep(time.Nanosecond)
		assert.Equal(w, 5, allowed(b, 9))

		assert.NoError(w, b.Block(w.Context(), algorithms.Never))
		assert.Greater(w, peek(w, b).RetryAfter, 200*year)
		assert.NoError(w, b.Reset(w.Context()))
		assert.Equal(w, 5, allowed(b, 9))
	})
}

// A key that is denied again and again is answered without its lock.
func TestAHammeredKeyStillHearsOfChanges(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		l := w.limiter(template(w, a, 1, time.Minute), "")
		b := l.GetOrAdd("key")
		hammer := func() ratelimiter.Result {
			r := take(w, b, 1)
			assert.True(w, r.Allowed)
			assert.Zero(w, allowed(b, 300))
			time.Sleep(time.Second)
			assert.Equal(w, peek(w, b), take(w, b, 1))
			return r
		}
		assert.NoError(w, b.Settle(w.Context(), hammer(), 0))
		hammer()
		assert.True(w, l.GetOrAdd("other").Allow())
		assert.NoError(w, b.Reset(w.Context()))
		hammer()
		time.Sleep(peek(w, b).RetryAfter)
		hammer()
		assert.NoError(w, b.Block(w.Context(), time.Hour))
		assert.True(w, take(w, b, 1).Blocked)
	})
}

func TestWindowsIgnoreABurst(t *testing.T) {
	onBothPaths(t, func(w world) {
		for _, a := range append([]algorithms.Algorithm{&algorithms.SlidingWindowLog{}}, builtIn[1:]...) {
			_, err := w.bucket(template(w, a, 1, day)).WithQuota(algorithms.Quota{Limit: 5, Per: day, Burst: 10}).Take(w.Context(), 7)
			assert.ErrorIs(w, err, ratelimiter.ErrCostTooLarge)
		}
	})
}

// renamed is a built-in algorithm under a user's name.
type renamed struct{ algorithms.Algorithm }

func (r renamed) Name() string { return "my-" + r.Algorithm.Name() }

func TestAUsersAlgorithmDecidesWhatBurstMeans(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		for _, burst := range []int{2, 10} {
			template, err := algorithms.New(renamed{a}, algorithms.Quota{Limit: 5, Per: day, Burst: burst})
			require.NoError(w, err)
			capacity, per := 5, day
			if a == (algorithms.TokenBucket{}) {
				capacity, per = burst, day/5*time.Duration(burst)
			}
			b := w.bucket(template)
			_, err = b.Take(w.Context(), capacity+1)
			assert.ErrorIs(w, err, ratelimiter.ErrCostTooLarge)
			r := take(w, b, capacity)
			assert.True(w, r.Allowed)
			assert.Equal(w, capacity, r.Limit)
			assert.Equal(w, per, r.Per)
			assert.False(w, b.Allow())
		}
	})
}
