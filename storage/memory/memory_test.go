package memory_test

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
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

func limiter(t *testing.T, s ratelimiter.Storage, template ratelimiter.Limiter) (l *ratelimiter.BucketLimiter, reported *atomic.Int64) {
	reported = new(atomic.Int64)
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, OnFailure: ratelimiter.FailOpen, OnError: func(err error) {
		assert.ErrorIs(t, err, ratelimiter.ErrFull)
		reported.Add(1)
	}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, reported
}

// flood calls once for each of so many new keys, and counts those that pass.
func flood(l *ratelimiter.BucketLimiter, prefix string, keys int) (passed int) {
	for i := range keys {
		if l.GetOrAdd(prefix + strconv.Itoa(i)).Allow() {
			passed++
		}
	}
	return passed
}

// wrapper is a user's, which has only the three methods.
type wrapper struct{ ratelimiter.Storage }

func TestTheJanitorEvictsNothingFromAFullStorageBehindAWrapper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{MaxKeys: 4})
		brief, reported := limiter(t, wrapper{s}, algorithms.NewFixedWindow(5, time.Second))
		lasting, _ := limiter(t, wrapper{s}, algorithms.NewFixedWindow(5, time.Hour))
		flood(brief, "", 4)
		time.Sleep(2 * time.Second)
		flood(lasting, "", 4)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, memory.Stats{Keys: 4}, s.Stats())
		assert.Zero(t, reported.Load())
	})
}

func TestANewcomerIsRefusedOnlyWhileAllAreExhausted(t *testing.T) {
	for name, wrap := range map[string]func(*memory.Storage) ratelimiter.Storage{
		"direct":  func(s *memory.Storage) ratelimiter.Storage { return s },
		"wrapped": func(s *memory.Storage) ratelimiter.Storage { return wrapper{s} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memory.New(memory.Options{MaxKeys: 2})
				l, reported := limiter(t, wrap(s), algorithms.NewTokenBucket(2, time.Hour, 0))
				spend := func(key string) (ratelimiter.Result, error) { return l.GetOrAdd(key).Take(t.Context(), 2) }
				taken, err := spend("a")
				require.NoError(t, err)
				require.NoError(t, l.GetOrAdd("b").Block(t.Context(), 24*time.Hour))
				for range 5 {
					r, err := spend("c")
					assert.ErrorIs(t, err, ratelimiter.ErrFull)
					assert.False(t, r.Allowed)
				}
				assert.False(t, l.GetOrAdd("a").Allow())
				assert.Equal(t, memory.Stats{Keys: 2, Refused: 5}, s.Stats())
				assert.EqualValues(t, 5, reported.Load())

				require.NoError(t, l.GetOrAdd("a").Settle(t.Context(), taken, 1))
				_, err = spend("c")
				assert.NoError(t, err, "a refund frees a key to go")
				_, err = spend("d")
				assert.ErrorIs(t, err, ratelimiter.ErrFull)
				time.Sleep(30 * time.Minute)
				_, err = spend("d")
				assert.NoError(t, err, "and so does time")
				assert.Equal(t, memory.Stats{Keys: 2, Evicted: 2, Refused: 6}, s.Stats())
				assert.False(t, l.GetOrAdd("b").Allow())
			})
		})
	}
}

func TestAFloodDropsTheKeysThatUsedLeast(t *testing.T) {
	for _, template := range []ratelimiter.Limiter{algorithms.NewFixedWindow(5, time.Hour), algorithms.NewSlidingWindowLog(5, time.Hour)} {
		s := memory.New(memory.Options{MaxKeys: 1000})
		l, reported := limiter(t, s, template)
		for range 4 {
			flood(l, "heavy", 500)
		}
		var wg sync.WaitGroup
		for _, prefix := range []string{"a", "b", "c", "d"} {
			wg.Go(func() { assert.Equal(t, 5000, flood(l, prefix, 5000)) })
		}
		wg.Wait()
		assert.Equal(t, memory.Stats{Keys: 1000, Evicted: 19_500}, s.Stats())
		assert.EqualValues(t, 19_500, reported.Load())
		assert.Equal(t, 500, flood(l, "heavy", 500)+flood(l, "heavy", 500))
	}
}

func TestAFloodOfExhaustedKeysRefusesOnlyItsOwnNewcomers(t *testing.T) {
	for _, size := range []int{80, 1000, 20_000} {
		synctest.Test(t, func(t *testing.T) {
			s := memory.New(memory.Options{MaxKeys: size})
			flooded, _ := limiter(t, s, algorithms.NewFixedWindow(1, 24*time.Hour))
			other, _ := limiter(t, s, algorithms.NewFixedWindow(5, time.Hour))
			held := size - size/8
			assert.Equal(t, held, flood(flooded, "", 2*size))

			require.NoError(t, other.GetOrAdd("intruder").Block(t.Context(), time.Hour))
			passed := 0
			for range 20 {
				passed += flood(other, "", size/8-1) + flood(flooded, "", 100)
			}
			assert.Equal(t, 5*(size/8-1), passed, "in a storage of %d", size)
			assert.Zero(t, s.Stats().Evicted)

			time.Sleep(25 * time.Hour)
			assert.Equal(t, held, flood(flooded, "next", held))
		})
	}
}

func TestAFloodLeavesTheCountsOfSmallerLimiters(t *testing.T) {
	for _, c := range []struct{ limit, before, during int }{{1, 10, 100}, {1, 300, 100}, {5, 0, 450}, {5, 10, 100}, {5, 300, 150}} {
		s := memory.New(memory.Options{MaxKeys: 1000})
		other, _ := limiter(t, s, algorithms.NewFixedWindow(2, time.Hour))
		third, _ := limiter(t, s, algorithms.NewFixedWindow(2, time.Hour))
		flooded, _ := limiter(t, s, algorithms.NewFixedWindow(c.limit, time.Hour))
		flood(other, "before", c.before)
		flood(flooded, "", 10_000)
		assert.Equal(t, c.during+10, flood(other, "during", c.during)+flood(third, "", 10))
		flood(flooded, "more", 10_000)
		assert.Equal(t, c.before, flood(other, "before", c.before)+flood(other, "before", c.before), "%+v", c)
		assert.Equal(t, c.during, flood(other, "during", c.during)+flood(other, "during", c.during), "%+v", c)
		assert.Equal(t, 10, flood(third, "", 10)+flood(third, "", 10), "%+v", c)
	}
}

func TestAFloodDoesNotInheritTheRoomOfKeysThatHaveRecovered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{MaxKeys: 4096})
		flooded, _ := limiter(t, s, algorithms.NewFixedWindow(1, 24*time.Hour))
		brief, _ := limiter(t, s, algorithms.NewFixedWindow(10, time.Second))
		for second := range 90 {
			flood(flooded, strconv.Itoa(second)+"-", 1000)
			require.Equal(t, 20, flood(brief, strconv.Itoa(second)+"-", 20), "after %d s", second)
			time.Sleep(time.Second)
		}
	})
}

func TestAFloodOfOneGroupLeavesTheOthers(t *testing.T) {
	l, err := ratelimiter.New(algorithms.NewFixedWindow(2, time.Hour), ratelimiter.Options{
		Storage:  memory.New(memory.Options{MaxKeys: 1000}),
		KeyGroup: func(key string) string { tenant, _, _ := strings.Cut(key, "/"); return tenant },
		OnError:  func(error) {},
	})
	require.NoError(t, err)
	flood(l, "acme/", 100)
	flood(l, "flood/", 10_000)
	assert.Equal(t, 100, flood(l, "acme/", 100)+flood(l, "acme/", 100))
}

func TestALimitersLastFreeKeysDoNotEvictEachOther(t *testing.T) {
	for _, size := range []int{3, 10, 50, 1000, 20_000} {
		l, _ := limiter(t, memory.New(memory.Options{MaxKeys: size}), algorithms.NewFixedWindow(5, time.Hour))
		for range 5 {
			flood(l, "", size-1)
		}
		passed := 0
		for range 500 {
			passed += flood(l, "last", 2)
		}
		assert.Equal(t, 5, passed)
	}
}

func TestTakeAllInAFullStorageChargesNothing(t *testing.T) {
	s := memory.New(memory.Options{MaxKeys: 3})
	l, _ := limiter(t, s, algorithms.NewFixedWindow(1, time.Hour))
	flood(l, "", 2)
	results, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: l.GetOrAdd("a"), Cost: 1}, ratelimiter.Charge{Bucket: l.GetOrAdd("b"), Cost: 1})
	assert.ErrorIs(t, err, ratelimiter.ErrFull)
	assert.False(t, results.Strictest().Allowed)
	assert.Equal(t, 2, s.Stats().Keys)

	a := l.GetOrAdd("a")
	_, err = ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: a, Cost: 1}, ratelimiter.Charge{Bucket: a.WithQuota(algorithms.Quota{Limit: 1, Per: time.Minute}), Cost: 1})
	assert.NoError(t, err, "two periods of one key need one place")
}

// Keys come, spill, and are swept at random, so that slots shift and shards resize.
func TestNoKeyIsLostAsTheTableChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, random := memory.New(memory.Options{}), rand.New(rand.NewPCG(1, 2))
		l, _ := limiter(t, s, algorithms.NewFixedWindow(1, time.Second))
		until, buckets := map[string]time.Time{}, map[string]ratelimiter.Bucket{}
		for round := range 30 {
			for range []int{100, 20_000, 1000}[round%3] {
				key, d := strconv.Itoa(random.IntN(30_000)), time.Duration(1+random.IntN(4))*time.Second
				b := l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: 1, Per: d})
				if _, known := until[key]; known {
					require.False(t, buckets[key].Allow())
					continue
				}
				if until[key], buckets[key] = time.Now().Add(d), b; random.IntN(4) == 0 {
					require.NoError(t, b.Block(t.Context(), d))
				} else {
					require.True(t, b.Allow())
				}
			}
			time.Sleep(time.Second)
			require.NoError(t, s.Sweep(t.Context()))
			for key, end := range until {
				if !end.After(time.Now()) {
					delete(until, key)
				}
			}
			require.Equal(t, len(until), s.Stats().Keys)
		}
	})
}

func TestEachKeyCanHaveItsOwnQuota(t *testing.T) {
	l, _ := limiter(t, memory.New(memory.Options{}), algorithms.NewFixedWindow(1, time.Hour))
	for spent := range 2 {
		for limit := 2; limit < 70_000; limit++ { // more than the table numbers
			r, err := l.GetOrAdd(strconv.Itoa(limit)).WithQuota(algorithms.Quota{Limit: limit, Per: time.Hour}).Take(t.Context(), 1)
			if err != nil || r.Remaining != limit-spent-1 {
				require.Fail(t, "wrong result", "limit %d: %+v, %v", limit, r, err)
			}
		}
	}
}

func heap() (live, scanned int) {
	runtime.GC()
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64())
}

func TestMemoryIsSmallUnscannedAndGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heap()
		before, scannedBefore := heap()
		l, _ := limiter(t, memory.New(memory.Options{}), algorithms.NewTokenBucket(5, time.Minute, 0))
		empty, _ := heap()
		assert.Less(t, empty-before, 64<<10)

		for keys := 10_000; keys <= 250_000; keys += 10_000 {
			flood(l, strconv.Itoa(keys)+strings.Repeat("k", 200), 10_000)
			if live, scanned := heap(); keys >= 100_000 {
				assert.LessOrEqual(t, live-before, 64*keys)
				assert.Less(t, scanned-scannedBefore, 128<<10)
			}
		}
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		after, _ := heap()
		assert.Less(t, after-before, 128<<10)
	})
}

// A fastClock skips to the end of every sleep.
type fastClock struct{ now atomic.Int64 }

func (c *fastClock) Now() time.Time { return time.Unix(0, c.now.Load()) }

func (c *fastClock) Sleep(until time.Time, wake <-chan struct{}) {
	select {
	case <-wake:
	default:
		c.now.Store(until.UnixNano())
	}
}

func TestAClockTimesTakesWaitsAndSweeps(t *testing.T) {
	clock, start := new(fastClock), time.Date(2001, 1, 31, 12, 0, 0, 0, time.UTC)
	clock.now.Store(start.UnixNano())
	s := memory.New(memory.Options{Clock: clock})
	l, _ := limiter(t, s, algorithms.NewCalendarWindow(1, algorithms.Month, time.Time{}))
	b := l.GetOrAdd("key")
	assert.True(t, b.Allow())
	require.NoError(t, s.Sweep(t.Context()))
	assert.False(t, b.Allow())
	require.NoError(t, b.Wait(t.Context()))
	assert.Equal(t, 12*time.Hour, clock.Now().Sub(start))

	today, _ := limiter(t, memory.New(memory.Options{}), algorithms.NewFixedWindow(1, time.Hour))
	_, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: b, Cost: 1}, ratelimiter.Charge{Bucket: today.GetOrAdd("key"), Cost: 1})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestANegativeBoundIsNamed(t *testing.T) {
	assert.PanicsWithError(t, "memory: MaxKeys must not be negative, got -1", func() { memory.New(memory.Options{MaxKeys: -1}) })
}
