package ristretto_test

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

func open(t *testing.T, maxKeys int, template ratelimiter.Limiter) (*ratelimiter.BucketLimiter, *ristretto.Storage) {
	s, err := ristretto.New(ristretto.Options{MaxKeys: maxKeys})
	require.NoError(t, err)
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = l.Close(), s.Close() })
	return l, s
}

func callEach(l *ratelimiter.BucketLimiter, prefix string, keys int) (passed int) {
	for i := range keys {
		if l.GetOrAdd(prefix + strconv.Itoa(i)).Allow() {
			passed++
		}
	}
	return passed
}

func TestNoWriteIsLost(t *testing.T) {
	l, _ := open(t, 10_000, algorithms.NewFixedWindow(1, time.Hour))
	assert.Equal(t, 10_000, callEach(l, "", 10_000))
	assert.Zero(t, callEach(l, "", 10_000))
}

func TestANewKeyIsLimitedInAFullBusyCache(t *testing.T) {
	l, _ := open(t, 1000, algorithms.NewFixedWindow(1e9, time.Hour))
	for range 100 {
		callEach(l, "warm", 1500)
	}
	b, passed := l.GetOrAdd("new").WithQuota(algorithms.Quota{Limit: 5, Per: time.Hour}), 0
	for i := range 50 {
		if b.Allow() {
			passed++
		}
		callEach(l, "warm", 1500)
		callEach(l, strconv.Itoa(i)+"cold", 100)
	}
	assert.Equal(t, 5, passed)

	assert.Equal(t, 20_000, callEach(l, "flood", 20_000))
	assert.False(t, b.Allow(), "an exhausted key outlives a flood")
}

func TestAKeyThatComesOftenOutlivesAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := open(t, 1000, algorithms.NewFixedWindow(10_000, time.Hour))
		for range 1000 {
			l.GetOrAdd("regular").Allow()
		}
		time.Sleep(time.Second)
		callEach(l, "flood", 10_000)
		r, err := l.GetOrAdd("regular").Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 9000, r.Remaining)
	})
}

type once struct{ spent bool }

func (o *once) Allow() (ok bool)         { ok, o.spent = !o.spent, true; return ok }
func (*once) Clone() ratelimiter.Limiter { return new(once) }

func TestItHoldsClones(t *testing.T) {
	l, _ := open(t, 100, new(once))
	assert.Equal(t, 100, callEach(l, "", 100)+callEach(l, "", 100))
}

func TestCloseBesideRunningCalls(t *testing.T) {
	for range 20 {
		l, s := open(t, 100, algorithms.NewFixedWindow(1000, time.Hour))
		var wg, running sync.WaitGroup
		for range 4 {
			running.Add(1)
			wg.Go(func() {
				callEach(l, "", 300)
				running.Done()
				var err error
				for i := 0; err == nil; i++ {
					_, err = l.GetOrAdd(strconv.Itoa(i)).Take(t.Context(), 1)
				}
				assert.ErrorIs(t, err, ratelimiter.ErrClosed)
			})
		}
		running.Wait()
		require.NoError(t, s.Close())
		wg.Wait()
	}
}

func TestABadBoundIsNamed(t *testing.T) {
	for _, keys := range []int{-1, 2e9} {
		_, err := ristretto.New(ristretto.Options{MaxKeys: keys})
		assert.ErrorContains(t, err, "MaxKeys")
	}
}
