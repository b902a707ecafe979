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

const (
	streamLength = 1 << 21
	calls        = 100_000 // by each caller in a sample
)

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

func zipf(name string, keys []string) workload {
	z := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(len(keys)-1))
	return workload{name, generous, keys, draw(keys, func() int { return int(z.Uint64()) })}
}

// filling times limiters that start empty and get a new key with each call. Only
// one lives at a time, or each would pay for collecting the others' heaps.
func filling(cell string, limiters []keyed, keys []string) (row measure.Row) {
	var contenders []measure.Contender
	for _, k := range limiters {
		contenders = append(contenders, measure.Contender{Name: k.name, Sample: func() float64 {
			runtime.GC()
			allow, stop := k.make(generous)
			defer stop()
			return measure.NsPerOp(1, len(keys), func(_, i int) { allow(keys[i]) })
		}})
	}
	measure.OnCores(1, func() { row = measure.Compare(cell, contenders...) })
	return row
}

// timed warms allow up, and returns a contender that times it on GOMAXPROCS callers.
func (w workload) timed(name string, allow func(string) bool) measure.Contender {
	for _, key := range w.keys {
		allow(key)
	}
	offset := 0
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
			cell := w.name
			if len(cores) > 1 {
				cell += fmt.Sprintf(", %d core%s", n, "s"[:min(n-1, 1)])
			}
			rows = append(rows, measure.Compare(cell, contenders...))
		})
	}
	return rows
}
