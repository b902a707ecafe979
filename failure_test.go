package ratelimiter_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// failing returns a key with 5 an hour, on a storage that works so far.
func failing(t *testing.T, policy ratelimiter.FailurePolicy) (ratelimiter.Bucket, *mapStorage, *reports) {
	s, told := new(mapStorage), new(reports)
	l := newLimiter(t, algorithms.NewFixedWindow(5, time.Hour), ratelimiter.Options{Storage: s, OnFailure: policy, OnError: told.add})
	return l.GetOrAdd("secret"), s, told
}

func TestPolicies(t *testing.T) {
	for policy, passes := range map[ratelimiter.FailurePolicy]int{ratelimiter.FailLocal: 2, ratelimiter.FailOpen: 20, ratelimiter.FailClosed: 0} {
		synctest.Test(t, func(t *testing.T) {
			b, s, told := failing(t, policy)
			taken := take(t, b, 3)
			s.down.Store(true)
			assert.Equal(t, passes, allowed(b, 20))
			r, err := b.Take(t.Context(), 1)
			if policy == ratelimiter.FailClosed {
				assert.ErrorIs(t, err, ratelimiter.ErrStorage)
				assert.ErrorIs(t, err, errDown)
			} else {
				assert.NoError(t, err)
				assert.True(t, r.Degraded)
			}
			for _, err := range []error{b.Block(t.Context(), ms), b.Reset(t.Context()), b.Settle(t.Context(), taken, 0), told.all()} {
				assert.ErrorIs(t, err, ratelimiter.ErrStorage)
			}

			s.down.Store(false)
			time.Sleep(time.Second)
			want := ratelimiter.Result{Allowed: true, Limit: 5, Per: time.Hour, Remaining: 2, ResetAfter: time.Hour - time.Second}
			if policy == ratelimiter.FailLocal { // which has written the refund back
				want.Remaining, want.ResetAfter = 5, 0
			}
			want.Used = want.Limit - want.Remaining
			assert.Equal(t, want, peek(t, b))
		})
	}
}

func TestAfterAFewTimeoutsNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s, _ := failing(t, ratelimiter.FailClosed)
		s.hung.Store(true)
		var took []time.Duration
		for range 6 {
			began := time.Now()
			_, err := b.Take(t.Context(), 1)
			assert.ErrorIs(t, err, ratelimiter.ErrStorage)
			assert.NotErrorIs(t, err, context.DeadlineExceeded, "that is kept for the caller's own deadline")
			took = append(took, time.Since(began))
			time.Sleep(time.Second)
		}
		assert.Equal(t, []time.Duration{250 * ms, 250 * ms, 250 * ms, 0, 0, 0}, took)
		s.hung.Store(false)
		time.Sleep(time.Second)
		assert.True(t, b.Allow())
	})
}

func TestAStorageThatIgnoresItsContextHoldsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, algorithms.NewFixedWindow(5, time.Hour), ratelimiter.Options{Storage: &mapStorage{delay: time.Hour}, Timeout: 10 * ms, OnError: func(error) {}})
		began := time.Now()
		assert.True(t, take(t, l.GetOrAdd("key"), 1).Degraded)
		assert.Equal(t, 10*ms, time.Since(began))
		require.NoError(t, l.Close())
		time.Sleep(time.Hour)
	})
}

func TestADegradedTakeCanBeSettledBeforeOrAfterItIsWrittenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s, _ := failing(t, ratelimiter.FailLocal)
		take(t, b, 1)
		s.down.Store(true)
		first, second := take(t, b, 2), take(t, b, 2)
		require.NoError(t, b.Settle(t.Context(), first, 1))
		assert.Equal(t, 1, peek(t, b).Remaining)
		s.down.Store(false)
		time.Sleep(time.Second)
		require.NoError(t, b.Settle(t.Context(), second, 0))
		assert.Equal(t, ratelimiter.Result{Allowed: true, Limit: 5, Per: time.Hour, Remaining: 3, Used: 2, ResetAfter: time.Hour - time.Second}, peek(t, b))
	})
}

func TestWhatIsNoOutageBypassesThePolicy(t *testing.T) {
	refused := func(ctx context.Context, t *testing.T, b ratelimiter.Bucket, want error) {
		r, err := b.Take(ctx, 1)
		assert.ErrorIs(t, err, want)
		assert.NotErrorIs(t, err, ratelimiter.ErrStorage)
		assert.False(t, r.Allowed || r.Degraded)
	}
	bubble(t, "lost races", func(t *testing.T) {
		b, s, _ := failing(t, ratelimiter.FailOpen)
		s.loses.Store(true)
		for range 5 {
			refused(t.Context(), t, b, ratelimiter.ErrContended)
		}
		time.Sleep(time.Second)
	})
	bubble(t, "the caller's deadline", func(t *testing.T) {
		b, s, told := failing(t, ratelimiter.FailOpen)
		s.delay = 10 * ms
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), ms)
			refused(ctx, t, b, context.DeadlineExceeded)
			cancel()
			time.Sleep(time.Second)
		}
		assert.Equal(t, 5, peek(t, b).Remaining, "what landed after the caller left was given back")
		assert.NoError(t, told.all())
	})
	for name, spoil := range map[string]func(value []byte){
		"damaged": func(value []byte) { value[5] ^= 1 },
		"newer":   func(value []byte) { value[0]++ },
	} {
		bubble(t, name+" state", func(t *testing.T) {
			b, s, told := failing(t, ratelimiter.FailOpen)
			b.Allow()
			s.each(func(_ string, r *expiring) { spoil(r.Value) })
			for range 5 {
				refused(t.Context(), t, b, ratelimiter.ErrCorrupt)
			}
			assert.ErrorIs(t, told.all(), ratelimiter.ErrCorrupt)
			require.NoError(t, b.Reset(t.Context()))
			assert.Equal(t, 5, allowed(b, 9))
		})
	}
}

// careless names the key in its errors, or panics.
type careless struct {
	ratelimiter.Storage
	panics bool
}

func (s careless) Load(_ context.Context, key string) (ratelimiter.Record, error) {
	err := fmt.Errorf("loading %s: %w", key, errDown)
	if s.panics {
		panic(err)
	}
	return ratelimiter.Record{}, err
}

func TestTheDefaultLogIsSparingAndHasNoKeys(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	for _, s := range []careless{{panics: false}, {panics: true}} {
		var log bytes.Buffer
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		synctest.Test(t, func(t *testing.T) {
			timeline(world{t, s}.limiter(algorithms.NewFixedWindow(5, time.Hour), "api").GetOrAdd("secret"), 250, 10*ms)
		})
		assert.Equal(t, 3, strings.Count(log.String(), errDown.Error()), log.String())
		assert.NotContains(t, log.String(), "secret")
	}
}

func TestAnOutageIsFoundAlthoughEveryCallerLeavesEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s, told := failing(t, ratelimiter.FailLocal)
		s.hung.Store(true)
		var r ratelimiter.Result
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), 100*ms)
			r, _ = b.Take(ctx, 1)
			cancel()
		}
		assert.True(t, r.Degraded)
		assert.ErrorIs(t, told.all(), ratelimiter.ErrStorage)
		s.hung.Store(false)
		time.Sleep(time.Second)
		assert.False(t, take(t, b, 1).Degraded)
	})
}
