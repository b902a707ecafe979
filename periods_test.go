package ratelimiter_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestTwoPeriodsOnAKeyAreBothEnforced(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		daily := w.bucket(template(w, a, 100, 30*day))
		perSecond := daily.WithQuota(algorithms.Quota{Limit: 10, Per: time.Second})
		passes := func(calls int, gap time.Duration) (passed int) {
			for range calls {
				rs, err := takeAll(w.T, 1, daily, perSecond)
				require.NoError(w, err)
				if rs.Strictest().Allowed {
					passed++
				}
				time.Sleep(gap)
			}
			return passed
		}
		assert.Equal(w, 10, passes(20, 0))
		assert.Equal(w, 90, passes(1000, time.Second))
	})
}

func TestAnotherPeriodErasesNothingAndStartsItsOwnAllowance(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		daily := w.bucket(template(w, a, 1000, day))
		monthly := daily.WithQuota(algorithms.Quota{Limit: 1e6, Per: 30 * day})
		take(w, monthly, 900_000)
		assert.Equal(w, 1000, allowed(daily, 1001))
		time.Sleep(5 * day)
		before := peek(w, monthly)
		assert.Less(w, before.Remaining, 300_000)
		assert.True(w, daily.Allow())
		assert.Equal(w, before, peek(w, monthly))

		require.NoError(w, daily.Block(w.Context(), time.Hour))
		assert.True(w, peek(w, monthly).Blocked)
		require.NoError(w, daily.Reset(w.Context()))
		assert.Equal(w, 1_000_000, peek(w, monthly).Remaining)
	})
}

func TestAKeyHasAtMostEightPeriods(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := newLimiter(w, template(w, a, 1, day), ratelimiter.Options{Storage: w.storage, OnError: func(error) {}}).GetOrAdd("key")
		hours := func(n time.Duration) ratelimiter.Bucket {
			return b.WithQuota(algorithms.Quota{Limit: 1, Per: n * time.Hour})
		}
		for n := range time.Duration(7) {
			assert.True(w, hours(10*n+1).Allow())
		}
		_, err := takeAll(w.T, 1, hours(100), hours(200))
		assert.ErrorIs(w, err, ratelimiter.ErrFull)
		assert.True(w, hours(100).Allow(), "neither was charged")

		_, err = hours(200).Take(w.Context(), 1)
		assert.ErrorContains(w, err, "8 quotas that differ in Per")
		assert.False(w, hours(1).Allow(), "nothing was erased")
		time.Sleep(2 * time.Hour)
		assert.True(w, hours(200).Allow(), "the shortest has recovered")
	})
}

// The Per of a rate is only the denominator of its fraction.
func TestAChangedRateKeepsPastUse(t *testing.T) {
	onBothPaths(t, func(w world) {
		bucket := func(r rate.Limit) ratelimiter.Bucket { return w.limiter(rate.NewLimiter(r, 10), "api").GetOrAdd("key") }
		likeARate := algorithms.Quota{Limit: 1, Per: day, Burst: 10}
		take(w, bucket(1).WithQuota(likeARate), 7)
		for i, r := range []rate.Limit{rate.Every(time.Hour), 0.5, 5, 3.0 / 7, 0} {
			assert.Equal(w, 9-i, take(w, bucket(r), 1).Remaining, "rate %v", r)
		}
		assert.Equal(w, 3, peek(w, bucket(1).WithQuota(likeARate)).Remaining, "a quota of the same form counts apart")
	})
}
