package ratelimiter_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func takeAll(t *testing.T, cost int, buckets ...ratelimiter.Bucket) (ratelimiter.Results, error) {
	var charges []ratelimiter.Charge
	for _, b := range buckets {
		charges = append(charges, ratelimiter.Charge{Bucket: b, Cost: cost})
	}
	return ratelimiter.TakeAll(t.Context(), charges...)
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
