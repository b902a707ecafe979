package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A ledger keeps what OnEvent is told.
type ledger struct {
	mu     sync.Mutex
	events []ratelimiter.Event
}

func (l *ledger) add(_ context.Context, e ratelimiter.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

// drain returns the events since it was last called, each as its verb, its charge and the usage after it.
func (l *ledger) drain() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.events {
		lines = append(lines, fmt.Sprintf("%s %+d = %d", e.Verb, e.Charged, e.Result.Used))
	}
	l.events = nil
	return lines
}

func (w world) withLedger(template ratelimiter.Limiter, opts ratelimiter.Options) (ratelimiter.Bucket, *ledger) {
	l := new(ledger)
	opts.Storage, opts.OnEvent, opts.OnError = w.storage, l.add, func(error) {}
	return newLimiter(w, template, opts).GetOrAdd("key"), l
}

func spend(t require.TestingT, b ratelimiter.Bucket, n int) ratelimiter.Result {
	r, err := b.Spend(context.Background(), n)
	require.NoError(t, err)
	require.True(t, r.Allowed)
	return r
}

func TestEveryVerbHasItsEvent(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		decisions := 0
		b, l := w.withLedger(template(w, a, 100, day), ratelimiter.Options{OnDecision: func(string, ratelimiter.Result, error) { decisions++ }})
		b.Allow()
		estimate, exact := take(w, b, 40), take(w, b, 9)
		for range 2 {
			require.NoError(w, b.Settle(w.Context(), estimate, 80))
			require.NoError(w, b.Settle(w.Context(), exact, 9))
		}
		require.NoError(w, b.Wait(w.Context()))
		require.NoError(w, b.Settle(w.Context(), take(w, b, 50), 10))
		require.NoError(w, b.Settle(w.Context(), spend(w, b, 500), 400))
		peek(w, b)
		require.NoError(w, b.Block(w.Context(), time.Hour))
		require.NoError(w, b.Reset(w.Context()))
		assert.Equal(w, []string{
			"take +1 = 1", "take +40 = 41", "take +9 = 50", "settle +40 = 90", "settle +0 = 50", "wait +1 = 91", "take +0 = 91",
			"spend +500 = 591", "settle -100 = 491", "block +0 = 0", "reset +0 = 0",
		}, l.drain())
		assert.Equal(w, 5, decisions)
	})
}

func TestTheEventsOfPlacesInFlightAddUpToThoseHeld(t *testing.T) {
	onBothPaths(t, func(w world) {
		b, l := w.withLedger(algorithms.NewInFlight(3, time.Minute), ratelimiter.Options{})
		first, extra := take(w, b, 2), spend(w, b, 4)
		require.NoError(w, b.Settle(w.Context(), first, 1))
		time.Sleep(time.Hour)
		b.Release(first)
		b.Release(first)
		late := take(w, b.WithQuota(algorithms.Quota{Limit: 9, Per: time.Minute}), 1)
		b.Release(late)
		require.NoError(w, b.Settle(w.Context(), late, 8))
		require.NoError(w, b.Settle(w.Context(), extra, 0))
		assert.Equal(w, []string{"take +2 = 2", "spend +4 = 6", "settle -1 = 5", "release -1 = 4", "take +1 = 5", "release -1 = 4", "settle +0 = 4", "release -4 = 0"}, l.drain())
	})
}

func TestAnEventHasItsCallersContextAndDuration(t *testing.T) {
	type tenant struct{}
	onBothPaths(t, func(w world) {
		var heard []string
		b := newLimiter(w, oneASecond(), ratelimiter.Options{Storage: w.storage, OnEvent: func(ctx context.Context, e ratelimiter.Event) {
			heard = append(heard, fmt.Sprint(ctx.Value(tenant{}), " ", e.Key, " ", e.Verb, " ", e.Charged, " ", e.Duration, " ", e.Err))
		}}).GetOrAdd("key")
		ctx, cancel := context.WithCancel(context.WithValue(w.Context(), tenant{}, "acme"))
		_, _ = b.Take(ctx, 1)
		_, _ = ratelimiter.WaitAll(ctx, ratelimiter.Charge{Bucket: b, Cost: 1})
		turn, _, _ := b.Reserve(ctx, 1)
		cancel()
		_ = b.Settle(ctx, turn, 0)
		assert.Equal(w, []string{"acme key take 1 0s <nil>", "acme key wait 1 1s <nil>", "acme key reserve 1 0s <nil>", "acme key settle 0 0s context canceled"}, heard)
	})
}

func TestEventsInAnOutageAddUpToWhatIsWritten(t *testing.T) {
	for policy, want := range map[ratelimiter.FailurePolicy][]string{
		ratelimiter.FailLocal:  {"take +10 = 10", "settle +20 = 30", "spend +200 = 230"},
		ratelimiter.FailOpen:   {"take +10 = 10", "settle +0 = 0", "spend +0 = 0"},
		ratelimiter.FailClosed: {"take +10 = 10", "settle +0 = 0", "spend +0 = 0"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := new(mapStorage)
			b, l := world{t, s}.withLedger(algorithms.NewFixedWindow(100, day), ratelimiter.Options{OnFailure: policy})
			taken := take(t, b, 10)
			s.down.Store(true)
			assert.ErrorIs(t, b.Settle(t.Context(), taken, 30), ratelimiter.ErrStorage)
			r, err := b.Spend(t.Context(), 200)
			assert.Equal(t, policy == ratelimiter.FailClosed, errors.Is(err, ratelimiter.ErrStorage))
			assert.Equal(t, []bool{err == nil, err == nil}, []bool{r.Allowed, r.Degraded})

			s.down.Store(false)
			time.Sleep(time.Minute)
			sum := 0
			for _, e := range l.events {
				sum += e.Charged
			}
			assert.Equal(t, sum, peek(t, b).Used)
			assert.Equal(t, want, l.drain())
		})
	}
}

func TestASpendThatIsNotAnsweredInTimeIsChargedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, l := world{t, &mapStorage{delay: 50 * ms}}.withLedger(algorithms.NewFixedWindow(100, day), ratelimiter.Options{})
		began := time.Now()
		r, err := b.Spend(ratelimiter.WithStorageDeadline(t.Context(), began.Add(10*ms)), 150)
		require.NoError(t, err)
		assert.True(t, r.Allowed && r.Degraded)
		assert.Equal(t, 10*ms, time.Since(began))

		ctx, cancel := context.WithTimeout(t.Context(), 10*ms)
		defer cancel()
		_, err = b.Spend(ctx, 7)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"spend +150 = 150", "spend +7 = 0"}, l.drain())
		assert.Equal(t, 157, peek(t, b).Used)
	})
}

func TestARefundFindsATakeThatWasWrittenLate(t *testing.T) {
	open := func(t *testing.T) (ratelimiter.Bucket, *mapStorage) {
		s := &mapStorage{delay: 5 * ms}
		b, _ := world{t, s}.withLedger(algorithms.NewFixedWindow(100, day), ratelimiter.Options{Tolerance: 0.1})
		return b, s
	}
	bubble(t, "while the first flush was on its way", func(t *testing.T) {
		b, _ := open(t)
		spend(t, b, 2)
		taken := take(t, b, 6)
		spend(t, b, 5)
		spend(t, b, 8)
		require.NoError(t, b.Settle(t.Context(), taken, 1))
		time.Sleep(time.Minute)
		assert.Equal(t, 16, peek(t, b).Used)
	})
	bubble(t, "by a flush that had failed", func(t *testing.T) {
		b, s := open(t)
		s.down.Store(true)
		require.NoError(t, b.Settle(t.Context(), take(t, b, 6), 1))
		time.Sleep(time.Second)
		s.down.Store(false)
		time.Sleep(time.Minute)
		assert.Equal(t, 1, peek(t, b).Used)
	})
}
