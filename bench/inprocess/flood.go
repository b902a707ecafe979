package inprocess

import (
	"runtime"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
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
		if !allow(l, strconv.Itoa(i)) {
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
	}}}}}
}
