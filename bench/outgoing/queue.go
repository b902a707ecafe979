package outgoing

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
)

func queueAtRest() measure.Table {
	sample := func(p pacer) float64 {
		ctx, cancel := context.WithCancel(context.Background())
		wait := p.open(1)
		defer crowd(100_000, func() { _ = wait(ctx) }).Wait() // all but a few are cancelled
		defer cancel()
		debug.FreeOSMemory() // or the runtime's tidying up would be counted
		start, used := time.Now(), cpuTime()
		time.Sleep(250 * time.Millisecond)
		return 100 * float64(cpuTime()-used) / float64(time.Since(start))
	}
	return measure.Table{Title: "CPU while waiting, % of a core", Rows: []measure.Row{compare("100,000 waiters", sample, ours, xtime)}}
}

// queueDrain holds a queue back with a block and then lifts it, under a limit
// too wide to bind, so that only the cost of serving is left.
func queueDrain() measure.Table {
	ctx := context.Background()
	table := measure.Table{Title: "ns to serve one waiter"}
	for _, c := range []struct {
		cell                string
		waiters, priorities int
	}{
		{"1,000 waiters", 1000, 1}, {"10,000 waiters", 10_000, 1}, {"100,000 waiters", 100_000, 1},
		{"100,000 waiters, 3 priorities", 100_000, 3}, {"100,000 waiters, each with its own priority", 100_000, math.MaxInt32},
	} {
		table.Rows = append(table.Rows, measure.Compare(c.cell, measure.Contender{Name: ours.name, Sample: func() float64 {
			limiter := measure.Must(ratelimiter.New(algorithms.NewFixedWindow(c.waiters, time.Hour), ratelimiter.Options{}))
			defer limiter.Close()
			bucket := limiter.GetOrAdd("key")
			measure.Check(bucket.Block(ctx, time.Hour))
			done := crowd(c.waiters, func() { measure.Check(bucket.WithPriority(rand.IntN(c.priorities)).Wait(ctx)) })
			debug.FreeOSMemory()
			start := time.Now()
			measure.Check(bucket.Reset(ctx))
			done.Wait()
			return float64(time.Since(start)) / float64(c.waiters)
		}}))
	}
	return table
}

// crowd starts n goroutines that each wait once, and returns when all are about to.
func crowd(n int, wait func()) (done *sync.WaitGroup) {
	var started sync.WaitGroup
	started.Add(n)
	done = new(sync.WaitGroup)
	for range n {
		done.Go(func() {
			started.Done()
			wait()
		})
	}
	started.Wait()
	return done
}
