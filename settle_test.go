package ratelimiter_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestSettle(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := w.bucket(template(w, a, 10, time.Minute))
		settles := func(r ratelimiter.Result, actual, remaining int, why string) {
			require.NoError(w, b.Settle(w.Context(), r, actual))
			assert.Equal(w, remaining, peek(w, b).Remaining, why)
		}
		first, second, third := take(w, b, 3), take(w, b, 3), take(w, b, 3)
		settles(take(w, b, 3), 0, 1, "a denial settles nothing")
		settles(peek(w, b), 5, 1, "nor does a peek")
		settles(first, 0, 4, "a refund")
		settles(first, 0, 4, "once per take")

		var travelled ratelimiter.Result
		text, err := json.Marshal(second)
		require.NoError(w, err)
		require.NoError(w, json.Unmarshal(text, &travelled))
		settles(travelled, 1, 6, "a result survives JSON")
		settles(third, 50, 0, "debt")
		assert.GreaterOrEqual(w, peek(w, b).RetryAfter, time.Minute)
	})
}

func TestSettlingAtTheEstimateCountsAsSettling(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewFixedWindow(10, time.Minute))
		r := take(w, b, 3)
		require.NoError(w, b.Settle(w.Context(), r, 3))
		require.NoError(w, b.Settle(w.Context(), r, 0))
		assert.Equal(w, 7, peek(w, b).Remaining)
	})
}

func TestALateRefundCreditsNothing(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		b := w.bucket(template(w, a, 10, time.Minute))
		first, second := take(w, b, 5), take(w, b, 5)
		time.Sleep(2 * time.Minute)
		require.NoError(w, b.Settle(w.Context(), first, 0))
		assert.Equal(w, 10, allowed(b, 20), "beyond the capacity")
		require.NoError(w, b.Settle(w.Context(), second, 0))
		assert.False(w, b.Allow(), "in a later window")
	})
}

func TestARefundNeverTakesOffAnotherHit(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewSlidingWindowLog(10, time.Minute))
		forgotten := take(w, b, 10)
		require.NoError(w, b.Reset(w.Context()))
		time.Sleep(ms)
		take(w, b, 10)
		require.NoError(w, b.Settle(w.Context(), forgotten, 0))
		assert.False(w, b.Allow())
	})
}

func TestARoundedHitIsRefunded(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewSlidingWindowLog(2000, time.Minute))
		timeline(b, 1100, ms)
		taken := take(w, b, 900)
		require.NoError(w, b.Settle(w.Context(), taken, 100))
		assert.Equal(w, 800, peek(w, b).Remaining)
	})
}
