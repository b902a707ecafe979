package inprocess

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// Flood sends 50,000,000 distinct keys through a default memory storage. It ends
// the run if a locked-out key gets in, a newcomer is refused, or the process has
// taken 1 GB from the system.
func Flood() []measure.Table {
	const keys = 50_000_000
	s := ratelimiter.NewInMemoryStorage()
	l := limiterOf(algorithms.TokenBucket{}, algorithms.Quota{Limit: 5, Per: 24 * time.Hour}, ratelimiter.Options{Storage: s, OnError: func(error) {}})
	defer l.Close()
	measure.Must(l.GetOrAdd("exhausted").Take(ctx, 5))
	measure.Check(l.GetOrAdd("blocked").Block(ctx, time.Hour))

	var peak uint64
	ns := measure.NsPerOp(1, keys, func(_, i int) {
		if !allowNumber(l, i) {
			panic("a newcomer was refused")
		}
		if i%100_000 == 0 {
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.Sys-stats.HeapReleased)
		}
	})
	if allow(l, "exhausted") || allow(l, "blocked") || peak > 1e9 {
		panic("a locked-out key got in, or the flood took more than 1 GB")
	}
	return []measure.Table{{Title: "flood", Rows: []measure.Row{{Cell: "50,000,000 new keys", Figures: []measure.Figure{
		{Name: "ns a key", Value: ns}, {Name: "keys held", Value: float64(s.Stats().Keys)}, {Name: "peak MB", Value: float64(peak >> 20)},
	}}}}, fullStorage()}
}

// fullStorage times a newcomer to a full storage, beside ordinary decisions in one of that size.
func fullStorage() measure.Table {
	table := measure.Table{Title: "ns per decision in a storage of"}
	for _, size := range []int{10_000, 100_000, 1_000_000, 5_000_000} {
		filled := func(limit int) limiter {
			opts := ratelimiter.Options{Storage: memory.New(memory.Options{MaxKeys: size}), OnError: func(error) {}}
			l := limiterOf(algorithms.TokenBucket{}, algorithms.Quota{Limit: limit, Per: 1000 * time.Hour * time.Duration(min(limit, 1000))}, opts)
			for i := range size {
				allowNumber(l, i)
			}
			return l
		}
		timed := func(name string, l limiter, key func(call int) int) measure.Contender {
			call := 0
			return measure.Contender{Name: name, Sample: func() float64 {
				return measure.NsPerOp(1, calls, func(_, _ int) { call++; allowNumber(l, key(call)) })
			}}
		}
		newcomer := func(call int) int { return size + call }
		table.Rows = append(table.Rows, measure.Compare(fmt.Sprint(size, " keys"),
			timed("a known key", filled(1000), func(int) int { return rand.IntN(size) }),
			timed("a newcomer that evicts", filled(1000), newcomer),
			timed("a newcomer that is refused", filled(1), newcomer)))
	}
	return table
}

func allowNumber(l limiter, key int) bool { return allow(l, strconv.Itoa(key)) }
