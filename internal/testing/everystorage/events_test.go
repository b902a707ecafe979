package everystorage

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestTheEventsOfAFleetAddUpToItsUsage(t *testing.T) {
	onFleets(t, func(t *testing.T, fleet []ratelimiter.Storage) {
		for _, a := range append([]algorithms.Algorithm{algorithms.CalendarWindow{}, algorithms.InFlight{}}, everyAlgorithm...) {
			for _, tolerance := range []float64{0, 0.1} {
				var charged atomic.Int64
				var callers sync.WaitGroup
				key := fmt.Sprint(tolerance)
				for _, s := range fleet {
					template, err := algorithms.New(a, algorithms.Quota{Limit: 100, Per: ages})
					require.NoError(t, err)
					l, err := ratelimiter.New(template, ratelimiter.Options{
						Storage: s, Name: "test", Tolerance: tolerance, OnFailure: ratelimiter.FailClosed, Timeout: time.Minute,
						OnEvent: func(_ context.Context, e ratelimiter.Event) { charged.Add(int64(e.Charged)) },
					})
					require.NoError(t, err)
					callers.Go(func() {
						defer l.Close()
						chargeInEveryWay(t, l.GetOrAdd(key))
					})
				}
				callers.Wait()
				l := strict(fleet[0], a, 100)
				r, err := l.GetOrAdd(key).Peek(t.Context())
				require.NoError(t, err)
				require.NoError(t, l.Close())
				assert.Greater(t, r.Used, 100)
				assert.EqualValues(t, charged.Load(), r.Used, "%s with a tolerance of %v", a.Name(), tolerance)
			}
		}
	})
}

func chargeInEveryWay(t *testing.T, b ratelimiter.Bucket) {
	for i := range 12 {
		taken, err := b.Take(t.Context(), 3)
		assert.NoError(t, err)
		assert.NoError(t, b.Settle(t.Context(), taken, 3+i%3))
		spent, err := b.Spend(t.Context(), 8)
		assert.NoError(t, err)
		assert.True(t, spent.Allowed)
		assert.NoError(t, b.Settle(t.Context(), spent, 8+i%2))
		b.Release(taken)
	}
	spent, err := b.Spend(t.Context(), 500) // which is beyond any share, so the storage has it under its own time
	assert.NoError(t, err)
	assert.NoError(t, b.Settle(t.Context(), spent, 20))
}

func TestASpendMovesAKeyToItsNewRate(t *testing.T) {
	onFleets(t, func(t *testing.T, fleet []ratelimiter.Storage) {
		l := strict(fleet[0], algorithms.TokenBucket{}, 1)
		defer l.Close()
		free, pro := l.GetOrAdd("key"), l.GetOrAdd("key").WithQuota(algorithms.Quota{Limit: 1000, Per: ages})
		_, err := free.Spend(t.Context(), 1)
		require.NoError(t, err)
		r, err := pro.Spend(t.Context(), 9)
		require.NoError(t, err)
		assert.Equal(t, []int{10, 990}, []int{r.Used, r.Remaining})
		assert.Equal(t, 10*algorithms.Day, r.ResetAfter.Round(time.Hour))
	})
}

func TestTurnsThatProcessesCancelInOrderLeaveNoDebt(t *testing.T) {
	onFleets(t, func(t *testing.T, fleet []ratelimiter.Storage) {
		var buckets []ratelimiter.Bucket
		for _, s := range fleet {
			l := strict(s, algorithms.TokenBucket{}, 1)
			defer l.Close()
			buckets = append(buckets, l.GetOrAdd("jobs"))
		}
		var turns []ratelimiter.Result
		for i := range 10 {
			r, _, err := buckets[i%3].Reserve(t.Context(), 1)
			require.NoError(t, err)
			turns = append(turns, r)
		}
		for i := 1; i < 10; i++ {
			require.NoError(t, buckets[i%3].Settle(t.Context(), turns[i], 0))
		}
		r, err := buckets[0].Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 1, r.Used)
	})
}
