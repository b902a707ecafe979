package inprocess

import (
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// Memory measures what keys cost, and how long their upkeep holds up a decision.
func Memory() []measure.Table { return []measure.Table{sizes(), pauses()} }

func heap() float64 {
	runtime.GC()
	runtime.GC() // the first only starts on what has a finalizer
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func sizes() measure.Table {
	bytes, cycle := measure.Row{Cell: "bytes a key, 1,000,000 keys"}, measure.Row{Cell: "ms for a collection"}
	for _, k := range everyone {
		before := heap()
		allow, stop := k.make(generous)
		for i := range 1_000_000 {
			allow("user-" + strconv.Itoa(i))
		}
		bytes.Figures = append(bytes.Figures, measure.Figure{Name: k.name, Value: (heap() - before) / 1e6})
		cycle.Figures = append(cycle.Figures, measure.Compare("", measure.Contender{Name: k.name, Sample: func() float64 {
			return measure.NsPerOp(1, 1, func(_, _ int) { runtime.GC() }) / 1e6
		}}).Figures...)
		runtime.KeepAlive(allow)
		stop()
	}

	before, worst := heap(), 0.0
	l := limiterOf(algorithms.TokenBucket{}, plenty, ratelimiter.Options{Storage: memory.New(memory.Options{MaxKeys: 10_000_000})})
	defer l.Close()
	for i, next := 1, 100_000; i <= 10_000_000; i++ {
		if allow(l, strconv.Itoa(i)); i == next {
			worst, next = max(worst, (heap()-before)/float64(i)), min(next+next/50, 10_000_000)
		}
	}
	return measure.Table{Title: "memory", Better: measure.Lower, Rows: []measure.Row{bytes, cycle,
		{Cell: "most bytes a key, from 100,000 to 10,000,000", Figures: []measure.Figure{{Name: ours.name, Value: worst}}},
	}}
}

// longest returns the slowest of the decisions made while more is true, in ms. The
// keys are made as it goes: a list of them would have the collector do the holding up.
func longest(l limiter, keys int, more func(i int) bool) float64 {
	var worst time.Duration
	for i := 0; more(i); i++ {
		key, began := strconv.Itoa(i%keys), time.Now()
		allow(l, key)
		worst = max(worst, time.Since(began))
	}
	return worst.Seconds() * 1e3
}

func pauses() measure.Table {
	const keys = 1_000_000
	once := func(i int) bool { return i < keys }
	filled := func(q algorithms.Quota) (*memory.Storage, limiter, float64) {
		debug.FreeOSMemory()
		s := ratelimiter.NewInMemoryStorage()
		l := limiterOf(algorithms.FixedWindow{}, q, ratelimiter.Options{Storage: s})
		return s, l, longest(l, keys, once)
	}
	swept := func(q algorithms.Quota) float64 {
		s, l, _ := filled(q)
		done := make(chan error, 1)
		go func() { done <- s.Sweep(ctx) }()
		return longest(l, 10_000, func(int) bool { return len(done) == 0 })
	}
	return measure.Table{Title: "longest decision, ms", Rows: []measure.Row{measure.Compare("1,000,000 keys",
		measure.Contender{Name: "at rest", Sample: func() float64 { _, l, _ := filled(plenty); return longest(l, keys, once) }},
		measure.Contender{Name: "growing", Sample: func() float64 { _, _, worst := filled(plenty); return worst }},
		measure.Contender{Name: "swept, none dropped", Sample: func() float64 { return swept(plenty) }},
		measure.Contender{Name: "swept, all dropped", Sample: func() float64 { return swept(algorithms.Quota{Limit: 1, Per: time.Microsecond}) }},
	)}}
}
