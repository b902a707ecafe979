package ratelimiter_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

type waited struct {
	took time.Duration
	err  error
}

// queue starts a wait, and returns once it has taken its place.
func queue(ctx context.Context, b ratelimiter.Bucket, n int) <-chan waited {
	done, began := make(chan waited, 1), time.Now()
	go func() {
		_, err := b.WaitN(ctx, n)
		done <- waited{time.Since(began), err}
	}()
	synctest.Wait()
	return done
}

func TestWaitersAreServedInOrder(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(1, 5))
		var waits []<-chan waited
		for _, cost := range []int{5, 5, 1, 3, 1} {
			waits = append(waits, queue(w.Context(), b, cost))
		}
		for i, seconds := range []time.Duration{0, 5, 6, 9, 10} {
			assert.Equal(w, waited{took: seconds * time.Second}, <-waits[i])
		}
	})
}

func TestACancelledWaitCostsNothing(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(1, 5))
		take(w, b, 5)
		ctx, cancel := context.WithCancel(w.Context())
		first, second, third := queue(ctx, b, 5), queue(ctx, b, 1), queue(w.Context(), b, 3)
		time.Sleep(500 * ms)
		cancel()
		assert.Equal(w, waited{500 * ms, context.Canceled}, <-first)
		assert.Equal(w, waited{500 * ms, context.Canceled}, <-second)
		assert.Equal(w, waited{took: 3 * time.Second}, <-third)
	})
}

func TestAnUnreachableDeadlineFailsAtOnce(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(0.1, 1))
		b.Allow()
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		alone, patient, behind := queue(ctx, b, 1), queue(w.Context(), b, 1), queue(ctx, b, 1)
		for _, got := range []waited{<-alone, <-behind} {
			assert.ErrorIs(w, got.err, context.DeadlineExceeded)
			assert.Zero(w, got.took)
		}
		assert.ErrorIs(w, (<-queue(w.Context(), b, 200)).err, ratelimiter.ErrCostTooLarge)
		assert.Equal(w, waited{took: 10 * time.Second}, <-patient)
	})
}

func TestNoWaiterPassesDuringABlock(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.limiter(rate.NewLimiter(1, 1), "shared").GetOrAdd("key")
		b.Allow()
		first, second := queue(w.Context(), b, 1), queue(w.Context(), b, 1)
		require.NoError(w, w.limiter(rate.NewLimiter(1, 1), "shared").GetOrAdd("key").Block(w.Context(), time.Minute))
		assert.Equal(w, waited{took: time.Minute}, <-first)
		assert.Equal(w, waited{took: time.Minute + time.Second}, <-second)
	})
}

func TestWaitersWakeForARefundAResetAndClose(t *testing.T) {
	onBothPaths(t, func(w world) {
		l := w.limiter(algorithms.NewTokenBucket(0, day, 1), "")
		b := l.GetOrAdd("key")
		taken := take(w, b, 1)
		waits := []<-chan waited{queue(w.Context(), b, 1), queue(w.Context(), b, 1), queue(w.Context(), b, 1), queue(w.Context(), b, 1)}
		time.Sleep(time.Second)
		require.NoError(w, b.Settle(w.Context(), taken, 0))
		time.Sleep(time.Second)
		require.NoError(w, b.Reset(w.Context()))
		time.Sleep(time.Second)
		require.NoError(w, l.Close())
		for i, want := range []waited{{time.Second, nil}, {2 * time.Second, nil}, {3 * time.Second, ratelimiter.ErrClosed}, {3 * time.Second, ratelimiter.ErrClosed}} {
			assert.Equal(w, want, <-waits[i])
		}
	})
}

// On the real clock every timer is late, and yet the receipts are evenly spaced.
func TestAWaiterTakesAsOfWhenItWasDue(t *testing.T) {
	l := newLimiter(t, rate.NewLimiter(20, 1), ratelimiter.Options{})
	assert.Eventually(t, func() bool { // a stall of 50 ms before the wait begins spoils a try
		b := l.GetOrAdd(time.Now().String())
		first := take(t, b, 1)
		second, err := b.WaitN(t.Context(), 1)
		return err == nil && time.Duration(second.At-first.At) == 50*ms
	}, 10*time.Second, ms)
}

func TestWaitersBehindOneThatGaveUpAreChargedAsOfNow(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewSlidingWindowLog(2, time.Minute))
		b.Allow()
		ctx, cancel := context.WithCancel(w.Context())
		first, second := queue(ctx, b, 2), queue(w.Context(), b, 1)
		time.Sleep(59 * time.Second)
		cancel()
		assert.Error(w, (<-first).err)
		assert.NoError(w, (<-second).err)
		assert.Equal(w, time.Minute, peek(w, b).ResetAfter)
	})
}

// stalling is a sliding log that holds up its caller once, as a paused process would.
type stalling struct {
	algorithms.SlidingWindowLog
	stall *atomic.Int64
}

func (s stalling) Decide(state algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	time.Sleep(time.Duration(s.stall.Swap(0)))
	return s.SlidingWindowLog.Decide(state, q, r)
}

func TestAStallDoesNotReleaseAllThatFellDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := stalling{stall: new(atomic.Int64)}
		b := world{t, nil}.bucket(template(t, a, 1, time.Second))
		b.Allow()
		waits := []<-chan waited{queue(t.Context(), b, 1), queue(t.Context(), b, 1), queue(t.Context(), b, 1)}
		a.stall.Store(int64(time.Minute))
		<-waits[0]
		second, third := <-waits[1], <-waits[2]
		assert.Equal(t, time.Second-25*ms, third.took-second.took)
	})
}

func TestAWaiterIsNotOvertaken(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(10, 5))
		take(w, b, 5)
		wait := queue(w.Context(), b, 2)
		assert.Equal(w, 300*ms, take(w, b, 1).RetryAfter, "the waiter's 2, and then its own")
		assert.Equal(w, 700*ms, take(w, b, 5).RetryAfter)
		assert.True(w, take(w, b, 0).Allowed)
		time.Sleep(ms)
		assert.Equal(w, "---++", timeline(b, 5, 100*ms))
		assert.Equal(w, waited{took: 200 * ms}, <-wait)
	})
}

// queueAll is queue for a cost of 1 on each of several keys.
func queueAll(ctx context.Context, buckets ...ratelimiter.Bucket) <-chan waited {
	done, began := make(chan waited, 1), time.Now()
	go func() {
		_, err := ratelimiter.WaitAll(ctx, charges(1, buckets)...)
		done <- waited{time.Since(began), err}
	}()
	synctest.Wait()
	return done
}

func TestWaitAllHoldsOnlyTheKeysThatItWasShortOf(t *testing.T) {
	onBothPaths(t, func(w world) {
		slow, fast := w.bucket(rate.NewLimiter(rate.Every(time.Minute), 1)), w.bucket(rate.NewLimiter(rate.Every(time.Hour), 1))
		slow.Allow()
		wait := queueAll(w.Context(), slow, fast)
		assert.True(w, fast.Allow(), "it has not been short of this one")
		time.Sleep(30 * time.Second)
		assert.Equal(w, "-++-", timeline(slow, 1, 20*time.Minute)+timeline(slow, 2, 39*time.Minute/2)+timeline(slow, 1, 0), "it needs this one only in the last minute")
		assert.Equal(w, waited{took: time.Hour}, <-wait)
		assert.False(w, slow.Allow() || fast.Allow())
	})
}

func TestOthersGoWithWhatAWaiterOnSeveralKeysLeaves(t *testing.T) {
	onBothPaths(t, func(w world) {
		shared, own := w.bucket(algorithms.NewFixedWindow(2, time.Minute)), w.bucket(rate.NewLimiter(rate.Every(time.Minute), 1))
		take(w, shared, 2)
		time.Sleep(30 * time.Second)
		own.Allow()
		both, small, large := queueAll(w.Context(), shared, own), queue(w.Context(), shared, 1), queue(w.Context(), shared, 2)
		assert.Equal(w, waited{took: 30 * time.Second}, <-small)
		assert.Equal(w, waited{took: time.Minute}, <-both)
		assert.Equal(w, waited{took: 90 * time.Second}, <-large)
	})
}

func TestAClientFarOverItsOwnLimitDoesNotStallASharedOne(t *testing.T) {
	onBothPaths(t, func(w world) {
		shared, own := w.bucket(rate.NewLimiter(100, 10)), w.bucket(rate.NewLimiter(1, 1))
		take(w, shared, 10)
		var waits []<-chan waited
		for range 20 {
			waits = append(waits, queueAll(w.Context(), own, shared))
		}
		for range 200 {
			time.Sleep(100 * ms)
			require.True(w, shared.Allow())
		}
		for i, wait := range waits {
			assert.Equal(w, waited{took: 10*ms + time.Duration(i)*time.Second}, <-wait)
		}
	})
}

func TestAWaiterIsNotStarvedByALargerQuotaOfItsPeriod(t *testing.T) {
	onBothPaths(t, func(w world) {
		large := w.bucket(algorithms.NewSlidingWindowLog(100, time.Minute))
		take(w, large, 50)
		wait := queue(w.Context(), large.WithQuota(algorithms.Quota{Limit: 5, Per: time.Minute}), 1)
		timeline(large, 100, time.Second)
		assert.Equal(w, waited{took: time.Minute}, <-wait)
	})
}

func TestWaitAllEndsWithAnyOfItsLimitersOrItsContext(t *testing.T) {
	onBothPaths(t, func(w world) {
		spent, other := w.bucket(rate.NewLimiter(rate.Every(time.Hour), 1)), w.limiter(rate.NewLimiter(1, 1), "other")
		spent.Allow()
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		hopeless := <-queueAll(ctx, other.GetOrAdd("key"), spent)
		assert.ErrorIs(w, hopeless.err, context.DeadlineExceeded)
		assert.Zero(w, hopeless.took)
		assert.Equal(w, 1, peek(w, other.GetOrAdd("key")).Remaining)

		wait := queueAll(w.Context(), spent, other.GetOrAdd("key"))
		require.NoError(w, other.Close())
		assert.Equal(w, waited{0, ratelimiter.ErrClosed}, <-wait)
		assert.Equal(w, waited{}, <-queueAll(w.Context()))
	})
}

func TestWaitersGoTogetherWhenThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := world{t, &mapStorage{delay: 2 * ms}}.bucket(algorithms.NewTokenBucket(5000, time.Second, 50))
		began := time.Now()
		race(64, func(int) bool {
			for range 100 {
				assert.NoError(t, b.Wait(t.Context()))
			}
			return true
		})
		assert.Greater(t, 6400/time.Since(began).Seconds(), 0.95*5000)
	})
}

func TestWaitersOfOnePeriodHoldUpNoOther(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewFixedWindow(1, time.Hour))
		b.Allow()
		wait := queue(w.Context(), b, 1)
		assert.True(w, b.WithQuota(algorithms.Quota{Limit: 1, Per: day}).Allow())
		assert.Equal(w, waited{took: time.Hour}, <-wait)
	})
}

func TestAnInteractiveCallWaitsOneTurnBehindBatchWork(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(rate.NewLimiter(10, 1))
		b.Allow()
		var batch []<-chan waited
		for range 30 {
			batch = append(batch, queue(w.Context(), b.WithPriority(-1), 1))
		}
		time.Sleep(150 * ms)
		assert.Equal(w, 50*ms, take(w, b, 1).RetryAfter, "a take leaves no room for lower waiters")
		assert.Equal(w, 2950*ms, take(w, b.WithPriority(-1), 1).RetryAfter)
		interactive, urgent := queue(w.Context(), b, 1), queue(w.Context(), b.WithPriority(9), 1)
		assert.Equal(w, waited{took: 50 * ms}, <-urgent)
		assert.Equal(w, waited{took: 150 * ms}, <-interactive)
		for i, wait := range batch[1:] {
			assert.Equal(w, waited{took: time.Duration(4+i) * 100 * ms}, <-wait)
		}
	})
}

func TestWaitersOnSeveralKeysWithMixedPrioritiesNeverDeadlock(t *testing.T) {
	onBothPaths(t, func(w world) {
		keys := []ratelimiter.Bucket{w.bucket(rate.NewLimiter(10, 2)), w.bucket(rate.NewLimiter(7, 1)), w.bucket(algorithms.NewFixedWindow(5, time.Second))}
		served := race(300, func(caller int) bool {
			time.Sleep(time.Duration(caller%50) * 70 * ms)
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			if caller%10 == 0 {
				time.AfterFunc(time.Duration(caller)*ms, cancel)
			}
			own := []ratelimiter.Bucket{keys[caller%3].WithPriority(caller%7 - 3), keys[(caller+1)%3].WithPriority(caller%5 - 2)}
			_, err := ratelimiter.WaitAll(ctx, charges(1, own[:1+caller%2])...)
			return err == nil
		})
		assert.GreaterOrEqual(w, served, 270)
	})
}

func TestNewCallersFindThatAnotherLimiterHasResetTheKey(t *testing.T) {
	for name, exhaust := range map[string]func(world, ratelimiter.Bucket){
		"blocked": func(w world, b ratelimiter.Bucket) { require.NoError(w, b.Block(w.Context(), day)) },
		"used up": func(w world, b ratelimiter.Bucket) { take(w, b, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothPaths(t, func(w world) {
				small := algorithms.NewFixedWindow(1, day)
				here, there := w.limiter(small, "shared").GetOrAdd("key"), w.limiter(small, "shared").GetOrAdd("key")
				exhaust(w, there)
				sleeper := queue(w.Context(), here, 1)
				time.Sleep(100 * ms)
				require.NoError(w, there.Reset(w.Context()))
				assert.False(w, here.Allow())
				assert.Equal(w, waited{took: 500 * ms}, <-sleeper)
			})
		})
	}
}

func TestWaitersOfNoCostSleepThroughABlock(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(oneASecond())
		require.NoError(w, b.Block(w.Context(), time.Minute))
		first, second := queue(w.Context(), b, 0), queue(w.Context(), b, 0)
		require.NoError(w, b.Block(w.Context(), time.Hour))
		assert.Equal(w, []waited{{took: time.Hour}, {took: time.Hour}}, []waited{<-first, <-second})
	})
}

func TestBoundsEndAWaitInADenial(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, bounds := w.bucket(oneASecond()), &ratelimiter.WaitBounds{MaxWait: 3 * time.Second}
		var held atomic.Int64
		served := race(10, func(caller int) bool {
			time.Sleep(time.Duration(caller) * ms) // of two that come at once, each may find the other behind it
			results, err := bounds.WaitAll(w.Context(), func() { held.Add(1) }, ratelimiter.Charge{Bucket: b, Cost: 1})
			assert.NoError(w, err)
			return results.Strictest().Allowed
		})
		assert.Equal(w, 4, served)
		assert.EqualValues(w, 4, held.Load())
	})
}

func TestLowerPrioritiesTakeNoPlaceFromAHigherOne(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, bounds := w.bucket(oneASecond()), &ratelimiter.WaitBounds{MaxWait: time.Minute, MaxWaiting: 2}
		b.Allow()
		priorities, took := []int{0, 0, 0, 1, 2, 3}, make([]time.Duration, 6)
		began := time.Now()
		race(len(priorities), func(caller int) bool {
			time.Sleep(time.Duration(caller) * ms)
			results, err := bounds.WaitAll(w.Context(), nil, ratelimiter.Charge{Bucket: b.WithPriority(priorities[caller]), Cost: 1})
			if assert.NoError(w, err) && results.Strictest().Allowed {
				took[caller] = time.Since(began) / time.Second
			}
			return true
		})
		assert.Equal(w, []time.Duration{3, 4, 0, 2, 1, 0}, took, "the third has no place, and the last would be the fifth of twice two")
	})
}

func TestAWaiterForAPlaceInFlightHoldsNoRate(t *testing.T) {
	onBothPaths(t, func(w world) {
		global, tenant := w.bucket(rate.NewLimiter(10, 1)), w.bucket(algorithms.NewInFlight(1, time.Minute))
		global.Allow()
		place := take(w, tenant, 1)
		wait := queueAll(w.Context(), global, tenant)
		time.Sleep(110 * ms)
		assert.Equal(w, "+++++", timeline(global, 5, 100*ms))
		global.Allow()
		tenant.Release(place)
		assert.Equal(w, waited{took: 710 * ms}, <-wait)
	})
}
