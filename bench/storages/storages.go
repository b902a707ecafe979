// Package storages times limits that are shared through Redis, memcached and Postgres.
package storages

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
)

var ctx = context.Background()

// So many in so long: no key runs out, and none recovers and expires during a run.
const (
	limit = 20_000_000
	per   = limit * time.Second * 50
)

// A decider takes 1 for a key. A denial is an error, as none is due.
type decider func(key string) error

func verdict(allowed bool, err error) error {
	if err == nil && !allowed {
		return errors.New("denied")
	}
	return err
}

// limiterOn returns a limiter that shares its keys with all others of its algorithm.
func limiterOn(s ratelimiter.Storage, a algorithms.Algorithm) *ratelimiter.BucketLimiter {
	return limiterWith(s, a, 0)
}

func limiterWith(s ratelimiter.Storage, a algorithms.Algorithm, tolerance float64) *ratelimiter.BucketLimiter {
	template := measure.Must(algorithms.New(a, algorithms.Quota{Limit: limit, Per: per}))
	return measure.Must(ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: "b", OnFailure: ratelimiter.FailClosed, Timeout: time.Second, Tolerance: tolerance}))
}

func taker(l *ratelimiter.BucketLimiter) decider {
	return func(key string) error {
		r, err := l.GetOrAdd(key).Take(ctx, 1)
		return verdict(r.Allowed, err)
	}
}

// A load is so many callers drawing from so many keys.
type load struct {
	name          string
	callers, keys int
}

const sampleTime = 400 * time.Millisecond

// run returns how long each decision took, in ms. Caller i uses decider i, counting round.
func (l load) run(deciders ...decider) (latencies []float64, took time.Duration) {
	keys := make([]string, l.keys)
	for i := range keys {
		keys[i] = strconv.Itoa(l.keys) + "-user-" + strconv.Itoa(i)
	}
	each, began := make([][]float64, l.callers), time.Now()
	var wg sync.WaitGroup
	for caller := range each {
		wg.Go(func() {
			for i, start := rand.IntN(l.keys), time.Now(); start.Sub(began) < sampleTime; i = rand.IntN(l.keys) {
				measure.Check(deciders[caller%len(deciders)](keys[i]))
				end := time.Now()
				each[caller], start = append(each[caller], end.Sub(start).Seconds()*1e3), end
			}
		})
	}
	wg.Wait()
	return slices.Concat(each...), time.Since(began)
}

func (l load) rate(name string, deciders ...decider) measure.Contender {
	l.run(deciders...) // opens the connections
	return measure.Contender{Name: name, Sample: func() float64 {
		latencies, took := l.run(deciders...)
		return float64(len(latencies)) / took.Seconds()
	}}
}

var manyKeys = load{"64 callers, 10,000 keys", 64, 10_000}

var loads = []load{
	{"1 caller, 10,000 keys", 1, 10_000},
	{"4 callers, 10,000 keys", 4, 10_000},
	manyKeys,
	{"64 callers, 100,000 keys", 64, 100_000},
	{"64 callers, 1 key", 64, 1},
}

// byAlgorithm shows what the choice of algorithm and verb costs on a storage.
func byAlgorithm(title string, s ratelimiter.Storage) measure.Table {
	table := measure.Table{Title: title}
	for _, c := range []struct {
		load
		verb func(*ratelimiter.BucketLimiter) decider
	}{
		{load{"Take, 10,000 keys", 64, 10_000}, taker},
		{load{"Take, 100 busy keys", 64, 100}, taker},
		{load{"Peek, 10,000 keys", 64, 10_000}, func(l *ratelimiter.BucketLimiter) decider {
			return func(key string) error {
				r, err := l.GetOrAdd(key).Peek(ctx)
				return verdict(r.Allowed, err)
			}
		}},
		{load{"Take and Settle, 10,000 keys", 64, 10_000}, func(l *ratelimiter.BucketLimiter) decider {
			return func(key string) error {
				r, err := l.GetOrAdd(key).Take(ctx, 2)
				return cmp.Or(verdict(r.Allowed, err), l.GetOrAdd(key).Settle(ctx, r, 1))
			}
		}},
	} {
		var contenders []measure.Contender
		for _, a := range []algorithms.Algorithm{algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowCounter{}, algorithms.SlidingWindowLog{}} {
			contenders = append(contenders, c.rate(strings.ReplaceAll(a.Name(), "-", " "), c.verb(limiterOn(s, a))))
		}
		table.Rows = append(table.Rows, measure.Compare(c.name, contenders...))
	}
	return table
}
