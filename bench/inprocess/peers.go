package inprocess

import (
	"context"
	"sync"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/bench/measure"
)

// A limit is so many an hour, all of which may come at once. Over the length of
// a run no key recovers, so no contender is spared the work of keeping it.
type limit int

const (
	generous limit = 1_000_000_000
	spent    limit = 1
)

func (n limit) rate() rate.Limit { return rate.Limit(n) / 3600 }

type keyed struct {
	name string
	make func(limit) (allow func(key string) bool, stop func())
}

var ctx = context.Background()

var ours = keyed{"ratelimiter", func(n limit) (func(string) bool, func()) {
	l := ratelimiter.NewBucketLimiter(rate.NewLimiter(n.rate(), int(n)), time.Hour, ratelimiter.NewInMemoryStorage())
	return func(key string) bool { return l.GetOrAdd(key).Allow() }, func() { l.Close() }
}}

var sethvargo = keyed{"sethvargo", func(n limit) (func(string) bool, func()) {
	s := measure.Must(memorystore.New(&memorystore.Config{Tokens: uint64(n), Interval: time.Hour}))
	return func(key string) bool {
		_, _, _, ok, _ := s.Take(ctx, key)
		return ok
	}, func() { s.Close(ctx) }
}}

var peers = []keyed{
	sethvargo,
	{"x/time, sync.Map", func(n limit) (func(string) bool, func()) {
		var m sync.Map
		return func(key string) bool {
			l, ok := m.Load(key)
			if !ok {
				l, _ = m.LoadOrStore(key, rate.NewLimiter(n.rate(), int(n)))
			}
			return l.(*rate.Limiter).Allow()
		}, func() {}
	}},
	{"x/time, mutex", func(n limit) (func(string) bool, func()) {
		var mu sync.Mutex
		m := map[string]*rate.Limiter{}
		return func(key string) bool {
			mu.Lock()
			l := m[key]
			if l == nil {
				l = rate.NewLimiter(n.rate(), int(n))
				m[key] = l
			}
			mu.Unlock()
			return l.Allow()
		}, func() {}
	}},
	{"ulule", func(n limit) (func(string) bool, func()) {
		s := ululememory.NewStoreWithOptions(ulule.StoreOptions{CleanUpInterval: time.Hour})
		l := ulule.New(s, ulule.Rate{Period: time.Hour, Limit: int64(n)})
		return func(key string) bool {
			r, err := l.Get(ctx, key)
			return err == nil && !r.Reached
		}, func() {}
	}},
	{"throttled", func(n limit) (func(string) bool, func()) {
		quota := throttled.RateQuota{MaxRate: throttled.PerHour(int(n)), MaxBurst: int(n) - 1}
		l := measure.Must(throttled.NewGCRARateLimiterCtx(measure.Must(memstore.NewCtx(0)), quota))
		l.SetMaxCASAttemptsLimit(1 << 30)
		return func(key string) bool {
			limited, _, err := l.RateLimitCtx(ctx, key, 1)
			return err == nil && !limited
		}, func() {}
	}},
	{"tollbooth", func(n limit) (func(string) bool, func()) {
		l := tollbooth.NewLimiter(float64(n.rate()), nil).SetBurst(int(n))
		return func(key string) bool { return !l.LimitReached(key) }, func() {}
	}},
}
