// Package file times the file storage beside memory, with keys that all reach the disk.
package file

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

const (
	million = 1_000_000
	calls   = 4 * million // in a sample, so that it spans several writes
)

// Run measures the whole suite. The file is in the system's temporary directory.
func Run() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	path := filepath.Join(servers.TempDir(), "usage.db")

	decisions := measure.Table{Title: "ns per decision", Better: measure.Lower}
	for _, w := range []workload{
		{"10,000 keys", inOrder(10_000), atRandom(10_000)},
		{"1,000,000 keys", inOrder(million), atRandom(million)},
		{"a new key each call, to 1,000,000", "", inOrder(million)},
	} {
		decisions.Rows = append(decisions.Rows, w.compare(path))
	}
	return []measure.Table{decisions, opening(path)}
}

// A stream is keys of one length, end to end. A real key has just been read from a
// request, so fetching it should not be the cache miss that is timed.
type stream string

const keyFormat, keyLength = "user-%07d", 12

func newStream(length int, pick func(i int) int) stream {
	var keys strings.Builder
	for i := range length {
		fmt.Fprintf(&keys, keyFormat, pick(i))
	}
	return stream(keys.String())
}

func inOrder(keys int) stream { return newStream(keys, func(i int) int { return i }) }

func atRandom(keys int) stream {
	random := rand.New(rand.NewPCG(1, 2))
	return newStream(calls, func(int) int { return random.IntN(keys) })
}

// charge takes 1 for each key, and returns the nanoseconds that each took.
func (s stream) charge(l *ratelimiter.BucketLimiter) float64 {
	return measure.NsPerOp(1, len(s)/keyLength, func(_, i int) {
		if !l.GetOrAdd(string(s[i*keyLength:][:keyLength])).Allow() {
			panic("a key was refused")
		}
	})
}

type workload struct {
	name          string
	warmUp, timed stream
}

func (w workload) time(s ratelimiter.Storage) float64 {
	// A token bucket is memory's fastest path, and so the hardest to keep up with. One token takes an hour to come back.
	l := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(1, time.Hour, million), ratelimiter.Options{Storage: s, Name: "bench"}))
	defer l.Close()
	w.warmUp.charge(l)
	runtime.GC()
	return w.timed.charge(l)
}

// compare has one caller, so the writer can have a core of its own. Each sample has a
// new storage, or the file's writes would fall in memory's time.
func (w workload) compare(path string) measure.Row {
	return measure.Compare(w.name,
		measure.Contender{Name: "file", Sample: func() float64 {
			s := measure.Must(file.Open(path, file.Options{}))
			ns := w.time(s)
			measure.Check(s.Close())
			measure.Check(os.Remove(path))
			return ns
		}},
		measure.Contender{Name: "memory", Sample: func() float64 { return w.time(memory.New(memory.Options{})) }})
}

// opening times a file whose keys have each changed several times, as in one that has been in use.
func opening(path string) measure.Table {
	s := measure.Must(file.Open(path, file.Options{}))
	workload{warmUp: inOrder(million), timed: atRandom(million)}.time(s)
	measure.Check(s.Close())

	row := measure.Compare("1,000,000 keys", measure.Contender{Name: "seconds to open", Sample: func() float64 {
		runtime.GC()
		began := time.Now()
		s := measure.Must(file.Open(path, file.Options{}))
		took := time.Since(began)
		if s.Stats().Keys != million {
			panic("keys were lost")
		}
		measure.Check(s.Close())
		return took.Seconds()
	}})
	row.Figures = append(row.Figures, measure.Figure{Name: "MB on disk", Value: float64(measure.Must(os.Stat(path)).Size()) / 1e6})
	return measure.Table{Title: "a saved file", Rows: []measure.Row{row}}
}
