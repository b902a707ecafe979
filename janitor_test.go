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
		for i := range 100 {
			limiters = append(limiters, ratelimiter.NewBucketLimiter(rate.NewLimiter(1, i), time.Minute, s))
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

func (s *mapStorage) size() (records int) {
	s.each(func(string, *expiring) { records++ })
	return records
}

func TestTheJanitorDeletesIdleKeysFromThreeMethods(t *testing.T) {
	templates := []ratelimiter.Limiter{new(storable)}
	for _, a := range builtIn {
		templates = append(templates, template(t, a, 3, 10*time.Minute))
	}
	for _, template := range templates {
		synctest.Test(t, func(t *testing.T) {
			s := new(mapStorage)
			l := newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "api", DeleteAfter: 5 * time.Minute})
			for i := range 1000 {
				l.GetOrAdd(strconv.Itoa(i)).Allow()
			}
			time.Sleep(3 * time.Minute)
			assert.Equal(t, 1000, s.size())
			time.Sleep(time.Hour)
			assert.Zero(t, s.size())
			assert.Equal(t, 3, allowed(l.GetOrAdd("0"), 9))
		})
	}
}

func TestTheJanitorKeepsWhatAnotherProcessWrote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		template := algorithms.NewFixedWindow(1, time.Second)
		b := newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "api"}).GetOrAdd("key")
		other := newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "api"})
		b.Allow()
		require.NoError(t, other.GetOrAdd("key").Block(t.Context(), time.Hour))
		require.NoError(t, other.Close())
		time.Sleep(59 * time.Minute)
		assert.True(t, peek(t, b).Blocked)
		time.Sleep(3 * time.Minute)
		assert.Zero(t, s.size(), "though the other is gone")
	})
}

// slowDelete lets a test act just before each Delete lands, or fail it.
type slowDelete struct {
	ratelimiter.Storage
	before func() error
}

func (s slowDelete) Delete(ctx context.Context, key string) error {
	if err := s.before(); err != nil {
		return err
	}
	return s.Storage.Delete(ctx, key)
}

func TestADeleteNeverLosesARacingWrite(t *testing.T) {
	for _, delay := range []time.Duration{0, 100 * ms, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s, template := new(mapStorage), algorithms.NewFixedWindow(1, time.Minute)
			other := newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "api", DeleteAfter: day, OnError: func(error) {}}).GetOrAdd("key")
			raced := make(chan bool, 1)
			slow := slowDelete{s, func() error {
				go func() { raced <- other.Allow() }()
				time.Sleep(delay)
				return nil
			}}
			newLimiter(t, template, ratelimiter.Options{Storage: slow, Name: "api", DeleteAfter: time.Hour}).GetOrAdd("key").Allow()
			passed := <-raced
			assert.Equal(t, delay < time.Second, passed, "it waits for the delete, up to its timeout")
			time.Sleep(delay + time.Second)
			assert.Equal(t, !passed, other.Allow())
		})
	}
}

func TestADeleteThatFailsLocksNoKeyAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, told, failures := new(mapStorage), new(reports), 2
		flaky := slowDelete{s, func() error {
			if failures--; failures >= 0 {
				return errDown
			}
			return nil
		}}
		b := newLimiter(t, algorithms.NewFixedWindow(1, time.Second), ratelimiter.Options{Storage: flaky, OnError: told.add}).GetOrAdd("key")
		b.Allow()
		time.Sleep(time.Minute + ms)
		assert.ErrorIs(t, told.all(), errDown)
		assert.True(t, take(t, b, 1).Allowed)
		time.Sleep(3 * time.Minute)
		assert.Zero(t, s.size())
	})
}

func TestAStorageWithSweepIsLeftToItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		newLimiter(t, rate.NewLimiter(1, 1), ratelimiter.Options{Storage: &sweeping{Storage: s}}).GetOrAdd("key").Allow()
		time.Sleep(time.Hour)
		assert.Equal(t, 1, s.size())
	})
}

func TestAResetDoesNotExposeAWriteToTheJanitorsDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, template := new(mapStorage), algorithms.NewFixedWindow(1, time.Second)
		deleting := make(chan struct{})
		slow := slowDelete{s, func() error { close(deleting); time.Sleep(20 * ms); return nil }}
		l := newLimiter(t, template, ratelimiter.Options{Storage: slow, Name: "api"})
		l.GetOrAdd("key").Allow()
		other := world{t, s}.limiter(template, "api").GetOrAdd("key")
		<-deleting
		require.NoError(t, other.Reset(t.Context()))
		require.NoError(t, other.Block(t.Context(), time.Hour))
		time.Sleep(time.Second)
		assert.True(t, peek(t, other).Blocked)
	})
}

func TestCloseLeavesNoTombstone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(mapStorage)
		l := newLimiter(t, algorithms.NewFixedWindow(1, time.Second), ratelimiter.Options{Storage: slowDelete{s, func() error { time.Sleep(20 * ms); return nil }}})
		l.GetOrAdd("key").Allow()
		time.Sleep(time.Minute + ms)
		require.NoError(t, l.Close())
		assert.Zero(t, s.size())
	})
}
