package shared_test

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

func heapSize() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// inOutage returns a limiter of 100 whose journal is down.
func inOutage(t *testing.T, s *server, onError func(error)) (*ratelimiter.BucketLimiter, *link) {
	l := linkTo(s, time.Microsecond)
	l.setOutage(refused)
	limiter, err := ratelimiter.New(algorithms.NewFixedWindow(100, ages), ratelimiter.Options{Storage: l.storage("journal"), Name: "api", OnError: onError})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, limiter.Close()) })
	return limiter, l
}

func TestLongKeysCostNothingExtraInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, _ := inOutage(t, newServer(), func(error) {})
		before, padding := heapSize(), strings.Repeat("k", 60_000)
		for i := range 2000 {
			require.True(t, limiter.GetOrAdd(strconv.Itoa(i)+padding).Allow())
		}
		assert.Less(t, heapSize()-before, 2000*2000)
	})
}

func TestAFullOutboxKeepsBlocksAndTheLargestShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dropsReported atomic.Bool
		s, before := newServer(), heapSize()
		limiter, link := inOutage(t, s, func(err error) {
			if errors.Is(err, ratelimiter.ErrFull) {
				dropsReported.Store(true)
			}
		})
		spend := func(name string) {
			_, err := limiter.GetOrAdd(name+" half").Take(t.Context(), 50)
			require.NoError(t, err)
			_, err = limiter.GetOrAdd(name+" all").Take(t.Context(), 100)
			require.NoError(t, err)
			require.ErrorIs(t, limiter.GetOrAdd(name+" blocked").Block(t.Context(), time.Hour), ratelimiter.ErrStorage)
		}
		spend("early")
		for i := range 250_000 {
			limiter.GetOrAdd(strconv.Itoa(i)).Allow()
		}
		spend("late")
		assert.Less(t, heapSize()-before, shared.MaxBytes*5/4)

		link.heal()
		time.Sleep(time.Minute)
		assert.True(t, dropsReported.Load())
		other, link := inOutage(t, s, nil)
		link.heal()
		for _, name := range []string{"early", "late"} {
			for key, remaining := range map[string]int{" half": 50, " all": 0, " blocked": 0} {
				r, err := other.GetOrAdd(name + key).Peek(t.Context())
				require.NoError(t, err)
				assert.Equal(t, remaining, r.Remaining, name+key)
			}
		}
	})
}
