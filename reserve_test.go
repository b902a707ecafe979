package ratelimiter_test

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func reserve(t *testing.T, b ratelimiter.Bucket, n int, want time.Duration) ratelimiter.Result {
	t.Helper()
	r, wait, err := b.Reserve(t.Context(), n)
	require.NoError(t, err)
	require.True(t, r.Allowed)
	require.Equal(t, want, wait)
	return r
}

// queueOf reserves the first n turns of a bucket that gives one a second.
func queueOf(t *testing.T, b ratelimiter.Bucket, n int) (turns []ratelimiter.Result) {
	for i := range n {
		turns = append(turns, reserve(t, b, 1, time.Duration(i)*time.Second))
	}
	return turns
}

func oneASecond() *algorithms.Limiter { return algorithms.NewTokenBucket(1, time.Second, 1) }

func TestEachReservationGetsItsOwnTime(t *testing.T) {
	for _, template := range []ratelimiter.Limiter{oneASecond(), rate.NewLimiter(1, 1)} {
		onBothPaths(t, func(w world) {
			b := w.bucket(template)
			last := queueOf(w.T, b, 200)[199]
			assert.Equal(w, []int{1, 0, 1}, []int{last.Limit, last.Remaining, last.Cost})
			assert.Equal(w, 200*time.Second, take(w, b, 1).RetryAfter)
			time.Sleep(200 * time.Second)
			assert.Equal(w, 1, allowed(b, 3))
		})
	}
}

func TestReservationsSpendTheBurstFirst(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond()).WithQuota(algorithms.Quota{Limit: 3, Per: time.Second, Burst: 5})
		assert.Equal(w, 1, reserve(w.T, b, 4, 0).Remaining)
		reserve(w.T, b, 1, 0)
		reserve(w.T, b, 3, time.Second+1)
	})
}

func TestATurnIsGivenBackOnlyIfNobodyIsBehindIt(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond())
		turns := queueOf(w.T, b, 100)
		require.NoError(w, b.Settle(w.Context(), turns[0], 0))
		time.Sleep(30 * time.Second)
		require.NoError(w, b.Settle(w.Context(), turns[50], 0))

		saved, err := json.Marshal(turns[99])
		require.NoError(w, err)
		var last ratelimiter.Result
		require.NoError(w, json.Unmarshal(saved, &last))
		for _, turn := range []ratelimiter.Result{last, last, turns[98]} {
			require.NoError(w, b.Settle(w.Context(), turn, 0))
		}
		reserve(w.T, b, 1, 68*time.Second)
	})
}

func TestAReservationIsSettledAfterItsTurnLikeATake(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewTokenBucket(1, time.Second, 10))
		reserve(w.T, b, 10, 0)
		turn := reserve(w.T, b, 10, 10*time.Second)
		time.Sleep(12 * time.Second)
		require.True(w, take(w, b, 2).Allowed)
		require.NoError(w, b.Settle(w.Context(), turn, 6))
		assert.Equal(w, 4, peek(w, b).Remaining)

		require.NoError(w, b.Settle(w.Context(), reserve(w.T, b, 4, 0), 7))
		reserve(w.T, b, 1, 4*time.Second)
	})
}

func TestATurnFromBeforeAResetRefundsNothing(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond())
		turns := queueOf(w.T, b, 10)
		require.NoError(w, b.Reset(w.Context()))
		time.Sleep(ms)
		queueOf(w.T, b, 3)
		require.NoError(w, b.Settle(w.Context(), turns[9], 0))
		reserve(w.T, b, 1, 3*time.Second)
	})
}

func TestTurnsKeepToTheLimitWhateverIsGivenBack(t *testing.T) {
	type turn struct {
		ratelimiter.Result
		at time.Time
	}
	const burst = 5
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			b := newLimiter(t, algorithms.NewTokenBucket(1, time.Second, burst), ratelimiter.Options{}).GetOrAdd("key")
			var turns []turn
			for range 40 {
				time.Sleep(time.Duration(rapid.IntRange(0, 3).Draw(t, "pause")) * 500 * ms)
				if i := len(turns) - rapid.IntRange(0, 5).Draw(t, "from the end"); i >= 0 && i < len(turns) && turns[i].at.After(time.Now()) {
					require.NoError(t, b.Settle(t.Context(), turns[i].Result, 0))
					turns = slices.Delete(turns, i, i+1)
					continue
				}
				r, wait, err := b.Reserve(t.Context(), rapid.IntRange(1, burst).Draw(t, "cost"))
				require.NoError(t, err)
				turns = append(turns, turn{r, time.Now().Add(wait)})
			}
			slices.SortFunc(turns, func(a, b turn) int { return a.at.Compare(b.at) })
			judge := rate.NewLimiter(1, burst)
			for _, each := range turns {
				require.True(t, judge.AllowN(each.at, each.Cost))
			}
		})
	})
}

func TestThereIsNoTurnDuringABlockOrAheadOfWaiters(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond())
		refused := func(want time.Duration) ratelimiter.Result {
			r, wait, err := b.Reserve(w.Context(), 1)
			require.NoError(w, err)
			assert.False(w, r.Allowed || r.Reserved)
			assert.Equal(w, []time.Duration{want, want}, []time.Duration{wait, r.RetryAfter})
			return r
		}
		require.NoError(w, b.Block(w.Context(), time.Minute))
		assert.True(w, refused(time.Minute).Blocked)
		time.Sleep(time.Minute)
		reserve(w.T, b, 1, 0)

		go func() { assert.NoError(w, b.Wait(w.Context())) }()
		synctest.Wait()
		refused(2 * time.Second)
		time.Sleep(time.Second)
		synctest.Wait()
		reserve(w.T, b, 1, time.Second)

		b = w.bucket(rate.NewLimiter(0, 1))
		reserve(w.T, b, 1, 0)
		refused(algorithms.Never)
	})
}

func TestWhatCannotBeReserved(t *testing.T) {
	var heard []error
	opts := ratelimiter.Options{OnDecision: func(_ string, _ ratelimiter.Result, err error) { heard = append(heard, err) }}
	for i, c := range []struct {
		template ratelimiter.Limiter
		cost     int
		want     error
	}{
		{oneASecond(), 1, nil},
		{rate.NewLimiter(rate.Inf, 0), 1000, nil},
		{oneASecond(), 2, ratelimiter.ErrCostTooLarge},
		{oneASecond(), -1, ratelimiter.ErrInvalidCost},
		{algorithms.NewFixedWindow(1, time.Second), 1, errors.ErrUnsupported},
		{algorithms.NewInFlight(1, time.Second), 1, errors.ErrUnsupported},
	} {
		r, wait, err := newLimiter(t, c.template, opts).GetOrAdd("key").Reserve(t.Context(), c.cost)
		require.ErrorIs(t, err, c.want)
		assert.Equal(t, c.want == nil, r.Allowed)
		assert.Zero(t, wait)
		assert.Equal(t, []error{err}, heard[i:])
	}
	_, _, err := ratelimiter.Bucket{}.Reserve(t.Context(), 1)
	assert.Error(t, err)
}

func TestReservationsInAnOutage(t *testing.T) {
	open := func(t *testing.T, s ratelimiter.Storage, policy ratelimiter.FailurePolicy) ratelimiter.Bucket {
		return newLimiter(t, oneASecond(), ratelimiter.Options{Storage: s, Name: "jobs", OnFailure: policy, OnError: func(error) {}}).GetOrAdd("key")
	}
	bubble(t, "go on from memory and are written back", func(t *testing.T) {
		s := new(mapStorage)
		b := open(t, s, ratelimiter.FailLocal)
		queueOf(t, b, 50)
		s.down.Store(true)
		first := reserve(t, b, 1, 50*time.Second)
		assert.True(t, first.Degraded)
		reserve(t, b, 1, 51*time.Second)
		require.NoError(t, b.Settle(t.Context(), reserve(t, b, 1, 52*time.Second), 0))
		require.NoError(t, b.Settle(t.Context(), first, 0))
		s.down.Store(false)
		time.Sleep(10 * time.Second)
		_, wait, err := open(t, s, ratelimiter.FailClosed).Reserve(t.Context(), 1)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, wait, 42*time.Second)
		assert.LessOrEqual(t, wait, 43*time.Second)
	})
	bubble(t, "follow the other policies", func(t *testing.T) {
		s := new(mapStorage)
		s.down.Store(true)
		assert.Equal(t, 1, reserve(t, open(t, s, ratelimiter.FailOpen), 1, 0).Remaining)
		_, _, err := open(t, s, ratelimiter.FailClosed).Reserve(t.Context(), 1)
		assert.ErrorIs(t, err, ratelimiter.ErrStorage)
	})
}

func TestCallersThatCancelInOrderGetTheWholeRate(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, calls := w.bucket(algorithms.NewTokenBucket(10, time.Second, 10)), 0
		for range 1000 {
			var mustWait []ratelimiter.Result
			for range 3 {
				r, wait, err := b.Reserve(w.Context(), 1)
				require.NoError(w, err)
				if wait > 0 {
					mustWait = append(mustWait, r)
				} else {
					calls++
				}
			}
			for _, r := range mustWait {
				require.NoError(w, b.Settle(w.Context(), r, 0))
			}
			time.Sleep(10 * ms)
		}
		assert.Equal(w, 109, calls)
	})
}

func TestCancelledTurnsLeaveNoDebtOnceNoneIsOpen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			b := newLimiter(t, algorithms.NewTokenBucket(7, time.Second, 5), ratelimiter.Options{}).GetOrAdd("key")
			take(t, b, 5)
			var turns []ratelimiter.Result
			for _, cost := range rapid.SliceOfN(rapid.IntRange(1, 5), 1, 30).Draw(t, "costs") {
				r, _, err := b.Reserve(t.Context(), cost)
				require.NoError(t, err)
				turns = append(turns, r)
			}
			for _, turn := range rapid.Permutation(turns).Draw(t, "order") {
				require.NoError(t, b.Settle(t.Context(), turn, 0))
			}
			require.Equal(t, 5, peek(t, b).Used)
		})
	})
}

func TestADenialKnowsOfLaterReservations(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewTokenBucket(1, time.Minute, 1))
		for range 301 {
			take(w, b, 1)
		}
		for i := range 10 {
			reserve(w.T, b, 1, time.Duration(i+1)*time.Minute)
		}
		assert.Equal(w, 11*time.Minute, take(w, b, 1).RetryAfter)
	})
}
