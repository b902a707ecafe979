package algorithms_test

import (
	"math/rand/v2"
	"sort"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// The core's property tests compare each algorithm with a model. Here is what they cannot reach.

func TestALimiterWorksByItself(t *testing.T) {
	for _, l := range []*algorithms.Limiter{
		algorithms.NewTokenBucket(3, time.Second, 0),
		algorithms.NewFixedWindow(3, time.Second),
		algorithms.NewSlidingWindowLog(3, time.Second),
		algorithms.NewSlidingWindowCounter(3, time.Second),
	} {
		synctest.Test(t, func(t *testing.T) {
			for range 2 {
				assert.Equal(t, []bool{true, true, true, false}, []bool{l.Allow(), l.Allow(), l.Allow(), l.Allow()}, l.Algorithm().Name())
				time.Sleep(2 * time.Second)
			}
		})
	}
	assert.False(t, algorithms.NewSlidingWindowLog(0, time.Second).Allow())
}

func TestBadArgumentsAreNamed(t *testing.T) {
	assert.PanicsWithError(t, "ratelimiter: limit must not be negative, got -1", func() { algorithms.NewFixedWindow(-1, time.Second) })
	assert.PanicsWithError(t, "ratelimiter: per must be a positive duration, got 0s", func() { algorithms.NewSlidingWindowLog(1, 0) })
	assert.PanicsWithError(t, "ratelimiter: per must be a positive duration, got -1s", func() { algorithms.NewSlidingWindowCounter(1, -time.Second) })
	assert.PanicsWithError(t, "ratelimiter: burst must not be negative, got -1", func() { algorithms.NewTokenBucket(1, time.Second, -1) })
	_, err := algorithms.New(nil, algorithms.Quota{Per: time.Second})
	assert.EqualError(t, err, "ratelimiter: algorithm must not be nil")
}

func TestALongLogStaysSmallAndErrsOnlyTowardsDenying(t *testing.T) {
	q, random := algorithms.Quota{Limit: 20_000, Per: time.Minute}, rand.New(rand.NewPCG(1, 2))
	var s algorithms.State
	var hits []int64
	within := func(now int64, span time.Duration) int {
		return len(hits) - sort.Search(len(hits), func(i int) bool { return hits[i] > now-int64(span) })
	}
	for i, now := 0, int64(1e18); i < 200_000; i, now = i+1, now+random.Int64N(4e6) {
		next, v := algorithms.SlidingWindowLog{}.Decide(s, q, algorithms.Request{Now: now, Cost: 1})
		if v.RetryAfter == 0 {
			s, hits = next, append(hits, now)
			require.LessOrEqual(t, within(now, q.Per), q.Limit)
		} else {
			require.GreaterOrEqual(t, within(now, q.Per+q.Per/1024+1), q.Limit)
		}
		if i%1000 == 0 {
			stored, err := s.AppendBinary(nil)
			require.NoError(t, err)
			require.Less(t, len(stored), 2049*6)
			require.NoError(t, s.UnmarshalBinary(stored))
		}
	}
	assert.Less(t, len(hits), 150_000, "the limit was reached")
}

func TestConvertKeepsTheMissingTokens(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	quota := func() algorithms.Quota {
		return algorithms.Quota{Limit: 1 + random.IntN(1000), Per: time.Second + time.Duration(random.Int64N(1e14)), Burst: 1000}
	}
	var bucket algorithms.TokenBucket
	for range 2000 {
		from, to := quota(), quota()
		s, v := bucket.Decide(algorithms.State{}, from, algorithms.Request{Now: 1e18, Cost: 500})
		s.At = 1e18 + random.Int64N(int64(v.ResetAfter))
		missing := func(s algorithms.State, q algorithms.Quota) float64 {
			_, v := bucket.Decide(s, q, algorithms.Request{Now: s.At})
			return float64(v.ResetAfter) * float64(q.Limit) / float64(q.Per)
		}
		require.InDelta(t, missing(s, from), missing(bucket.Convert(s, from, to), to), 3e-6)
	}
}
