package ratelimiter_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
)

// counting allows three calls, and has no lock of its own.
type counting struct{ calls int }

func (c *counting) Allow() bool              { c.calls++; return c.calls <= 3 }
func (*counting) Clone() ratelimiter.Limiter { return new(counting) }

func TestCloner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := ratelimiter.NewInMemoryStorage()
		l := newLimiter(t, new(counting), ratelimiter.Options{Storage: s, DeleteAfter: time.Minute})
		b := l.GetOrAdd("a")
		assert.Equal(t, 3, race(50, func(int) bool { return b.Allow() }))
		assert.Equal(t, ratelimiter.Result{Allowed: true}, take(t, l.GetOrAdd("b"), 1))
		assert.Equal(t, "----", timeline(b, 4, time.Minute-1), "each call keeps the clone alive")
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 3, allowed(b, 9), "idle for DeleteAfter, it restarts")

		errs := verbs(t.Context(), b)
		for _, err := range append(errs[3:], errs[1]) {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		}
		_, err := b.Take(t.Context(), 2)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		assert.Zero(t, s.Stats().Keys)
	})
}

// storable is a counting that any storage can hold.
type storable struct{ counting }

func (*storable) Clone() ratelimiter.Limiter { return new(storable) }

func (s *storable) MarshalBinary() ([]byte, error) { return []byte(strconv.Itoa(min(s.calls, 3))), nil }

func (s *storable) UnmarshalBinary(b []byte) (err error) {
	s.calls, err = strconv.Atoi(string(b))
	return err
}

func TestAClonerThatMarshalsWorksOnAUsersStorage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &mapStorage{delay: ms}
		opts := ratelimiter.Options{Storage: s, Name: "alerts", DeleteAfter: time.Minute, OnError: func(error) {}}
		processes := []*ratelimiter.BucketLimiter{newLimiter(t, new(storable), opts), newLimiter(t, new(storable), opts)}
		assert.Equal(t, 3, race(50, func(i int) bool { return processes[i%2].GetOrAdd("a").Allow() }))
		assert.Equal(t, ratelimiter.Result{Allowed: true}, take(t, processes[0].GetOrAdd("b"), 1))

		b := processes[1].GetOrAdd("a")
		assert.Equal(t, "----", timeline(b, 4, time.Minute-2*ms), "each call keeps the clone alive")
		time.Sleep(ms)
		assert.Equal(t, 3, allowed(b, 9), "idle for DeleteAfter, it restarts")

		s.each(func(_ string, r *expiring) { r.Value[3] ^= 1 })
		_, err := b.Take(t.Context(), 1)
		assert.ErrorIs(t, err, ratelimiter.ErrCorrupt)

		s.down.Store(true)
		assert.Equal(t, 3, allowed(processes[0].GetOrAdd("c"), 9), "in an outage the clone lives in this process")
		s.down.Store(false)
		time.Sleep(time.Second)
		require.False(t, take(t, processes[0].GetOrAdd("d"), 1).Degraded)
	})
}
