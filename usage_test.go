package ratelimiter_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// quiet is a user's algorithm that reports only what remains.
type quiet struct{ algorithms.Algorithm }

func (q quiet) Name() string { return "quiet-" + q.Algorithm.Name() }

func (q quiet) Decide(s algorithms.State, quota algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	s, v := q.Algorithm.Decide(s, quota, r)
	v.Used = 0
	return s, v
}

func TestUsedShowsADebtAndADowngrade(t *testing.T) {
	for _, a := range append([]algorithms.Algorithm{algorithms.CalendarWindow{}, quiet{algorithms.FixedWindow{}}, quiet{algorithms.TokenBucket{}}}, builtIn...) {
		t.Run(a.Name(), func(t *testing.T) {
			onBothPaths(t, func(w world) {
				b := w.bucket(template(w, a, 200, day))
				assert.Zero(w, peek(w, b).Used)
				assert.Equal(w, 110, take(w, b, 110).Used)
				small := peek(w, b.WithQuota(algorithms.Quota{Limit: 20, Per: day}))
				assert.Equal(w, []int{20, 0, 110}, []int{small.Limit, small.Remaining, small.Used})

				assert.Equal(w, 1_000_110, spend(w, b, 1_000_000).Used)
				for range 600 { // of which some would come from a cached denial
					require.Equal(w, 1_000_110, take(w, b, 1).Used)
				}
			})
		})
	}
}

func TestSpendIsChargedDuringABlockAndBeforeWaiters(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond())
		require.NoError(w, b.Block(w.Context(), time.Second))
		wait := queue(w.Context(), b, 1)
		r := spend(w, b, 5)
		assert.True(w, r.Blocked)
		assert.Zero(w, r.RetryAfter)
		blockedFor, err := b.BlockedFor(w.Context())
		require.NoError(w, err)
		assert.Equal(w, time.Second, blockedFor)
		assert.Equal(w, waited{took: 5 * time.Second}, <-wait)

		_, err = b.Spend(w.Context(), -1)
		assert.ErrorIs(w, err, ratelimiter.ErrInvalidCost)
	})
}

func TestAPointerToABuiltInAlgorithmIsThatAlgorithm(t *testing.T) {
	b := newLimiter(t, template(t, &algorithms.InFlight{}, 1, time.Minute), ratelimiter.Options{}).GetOrAdd("key")
	b.Release(take(t, b, 1))
	assert.True(t, take(t, b, 1).Allowed)
	for _, a := range append([]algorithms.Algorithm{algorithms.CalendarWindow{}}, builtIn...) {
		pointer, _ := reflect.TypeAssert[algorithms.Algorithm](reflect.New(reflect.TypeOf(a)))
		assert.Equal(t, a, template(t, pointer, 1, time.Minute).Algorithm())
	}
}

func TestCheckStorage(t *testing.T) {
	s := new(mapStorage)
	assert.NoError(t, ratelimiter.CheckStorage(t.Context(), s))
	assert.NoError(t, ratelimiter.CheckStorage(t.Context(), ratelimiter.NewInMemoryStorage()))
	s.down.Store(true)
	assert.ErrorIs(t, ratelimiter.CheckStorage(t.Context(), s), errDown)
	assert.ErrorContains(t, ratelimiter.CheckStorage(t.Context(), nil), "must not be nil")
}
