package ratelimiter_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"sync/atomic"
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

func TestAReceiptKnowsItsLimiterAndKey(t *testing.T) {
	onBothPaths(t, func(w world) {
		template := algorithms.NewFixedWindow(10, time.Hour)
		l, unnamed := w.limiter(template, "api"), w.limiter(template, "")
		others := []ratelimiter.Bucket{
			l.GetOrAdd("bob"), w.limiter(template, "search").GetOrAdd("ann"), unnamed.GetOrAdd("ann"),
			newLimiter(w, template, ratelimiter.Options{}).GetOrAdd("ann"), newLimiter(w, template, ratelimiter.Options{}).GetOrAdd("ann"),
		}
		taken := take(w, l.GetOrAdd("ann"), 5)
		for i, b := range others {
			own := take(w, b, 5)
			for _, actual := range []int{0, 5, 9} {
				assert.ErrorIs(w, b.Settle(w.Context(), taken, actual), ratelimiter.ErrWrongReceipt)
			}
			assert.ErrorIs(w, others[(i+1)%len(others)].Settle(w.Context(), own, 0), ratelimiter.ErrWrongReceipt)
			assert.Equal(w, 5, peek(w, b).Remaining)
		}
		require.NoError(w, w.limiter(template, "api").GetOrAdd("ann").Settle(w.Context(), taken, 1), "a limiter that shares the key")
		assert.Equal(w, 9, peek(w, l.GetOrAdd("ann")).Remaining)
	})
}

func TestSettleUsesTheTakesOwnQuota(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		daily := w.bucket(template(w, a, 1000, day))
		monthly := daily.WithQuota(algorithms.Quota{Limit: 1e6, Per: 30 * day})
		large, small := take(w, monthly, 900_000), take(w, daily, 10)
		require.NoError(w, daily.Settle(w.Context(), large, 800_000))
		require.NoError(w, monthly.Settle(w.Context(), small, 20))
		assert.Equal(w, []int{200_000, 980}, []int{peek(w, monthly).Remaining, peek(w, daily).Remaining})
	})
}

func TestAReceiptOfTheFirstReleaseSettles(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewFixedWindow(1, time.Hour)).WithQuota(algorithms.Quota{Limit: 10, Per: day})
		take(w, b, 4)
		var taken ratelimiter.Result
		require.NoError(w, json.Unmarshal([]byte(`{"Allowed":true,"Limit":10,"Per":86400000000000,"Remaining":6,"Cost":4,"At":"946684800000000000","ID":7}`), &taken))
		require.NoError(w, b.Settle(w.Context(), taken, 1))
		assert.Equal(w, 9, peek(w, b).Remaining)
	})
}

func TestHeldRefundsBuyNoBurst(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewTokenBucket(100, time.Second, 10))
		var held []ratelimiter.Result
		for len(held) < 509 {
			r, err := b.WaitN(w.Context(), 1)
			require.NoError(w, err)
			held = append(held, r)
		}
		passed := 0
		for _, r := range held {
			require.NoError(w, b.Settle(w.Context(), r, 0))
			passed += allowed(b, 1)
		}
		assert.Equal(w, 10, passed, "only those of the last 100 ms come back")
	})
}

// lateReply writes at once, and answers when it is too late.
type lateReply struct {
	ratelimiter.Storage
	delay *atomic.Int64
}

func (s lateReply) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	defer time.Sleep(time.Duration(s.delay.Swap(0)))
	return s.Storage.Store(ctx, key, prev, value, ttl)
}

func TestARetriedSettlementIsAppliedOnce(t *testing.T) {
	for name, spoil := range map[string]func(*mapStorage, *atomic.Int64, bool){
		"it landed and timed out": func(_ *mapStorage, delay *atomic.Int64, on bool) {
			if on {
				delay.Store(int64(time.Second))
			}
		},
		"the storage was down": func(s *mapStorage, _ *atomic.Int64, on bool) { s.down.Store(on) },
		"the storage hung":     func(s *mapStorage, _ *atomic.Int64, on bool) { s.hung.Store(on) },
		"it lost every race":   func(s *mapStorage, _ *atomic.Int64, on bool) { s.loses.Store(on) },
	} {
		bubble(t, name, func(t *testing.T) {
			s, delay := new(mapStorage), new(atomic.Int64)
			b := newLimiter(t, algorithms.NewFixedWindow(20, time.Hour), ratelimiter.Options{Storage: lateReply{s, delay}, OnError: func(error) {}}).GetOrAdd("key")
			take(t, b, 15)
			taken := take(t, b, 5)
			spoil(s, delay, true)
			require.Error(t, b.Settle(t.Context(), taken, 0))
			time.Sleep(2 * time.Second)
			spoil(s, delay, false)
			for range 2 {
				require.NoError(t, b.Settle(t.Context(), taken, 0))
				assert.Equal(t, 5, peek(t, b).Remaining)
			}
		})
	}
}

func TestALateSettlementIsChargedOnce(t *testing.T) {
	l := newLimiter(t, algorithms.NewFixedWindow(10, day), ratelimiter.Options{})
	b, busy := l.GetOrAdd("key"), l.GetOrAdd("busy")
	settleOthers := func(n int) {
		for range n {
			if err := busy.Settle(t.Context(), ratelimiter.Result{Allowed: true, Cost: 1, At: time.Now().UnixNano(), ID: rand.Uint32()}, 1); err != nil {
				require.NoError(t, err)
			}
		}
	}
	first, second, third := take(t, b, 4), take(t, b, 4), take(t, b, 1)
	require.NoError(t, b.Settle(t.Context(), first, 3))
	settleOthers(999_000)
	require.NoError(t, b.Settle(t.Context(), first, 3))
	require.NoError(t, b.Settle(t.Context(), second, 3))
	assert.Equal(t, 7, peek(t, b).Used)

	settleOthers(200_000)
	require.NoError(t, b.Settle(t.Context(), third, 50))
	require.NoError(t, b.Settle(t.Context(), third, 50))
	assert.Equal(t, 56, peek(t, b).Used)
}

func TestASettlementDoesNotBringBackAnOldPlan(t *testing.T) {
	onBothPaths(t, func(w world) {
		free := w.bucket(algorithms.NewTokenBucket(10, time.Hour, 0))
		asPro := take(w, free.WithQuota(algorithms.Quota{Limit: 10_000, Per: time.Hour}), 1)
		take(w, free, 8)
		require.NoError(w, free.Settle(w.Context(), asPro, 2))
		time.Sleep(5 * time.Second)
		assert.Zero(w, peek(w, free).Remaining)
	})
}
