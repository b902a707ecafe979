// Package outgoing measures the limiters that wait: how closely they keep to a
// rate, what a long queue costs, and what a limit adds to forwarding and to copying.
package outgoing

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/throttle"
)

// Run measures the whole suite.
func Run() []measure.Table {
	return append([]measure.Table{accuracy(), queueAtRest(), queueDrain(), forwarding(), learning()}, bandwidth()...)
}

// A pacer makes a function that waits for the next turn at a rate.
type pacer struct {
	name string
	open func(perSecond int) (wait func(context.Context) error)
}

var (
	ours = pacer{"ratelimiter", func(perSecond int) func(context.Context) error {
		return throttle.NewWorker(float64(perSecond), func(context.Context) error { return nil }).Do
	}}
	xtime = pacer{"x/time/rate", func(perSecond int) func(context.Context) error {
		return rate.NewLimiter(rate.Limit(perSecond), 1).Wait
	}}
	// Its default slack, which lets it catch up after a late timer, is its best setting.
	uber = pacer{"uber/ratelimit", func(perSecond int) func(context.Context) error {
		limiter := ratelimit.New(perSecond)
		return func(context.Context) error {
			limiter.Take()
			return nil
		}
	}}
)

func compare(cell string, sample func(pacer) float64, pacers ...pacer) measure.Row {
	var contenders []measure.Contender
	for _, p := range pacers {
		contenders = append(contenders, measure.Contender{Name: p.name, Sample: func() float64 { return sample(p) }})
	}
	return measure.Compare(cell, contenders...)
}

func accuracy() measure.Table {
	table := measure.Table{Title: "achieved rate with 64 callers, % of the set rate"}
	for _, perSecond := range []int{10, 1000, 10_000} {
		sample := func(p pacer) float64 { return 100 * achieved(p, perSecond) / float64(perSecond) }
		table.Rows = append(table.Rows, compare(fmt.Sprint(perSecond, " a second"), sample, ours, xtime, uber))
	}
	return table
}

// achieved times half a second's worth of turns, from the first to the last.
func achieved(p pacer, perSecond int) float64 {
	ctx, cancel := context.WithCancel(context.Background())
	wait, gaps := p.open(perSecond), int64(perSecond/2)
	var turns atomic.Int64
	stamps := make(chan time.Time, 2)
	for range 64 {
		// Not waited for: uber's callers cannot be cancelled, and sleep out their turns.
		go func() {
			for ctx.Err() == nil && wait(ctx) == nil {
				if turn := turns.Add(1) - 1; turn == 0 || turn == gaps {
					stamps <- time.Now()
				}
			}
		}()
	}
	defer cancel()
	first, last := <-stamps, <-stamps
	return float64(gaps) / last.Sub(first).Seconds()
}
