package ratelimiter_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

const lease = 9 * time.Second

// process returns a limiter that shares its places with the world's others.
func (w world) process(places int) *ratelimiter.BucketLimiter {
	return newLimiter(w, algorithms.NewInFlight(places, lease), ratelimiter.Options{Storage: w.storage, Name: "work", OnError: func(error) {}})
}

func TestAPlaceIsHeldUntilItIsReleased(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.process(3).GetOrAdd("key")
		first, second := take(w, b, 1), take(w, b, 2)
		time.Sleep(time.Hour)
		denied := take(w, b, 1)
		assert.Equal(w, ratelimiter.Result{Limit: 3, Per: lease, Used: 3, RetryAfter: time.Second, ResetAfter: time.Second}, denied)

		b.Release(denied)
		w.process(3).GetOrAdd("other").Release(first)
		assert.Zero(w, peek(w, b).Remaining)
		for range 3 {
			b.Release(second)
			assert.Equal(w, 2, peek(w, b).Remaining)
		}
		b.Release(first)
		time.Sleep(time.Hour)
		assert.Equal(w, ratelimiter.Result{Allowed: true, Limit: 3, Per: lease, Remaining: 3}, peek(w, b))
	})
}

func TestAnotherProcessCanReleaseATake(t *testing.T) {
	onBothPaths(t, func(w world) {
		holder, other := w.process(2).GetOrAdd("key"), w.process(2).GetOrAdd("key")
		text, err := json.Marshal(take(w, holder, 1))
		require.NoError(w, err)
		take(w, holder, 1) // at the same instant
		var saved ratelimiter.Result
		require.NoError(w, json.Unmarshal(text, &saved))
		for range 5 {
			other.Release(saved)
			time.Sleep(lease / 2)
			assert.Equal(w, 1, peek(w, other).Remaining, "its holder's renewals do not bring it back")
		}
		holder.Release(saved)
		assert.Equal(w, 1, peek(w, other).Remaining)
	})
}

func TestTheLeasesOfAClosedLimiterRunOutUnderTraffic(t *testing.T) {
	onBothPaths(t, func(w world) {
		dying, other := w.process(3), w.process(3).GetOrAdd("key")
		take(w, dying.GetOrAdd("key"), 1)
		last := take(w, dying.GetOrAdd("key"), 1)
		time.Sleep(time.Minute)
		require.NoError(w, dying.Close())
		dying.GetOrAdd("key").Release(last)
		assert.Equal(w, 2, peek(w, other).Remaining)
		for range 9 {
			other.Release(take(w, other, 1))
			time.Sleep(time.Second)
		}
		assert.Equal(w, 3, peek(w, other).Remaining)
	})
}

func TestVerbsThatCannotReleaseAreRefused(t *testing.T) {
	var told reports
	b := newLimiter(t, algorithms.NewInFlight(1, lease), ratelimiter.Options{OnError: told.add}).GetOrAdd("key")
	assert.False(t, b.Allow())
	assert.ErrorContains(t, told.all(), "use Take or WaitN, and then Release")
	assert.ErrorIs(t, b.Wait(t.Context()), errors.ErrUnsupported)
	assert.False(t, algorithms.NewInFlight(1, lease).Allow())
	assert.True(t, take(t, b, 1).Allowed)

	rate := newLimiter(t, algorithms.NewFixedWindow(1, day), ratelimiter.Options{}).GetOrAdd("key")
	rate.Release(take(t, rate, 1))
	ratelimiter.Bucket{}.Release(ratelimiter.Result{})
	assert.False(t, rate.Allow(), "a rate is not refunded")
}

func TestTheOtherVerbsInFlight(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.process(5).GetOrAdd("key")
		grown, refunded := take(w, b, 1), take(w, b, 1)
		require.NoError(w, b.Settle(w.Context(), grown, 3))
		require.NoError(w, b.Settle(w.Context(), refunded, 0))
		time.Sleep(time.Minute)
		assert.Equal(w, 2, peek(w, b).Remaining)
		assert.Equal(w, 7, peek(w, b.WithQuota(algorithms.Quota{Limit: 10, Per: time.Minute})).Remaining, "every quota has the same places")

		require.NoError(w, b.Block(w.Context(), time.Hour))
		time.Sleep(time.Minute)
		assert.Equal(w, 59*time.Minute, take(w, b, 1).RetryAfter)
		time.Sleep(time.Hour)
		assert.Equal(w, 2, peek(w, b).Remaining)
		b.Release(grown)
		take(w, b, 5)
		require.NoError(w, b.Reset(w.Context()))
		assert.Equal(w, 5, peek(w, b).Remaining)
	})
}

func TestARefusalHoldsNoPlaceAndSpendsNoRate(t *testing.T) {
	onBothPaths(t, func(w world) {
		places, rate := w.process(1).GetOrAdd("key"), w.bucket(algorithms.NewFixedWindow(2, day))
		both := func() ratelimiter.Results {
			results, err := ratelimiter.TakeAll(w.Context(), ratelimiter.Charge{Bucket: places, Cost: 1}, ratelimiter.Charge{Bucket: rate, Cost: 1})
			require.NoError(w, err)
			return results
		}
		for spent := range 2 {
			held := both()
			assert.False(w, both().Strictest().Allowed)
			assert.Equal(w, 1-spent, peek(w, rate).Remaining)
			places.Release(held[0])
		}
		assert.False(w, both().Strictest().Allowed)
		time.Sleep(time.Minute)
		assert.Equal(w, 1, peek(w, places).Remaining)
	})
}

func TestAWaiterGetsAFreedPlacePromptly(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, elsewhere := w.process(1).GetOrAdd("key"), w.process(1).GetOrAdd("key")
		for holder, within := range map[ratelimiter.Bucket]time.Duration{b: 0, elsewhere: 125 * ms} {
			for _, work := range []time.Duration{100 * ms, 3333 * ms} {
				held, began := take(w, holder, 1), time.Now()
				time.AfterFunc(work, func() { holder.Release(held) })
				ctx, cancel := context.WithTimeout(w.Context(), work+200*ms) // sooner than RetryAfter, which is only a guess
				got, err := b.WaitN(ctx, 1)
				cancel()
				require.NoError(w, err)
				assert.LessOrEqual(w, time.Since(began)-work, within)
				b.Release(got)
			}
		}
	})
}

func TestNeverMoreInFlightThanTheLimit(t *testing.T) {
	onBothPaths(t, func(w world) {
		processes := []*ratelimiter.BucketLimiter{w.process(4), w.process(4), w.process(4)}
		var running, most atomic.Int64
		served := race(60, func(caller int) bool {
			b := processes[caller%3].GetOrAdd("key")
			ctx, cancel := context.WithTimeout(w.Context(), time.Duration(caller)*2*time.Second)
			defer cancel()
			taken, err := b.WaitN(ctx, 1)
			if err == nil {
				defer b.Release(taken)
				most.Store(max(most.Load(), running.Add(1)))
				time.Sleep(time.Duration(caller) * 400 * ms)
				running.Add(-1)
			}
			return err == nil
		})
		assert.EqualValues(w, 4, most.Load())
		assert.True(w, served > 10 && served < 60, served)
		time.Sleep(time.Second)
		assert.Equal(w, 4, peek(w, processes[0].GetOrAdd("key")).Remaining)
	})
}

func TestPlacesInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		w := world{t, s}
		b, other := w.process(3).GetOrAdd("key"), w.process(3).GetOrAdd("key")
		before, ended := take(t, b, 1), take(t, b, 1)
		s.down.Store(true)
		time.Sleep(time.Minute)
		b.Release(ended)
		during := take(t, b, 2)
		time.Sleep(time.Minute)
		assert.True(t, during.Allowed && during.Degraded)
		assert.False(t, take(t, b, 1).Allowed)

		s.down.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 1, peek(t, other).Remaining, "the storage learns of the new take, and the old one's lease has run out there")
		b.Release(before)
		b.Release(during)
		time.Sleep(time.Second)
		assert.Equal(t, 3, peek(t, other).Remaining)
	})
}

func TestAFullMemoryForgetsNoPlace(t *testing.T) {
	l := world{t, memory.New(memory.Options{MaxKeys: 2})}.process(5)
	first := take(t, l.GetOrAdd("a"), 1)
	take(t, l.GetOrAdd("b"), 1)
	_, err := l.GetOrAdd("c").Take(t.Context(), 1)
	assert.ErrorIs(t, err, ratelimiter.ErrFull)
	l.GetOrAdd("a").Release(first)
	assert.True(t, take(t, l.GetOrAdd("c"), 1).Allowed)
	assert.Equal(t, 4, peek(t, l.GetOrAdd("b")).Remaining)
}
