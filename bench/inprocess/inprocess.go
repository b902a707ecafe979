// Package inprocess times keyed decisions in memory, beside other Go limiters.
package inprocess

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"strings"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

// A workload is a stream of keys, and what each is limited to.
type workload struct {
	name   string
	limit  limit
	keys   []string // each is used once before the timing starts
	stream []string // its length is a power of two
}

const streamLength = 1 << 21

func names(n int, format string) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf(format, i)
	}
	return keys
}

// draw lays the stream's bytes out in order. A real key has just been read from
// a request, so fetching it should not be the cache miss that is timed.
func draw(keys []string, pick func() int) []string {
	length := min(streamLength, 1<<(4+bits.Len(uint(len(keys)))))
	var text strings.Builder
	text.Grow(length * len(keys[len(keys)-1]))
	stream := make([]string, length)
	for i := range stream {
		start := text.Len()
		text.WriteString(keys[pick()])
		stream[i] = text.String()[start:]
	}
	return stream
}

func uniform(name string, n limit, keys []string) workload {
	random := rand.New(rand.NewPCG(1, 2))
	return workload{name, n, keys, draw(keys, func() int { return random.IntN(len(keys)) })}
}

// timed warms allow up, and returns a contender that times it on GOMAXPROCS callers.
func (w workload) timed(name string, allow func(string) bool) measure.Contender {
	for _, key := range w.keys {
		allow(key)
	}
	offset, calls := 0, 100_000
	return measure.Contender{Name: name, Sample: func() float64 {
		mask := len(w.stream) - 1
		offset += calls
		return measure.NsPerOp(runtime.GOMAXPROCS(0), calls, func(caller, i int) {
			if allow(w.stream[(offset+caller*len(w.stream)/2+i)&mask]) != (w.limit != spent) {
				panic(name + " gave the wrong answer")
			}
		})
	}}
}

func (w workload) compare(limiters []keyed, cores ...int) (rows []measure.Row) {
	var contenders []measure.Contender
	for _, k := range limiters {
		allow, stop := k.make(w.limit)
		defer stop()
		contenders = append(contenders, w.timed(k.name, allow))
	}
	runtime.GC()
	for _, n := range cores {
		measure.OnCores(n, func() {
			rows = append(rows, measure.Compare(fmt.Sprintf("%s, %d core%s", w.name, n, "s"[:min(n-1, 1)]), contenders...))
		})
	}
	return rows
}

// Run returns the table of ratios to the peers.
func Run() []measure.Table {
	table := measure.Table{Title: "ns per decision", Better: measure.Lower}
	for _, w := range []workload{
		uniform("1 key, allowing", generous, names(1, "user-%07d")),
		uniform("1 key, denying", spent, names(1, "user-%07d")),
		uniform("10,000 keys", generous, names(10_000, "user-%07d")),
		uniform("1,000,000 keys", generous, names(1_000_000, "user-%07d")),
	} {
		table.Rows = append(table.Rows, w.compare(append([]keyed{ours}, peers...), 1, 2)...)
	}
	return []measure.Table{table}
}
