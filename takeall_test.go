package ratelimiter_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func charges(cost int, buckets []ratelimiter.Bucket) (charges []ratelimiter.Charge) {
	for _, b := range buckets {
		charges = append(charges, ratelimiter.Charge{Bucket: b, Cost: cost})
	}
	return charges
}

func takeAll(t *testing.T, cost int, buckets ...ratelimiter.Bucket) (ratelimiter.Results, error) {
	return ratelimiter.TakeAll(t.Context(), charges(cost, buckets)...)
}

func TestTakeAllTakesAllOrNone(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		wide, narrow := w.bucket(template(w, a, 10, time.Hour)), w.bucket(template(w, a, 3, time.Minute))
		rs, err := takeAll(w.T, 2, wide, narrow)
		require.NoError(w, err)
		assert.Equal(w, []int{8, 1}, []int{rs[0].Remaining, rs[1].Remaining})
		assert.Equal(w, rs[1], rs.Strictest())
		taken := rs[0]

		rs, err = takeAll(w.T, 2, wide, narrow)
		require.NoError(w, err)
		assert.Equal(w, take(w, narrow, 2), rs.Strictest())
		assert.False(w, rs.Strictest().Allowed)
		require.NoError(w, wide.Settle(w.Context(), rs[0], 0), "nothing to refund")

		for _, buckets := range [][]ratelimiter.Bucket{{wide, narrow}, {wide, {}}} {
			rs, err = takeAll(w.T, 4, buckets...)
			assert.Error(w, err)
			assert.False(w, rs.Strictest().Allowed)
		}
		assert.Equal(w, 8, peek(w, wide).Remaining)
		require.NoError(w, wide.Settle(w.Context(), taken, 0))
		assert.Equal(w, 10, peek(w, wide).Remaining)
	})
}

func TestTakeAllOfOneKeyTwice(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewTokenBucket(3, 3*time.Minute, 0))
		rs, err := takeAll(w.T, 1, b, b)
		require.NoError(w, err)
		assert.Equal(w, 1, rs.Strictest().Remaining)
		rs, err = takeAll(w.T, 1, b, b)
		require.NoError(w, err)
		assert.Equal(w, time.Minute, rs.Strictest().RetryAfter)
		assert.Equal(w, 1, peek(w, b).Remaining)
	})
}

func TestTakeAllOfNothing(t *testing.T) {
	rs, err := takeAll(t, 1)
	require.NoError(t, err)
	assert.True(t, rs.Strictest().Allowed)
}

func TestTakeAllRefundsWhenItLosesARace(t *testing.T) {
	for _, a := range builtIn {
		bubble(t, a.Name(), func(t *testing.T) {
			// The slow storage lets every caller look before any takes.
			wide := world{t, ratelimiter.NewInMemoryStorage()}.bucket(template(t, a, 1000, year))
			narrow := world{t, &mapStorage{delay: ms}}.bucket(template(t, a, 10, year))
			assert.Equal(t, 10, race(100, func(int) bool {
				rs, err := takeAll(t, 1, wide, narrow)
				return err == nil && rs.Strictest().Allowed
			}))
			assert.Equal(t, 990, peek(t, wide).Remaining)
		})
	}
}

func TestTakeAllWaitsOneTimeoutForAllItsCharges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		s.hung.Store(true)
		l := newLimiter(t, algorithms.NewFixedWindow(1, day), ratelimiter.Options{Storage: s, OnError: func(error) {}})
		began := time.Now()
		rs, err := takeAll(t, 1, l.GetOrAdd("a"), l.GetOrAdd("b"))
		require.NoError(t, err)
		assert.Equal(t, 250*ms, time.Since(began))
		assert.True(t, rs.Strictest().Allowed && rs.Strictest().Degraded)
	})
}

// If a refused call held the wide limit even for a moment, some take of all of it would fail.
func TestTakeAllIsAtomicInProcess(t *testing.T) {
	for _, a := range builtIn {
		wide, narrow := newLimiter(t, template(t, a, 10, year), ratelimiter.Options{}), newLimiter(t, template(t, a, 1, year), ratelimiter.Options{})
		const rounds = 2000
		won := race(4, func(caller int) bool {
			for i := range rounds {
				buckets := []ratelimiter.Bucket{wide.GetOrAdd(strconv.Itoa(i)), narrow.GetOrAdd(strconv.Itoa(i))}
				if caller == 0 {
					if !take(t, buckets[0], 9).Allowed {
						return false
					}
					continue
				}
				if caller%2 == 0 { // the other order, which would deadlock careless locking
					slices.Reverse(buckets)
				}
				if _, err := takeAll(t, 1, buckets...); err != nil {
					return false
				}
			}
			return true
		})
		assert.Equal(t, 4, won, a.Name())
		for i := range rounds {
			require.Zero(t, peek(t, wide.GetOrAdd(strconv.Itoa(i))).Remaining)
		}
	}
}

func TestTakeAllOfManyCharges(t *testing.T) {
	onBothPaths(t, func(w world) {
		template := algorithms.NewFixedWindow(15, time.Hour)
		limiters := []*ratelimiter.BucketLimiter{w.limiter(template, "api"), w.limiter(template, "api")}
		var buckets []ratelimiter.Bucket
		for i := range 100 {
			buckets = append(buckets, limiters[i/50].GetOrAdd(strconv.Itoa(i%10)))
		}
		for _, want := range []bool{true, false} {
			rs, err := takeAll(w.T, 1, buckets...)
			require.NoError(w, err)
			assert.Equal(w, want, rs.Strictest().Allowed)
			assert.Equal(w, 5, peek(w, buckets[3]).Remaining)
		}
	})
}

func TestOnlyALimitThatChargedOrRefusedIsHeard(t *testing.T) {
	onBothPaths(t, func(w world) {
		var heard string
		bucket := func(key string, limit int) ratelimiter.Bucket {
			return newLimiter(w, algorithms.NewFixedWindow(limit, time.Hour), ratelimiter.Options{Storage: w.storage, OnDecision: func(key string, r ratelimiter.Result, _ error) {
				heard += key + map[bool]string{true: "+", false: "-"}[r.Allowed]
			}}).GetOrAdd(key)
		}
		wide, narrow := bucket("w", 10), bucket("n", 1)
		for _, cost := range []int{1, 1, 2} {
			_, _ = takeAll(w.T, cost, wide, narrow)
		}
		assert.Equal(w, "w+n+n-n-", heard)
	})
}
