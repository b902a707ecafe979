package memory_test

import (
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
	for _, size := range []int{50, 1000, 20_000} {
		for _, floodKeys := range []int{size - 1, size, 2 * size} {
			synctest.Test(t, func(t *testing.T) {
				s := memory.New(memory.Options{MaxKeys: size})
				flooded, _ := limiter(t, s, algorithms.NewFixedWindow(1, 24*time.Hour))
				assert.Equal(t, min(floodKeys, size), flood(flooded, "", floodKeys))

				other, _ := limiter(t, s, algorithms.NewFixedWindow(5, time.Hour))
				for _, keys := range []int{2, size / 4} {
					passed := 0
					for range 20 {
						passed += flood(other, strconv.Itoa(keys)+"-", keys)
					}
					assert.Equal(t, 5*keys, passed, "%d keys in turn, in a storage of %d", keys, size)
				}
				require.NoError(t, other.GetOrAdd("intruder").Block(t.Context(), time.Hour))
				assert.Equal(t, size, s.Stats().Keys)

				time.Sleep(2 * time.Hour)
				assert.Zero(t, flood(flooded, "", min(floodKeys, size)), "though there is room now, those that made way stay refused")
				time.Sleep(22 * time.Hour)
				assert.Equal(t, size, flood(flooded, "", size))
			})
		}
	}
}

func TestAFloodLeavesTheCountsOfOtherLimiters(t *testing.T) {
	for _, limit := range []int{1, 5} {
		for _, held := range []int{10, 500, 800} {
			s := memory.New(memory.Options{MaxKeys: 1000})
			other, _ := limiter(t, s, algorithms.NewFixedWindow(2, time.Hour))
			flooded, _ := limiter(t, s, algorithms.NewFixedWindow(limit, time.Hour))
			flood(other, "before", held)
			flood(flooded, "", 10_000)
			assert.Equal(t, 100, flood(other, "during", 100))
			flood(flooded, "more", 10_000)
			assert.Equal(t, held, flood(other, "before", held)+flood(other, "before", held), "limit %d, %d held", limit, held)
			assert.Equal(t, 100, flood(other, "during", 100)+flood(other, "during", 100), "limit %d, %d held", limit, held)
		}
	}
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

func TestAKeyThatMadeWayCanStillBeBlockedAndReset(t *testing.T) {
	s := memory.New(memory.Options{MaxKeys: 1000})
	flooded, _ := limiter(t, s, algorithms.NewFixedWindow(1, time.Hour))
	other, _ := limiter(t, s, algorithms.NewFixedWindow(5, time.Hour))
	flood(flooded, "", 1000)
	flood(other, "", 200)
	for i := range 200 {
		require.NoError(t, other.GetOrAdd(strconv.Itoa(i)).Reset(t.Context()))
	}
	for i := range 1000 {
		if b := flooded.GetOrAdd(strconv.Itoa(i)); i%2 == 0 {
			require.NoError(t, b.Reset(t.Context()))
			require.True(t, b.Allow())
		} else {
			require.NoError(t, b.Block(t.Context(), time.Nanosecond))
			require.False(t, b.Allow())
		}
	}
}

func TestAFloodThatPausesIsStillTheFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{MaxKeys: 1000})
		quiet, _ := limiter(t, s, algorithms.NewFixedWindow(2, time.Hour))
		flooded, _ := limiter(t, s, algorithms.NewFixedWindow(5, time.Hour))
		flood(quiet, "", 800)
		flood(flooded, "", 200)
		time.Sleep(30 * time.Minute)
		flood(flooded, "more", 1000)
		assert.Equal(t, 800, flood(quiet, "", 800)+flood(quiet, "", 800))
	})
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

func TestANegativeBoundIsNamed(t *testing.T) {
	assert.PanicsWithError(t, "memory: MaxKeys must not be negative, got -1", func() { memory.New(memory.Options{MaxKeys: -1}) })
}
