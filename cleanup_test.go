package ratelimiter_test

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

func TestTheJanitorDropsOnlyWhatHasRecovered(t *testing.T) {
	for _, a := range builtIn {
		bubble(t, a.Name(), func(t *testing.T) {
			s := ratelimiter.NewInMemoryStorage()
			opts := ratelimiter.Options{Storage: s, DeleteAfter: time.Nanosecond}
			brief, hourly := newLimiter(t, template(t, a, 1, time.Second), opts), newLimiter(t, template(t, a, 30, 30*time.Hour), opts)
			for i := range 20_000 {
				brief.GetOrAdd(strconv.Itoa(i)).Allow()
			}
			kept, blocked := brief.GetOrAdd("0"), brief.GetOrAdd("blocked")
			require.NoError(t, blocked.Block(t.Context(), time.Hour))
			assert.Equal(t, "++++++++++", timeline(hourly.GetOrAdd("0"), 10, 250*ms))

			synctest.Wait()
			assert.Equal(t, 2, s.Stats().Keys)
			assert.Equal(t, 20, peek(t, hourly.GetOrAdd("0")).Remaining)
			assert.False(t, blocked.Allow())
			assert.True(t, kept.Allow())
			assert.False(t, brief.GetOrAdd("0").Allow(), "a Bucket kept across an eviction is still the key's")
		})
	}
}

func TestALongWindowHolds(t *testing.T) {
	onBothPaths(t, func(w world) {
		b := w.bucket(algorithms.NewFixedWindow(5, year))
		assert.Equal(w, 5, allowed(b, 6))
		time.Sleep(364 * day)
		assert.False(w, b.Allow())
		time.Sleep(day)
		assert.True(w, b.Allow())
	})
}

func TestRecordsLiveUntilTheyRecover(t *testing.T) {
	for template, want := range map[ratelimiter.Limiter]time.Duration{
		rate.NewLimiter(3, 1):                        334 * ms,
		rate.NewLimiter(1e6, 1):                      ms,
		rate.NewLimiter(0, 1):                        0,
		algorithms.NewSlidingWindowCounter(1, 10*ms): 20 * ms,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := new(mapStorage)
			b := world{t, s}.bucket(template)
			peek(t, b)
			assert.Empty(t, s.records, "Peek stores nothing")
			assert.Equal(t, 1, allowed(b, 2))
			assert.EqualValues(t, 1, s.version, "a denial stores nothing")
			s.each(func(_ string, r *expiring) { assert.Equal(t, want, r.ttl) })

			time.Sleep(time.Second)
			assert.Equal(t, want != 0, take(t, b, 1).Allowed)
		})
	}
}

type sweeping struct {
	ratelimiter.Storage
	sweeps atomic.Int64
	err    error
}

func (s *sweeping) Sweep(context.Context) error { s.sweeps.Add(1); return s.err }

func TestTheJanitorSweepsAUsersStorageUntilClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, told := &sweeping{err: errDown}, new(reports)
		l := newLimiter(t, rate.NewLimiter(1, 1), ratelimiter.Options{Storage: s, OnError: told.add})
		time.Sleep(3*time.Minute + 1)
		require.NoError(t, l.Close())
		time.Sleep(time.Hour)
		assert.EqualValues(t, 3, s.sweeps.Load())
		assert.ErrorIs(t, told.all(), errDown)
	})
}

// A bubble also fails if a goroutine is left in it.
func TestTheJanitorEndsWithALimiterThatNobodyClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(sweeping)
		var limiters []*ratelimiter.BucketLimiter
		for range 100 {
			limiters = append(limiters, ratelimiter.NewBucketLimiter(rate.NewLimiter(1, 1), time.Minute, s))
		}
		runtime.GC()
		time.Sleep(time.Minute + 1)
		runtime.KeepAlive(limiters)
		runtime.GC()
		time.Sleep(time.Hour)
		assert.EqualValues(t, 100, s.sweeps.Load())
	})
}

func TestMemoryBehindAWrapperIsStillSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := ratelimiter.NewInMemoryStorage()
		w := world{t, hidden{s}}
		w.bucket(algorithms.NewFixedWindow(1, time.Hour)).Allow()
		w.bucket(algorithms.NewFixedWindow(1, time.Second)).Allow()
		for _, keys := range []int{1, 0} {
			time.Sleep(31 * time.Minute)
			assert.Equal(t, keys, s.Stats().Keys)
		}
	})
}

func TestADroppedLimiterLetsGoOfItsStorage(t *testing.T) {
	s := ratelimiter.NewInMemoryStorage()
	ratelimiter.NewBucketLimiter(rate.NewLimiter(1, 1), day, s).GetOrAdd("key").Allow()
	held := weak.Make(s)
	runtime.GC()
	assert.Nil(t, held.Value())
}
