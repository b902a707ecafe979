package ratelimiter_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

func TestEachKeyHasItsOwnAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := rate.NewLimiter(5, 10)
		spent.AllowN(time.Now(), 10)
		l := ratelimiter.NewBucketLimiter(spent, time.Minute, ratelimiter.NewInMemoryStorage())
		defer l.Close()
		assert.Equal(t, 10, allowed(l.GetOrAdd("a"), 20))
		assert.Equal(t, 10, allowed(l.GetOrAdd("b"), 20))
		time.Sleep(time.Second)
		assert.Equal(t, 5, allowed(l.GetOrAdd("a"), 20))
	})
}

func TestAnyKeyWorks(t *testing.T) {
	huge := strings.Repeat("k", 1<<20)
	keys := []string{"", " ", "\x00", "\xff\xfe", "a\r\nb", "a", "A", "a:", ":a", "#", "é", huge, huge + "a", huge + "b", huge[:128], huge[:129]}
	onBothPaths(t, func(w world) {
		for _, name := range []string{"", "named", huge[:999] + "\n"} {
			l := w.limiter(algorithms.NewFixedWindow(1, time.Minute), name)
			for i, key := range keys {
				assert.Equal(w, 1, allowed(l.GetOrAdd(key), 2), "key %d", i)
			}
		}
		if s, ok := w.storage.(*mapStorage); ok {
			s.each(func(key string, _ *expiring) { assert.Regexp(w, `^[!-~]{1,200}$`, key) })
		}
	})
}

func TestAKeyCannotPoseAsAnothersHash(t *testing.T) {
	s := new(mapStorage)
	l := newLimiter(t, algorithms.NewFixedWindow(1, day), ratelimiter.Options{Storage: s})
	require.True(t, l.GetOrAdd("not readable").Allow())
	var hash string
	s.each(func(key string, _ *expiring) { _, hash, _ = strings.Cut(key, ":") })
	assert.True(t, l.GetOrAdd(hash).Allow())
}

func TestWhoShares(t *testing.T) {
	hourly, daily := algorithms.NewFixedWindow(1, time.Hour), algorithms.NewFixedWindow(1, day)
	onBothPaths(t, func(w world) {
		assert.True(w, w.limiter(hourly, "a").GetOrAdd("b:c").Allow())
		assert.False(w, w.limiter(hourly, "a").GetOrAdd("b:c").Allow(), "the same name")
		assert.True(w, w.limiter(hourly, "a:b").GetOrAdd("c").Allow(), "a name that runs into the key")
		assert.True(w, w.limiter(hourly, "a_b").GetOrAdd("c").Allow(), "a name that is spelled alike")
		assert.True(w, w.limiter(daily, "a").GetOrAdd("b:c").Allow(), "another period")
		assert.True(w, w.limiter(algorithms.NewSlidingWindowLog(1, time.Hour), "a").GetOrAdd("b:c").Allow(), "another algorithm")

		first := w.limiter(hourly, "")
		assert.True(w, first.GetOrAdd("key").Allow())
		assert.Equal(w, 10, allowed(w.limiter(algorithms.NewFixedWindow(10, time.Hour), "").GetOrAdd("key"), 20), "unnamed, with another limit")
		require.NoError(w, first.Close())
		_, inProcess := w.storage.(*memory.Storage)
		assert.Equal(w, inProcess, w.limiter(hourly, "").GetOrAdd("key").Allow(), "unnamed, with equal templates")
	})
}

// byValue is a storage that == cannot compare.
type byValue struct {
	ratelimiter.Storage
	labels map[string]string
}

func TestEqualUnnamedLimitersCannotShareAStorage(t *testing.T) {
	template := algorithms.NewFixedWindow(5, time.Minute)
	for _, s := range []ratelimiter.Storage{new(mapStorage), hidden{new(mapStorage)}, byValue{new(mapStorage), map[string]string{}}} {
		logins := newLimiter(t, template, ratelimiter.Options{Storage: s})
		_, err := ratelimiter.New(template, ratelimiter.Options{Storage: s})
		assert.ErrorContains(t, err, "Options.Name")

		newLimiter(t, template, ratelimiter.Options{Storage: s, Name: "sign-ups"})
		newLimiter(t, template, ratelimiter.Options{Storage: byValue{s, map[string]string{}}})
		require.NoError(t, logins.Close())
		newLimiter(t, template, ratelimiter.Options{Storage: s})
	}
	opts := ratelimiter.Options{Storage: ratelimiter.NewInMemoryStorage()}
	assert.Equal(t, 10, allowed(newLimiter(t, template, opts).GetOrAdd("key"), 9)+allowed(newLimiter(t, template, opts).GetOrAdd("key"), 9))
}

func TestRacesAdmitExactlyTheLimit(t *testing.T) {
	everyAlgorithm(t, func(w world, a algorithms.Algorithm) {
		limiters := []*ratelimiter.BucketLimiter{
			w.limiter(template(w, a, 10, time.Hour), "shared"),
			world{w.T, hidden{w.storage}}.limiter(template(w, a, 10, time.Hour), "shared"),
		}
		for key := range strings.SplitSeq("abcdefghij", "") {
			assert.Equal(w, 10, race(100, func(i int) bool { return limiters[i%2].GetOrAdd(key).Allow() }))
		}
	})
}

func TestContentionOnTheRealClockCreatesNoTokens(t *testing.T) {
	began := time.Now()
	b := newLimiter(t, rate.NewLimiter(10_000, 100), ratelimiter.Options{}).GetOrAdd("key")
	passed := make([]int, 1000)
	race(len(passed), func(i int) bool { passed[i] = allowed(b, 300); return true })
	total := 0
	for _, n := range passed {
		total += n
	}
	assert.GreaterOrEqual(t, total, 100)
	assert.LessOrEqual(t, float64(total), 100+10_000*time.Since(began).Seconds())
}

func TestCallersOfOneKeyShareALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &mapStorage{delay: ms}
		b := world{t, s}.bucket(algorithms.NewFixedWindow(50, time.Hour))
		assert.Equal(t, 50, race(100, func(int) bool { return b.Allow() }))
		assert.LessOrEqual(t, s.loads.Load(), int64(2))
	})
}

type plain struct{}

func (plain) Allow() bool { return true }

func TestBadArgumentsAreNamed(t *testing.T) {
	good := rate.NewLimiter(1, 1)
	for _, c := range []struct {
		template ratelimiter.Limiter
		opts     ratelimiter.Options
		want     string
	}{
		{nil, ratelimiter.Options{}, "template must not be nil"},
		{(*rate.Limiter)(nil), ratelimiter.Options{}, "template must not be nil"},
		{new(algorithms.Limiter), ratelimiter.Options{}, "algorithms.New"},
		{plain{}, ratelimiter.Options{}, "give it a method Clone"},
		{rate.NewLimiter(-1, 1), ratelimiter.Options{}, "rate must be zero or more"},
		{rate.NewLimiter(rate.Limit(math.NaN()), 1), ratelimiter.Options{}, "got NaN"},
		{rate.NewLimiter(1, -1), ratelimiter.Options{}, "burst must not be negative"},
		{new(counting), ratelimiter.Options{Storage: new(mapStorage)}, "implement encoding.BinaryMarshaler and encoding.BinaryUnmarshaler"},
		{good, ratelimiter.Options{Storage: (*memory.Storage)(nil)}, "storage must not be nil"},
		{good, ratelimiter.Options{DeleteAfter: -1}, "DeleteAfter"},
		{good, ratelimiter.Options{Timeout: -1}, "Timeout"},
		{good, ratelimiter.Options{OnFailure: 7}, "OnFailure"},
	} {
		_, err := ratelimiter.New(c.template, c.opts)
		assert.ErrorContains(t, err, c.want)
	}
	assert.PanicsWithError(t, "ratelimiter: template must not be nil", func() { ratelimiter.NewBucketLimiter(nil, 0, new(mapStorage)) })
	assert.PanicsWithError(t, "ratelimiter: storage must not be nil; NewInMemoryStorage makes one", func() { ratelimiter.NewBucketLimiter(good, 0, nil) })
}

// verbs returns the error of each verb but Allow.
func verbs(ctx context.Context, b ratelimiter.Bucket) []error {
	_, taking := b.Take(ctx, 1)
	_, peeking := b.Peek(ctx)
	_, all := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: b, Cost: 1})
	return []error{taking, peeking, all, b.Wait(ctx), b.Block(ctx, time.Hour), b.Reset(ctx), b.Settle(ctx, ratelimiter.Result{Allowed: true, Cost: 1, At: 1}, 2)}
}

func TestEveryVerbRefusesBadUse(t *testing.T) {
	onBothPaths(t, func(w world) {
		refuses := func(ctx context.Context, b ratelimiter.Bucket, why string) {
			for i, err := range verbs(ctx, b) {
				assert.ErrorContains(w, err, why, "verb %d", i)
			}
		}
		l := w.limiter(rate.NewLimiter(1, 1), "")
		b := l.GetOrAdd("key")
		cancelled, cancel := context.WithCancel(w.Context())
		cancel()
		refuses(cancelled, b, "context canceled")
		refuses(w.Context(), ratelimiter.Bucket{}, "GetOrAdd")
		refuses(w.Context(), b.WithQuota(algorithms.Quota{Limit: 1}), "per must be a positive duration, got 0s")
		refuses(w.Context(), b.WithQuota(algorithms.Quota{Limit: -1, Per: day, Burst: 1}), "limit must not be negative")
		refuses(w.Context(), b.WithQuota(algorithms.Quota{Limit: 1, Per: day, Burst: -1}), "burst must not be negative")
		assert.Equal(w, 1, peek(w, b).Remaining)

		require.NoError(w, l.Close())
		assert.False(w, b.Allow())
		for _, err := range verbs(w.Context(), b) {
			assert.ErrorIs(w, err, ratelimiter.ErrClosed)
		}
	})
}

func TestOnDecisionHearsEachTakeAndWaitOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard string
		b := newLimiter(t, rate.NewLimiter(1, 1), ratelimiter.Options{OnDecision: func(key string, r ratelimiter.Result, err error) {
			heard += key + map[bool]string{true: "+", false: "-"}[r.Allowed] + map[bool]string{true: "!"}[err != nil]
		}}).GetOrAdd("k")
		allowed(b, 2)
		peek(t, b)
		require.NoError(t, b.Wait(t.Context()))
		_, err := b.Take(t.Context(), 2)
		require.Error(t, err)
		assert.Equal(t, "k+k-k+k-!", heard)
	})
}

func TestDecisionsOnAKnownKeyDoNotAllocate(t *testing.T) {
	ctx, long := t.Context(), strings.Repeat("long key ", 30)
	for _, a := range builtIn {
		for _, limit := range []int{1, 1e9} {
			for _, name := range []string{"", "named"} {
				l := newLimiter(t, template(t, a, limit, time.Hour), ratelimiter.Options{Name: name})
				decide := func() {
					l.GetOrAdd("key").Allow()
					_, _ = l.GetOrAdd(long).Take(ctx, 1)
					_, _ = l.GetOrAdd("key").Peek(ctx)
					_, _ = l.GetOrAdd("plan").WithQuota(algorithms.Quota{Limit: limit, Per: day}).Take(ctx, 1)
				}
				for range 2000 { // until a log has stopped growing
					decide()
				}
				assert.Zero(t, testing.AllocsPerRun(100, decide), "%s, limit %d, name %q", a.Name(), limit, name)
			}
		}
	}
}
