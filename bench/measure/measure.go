// Package measure runs contenders side by side and reports their medians.
package measure

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

// Rounds is how many samples each contender gives in a cell.
var Rounds = 5

// A Contender is one way to do a cell's job.
type Contender struct {
	Name   string
	Sample func() float64 // does the job once and returns the figure
}

// A Figure is one contender's median.
type Figure struct {
	Name  string
	Value float64
}

// A Row is one cell of a table. Its first figure is ours.
type Row struct {
	Cell    string
	Figures []Figure
}

// Compare samples the contenders in turn, round after round, so that a noisy
// moment falls on all of them alike. Ours goes first.
func Compare(cell string, contenders ...Contender) Row {
	samples := make([][]float64, len(contenders))
	for range Rounds {
		for i, c := range contenders {
			samples[i] = append(samples[i], c.Sample())
		}
	}
	row := Row{Cell: cell}
	for i, c := range contenders {
		row.Figures = append(row.Figures, Figure{c.Name, Quantile(samples[i], 0.5)})
	}
	return row
}

// Quantile sorts samples and returns the one at fraction q.
func Quantile(samples []float64, q float64) float64 {
	slices.Sort(samples)
	return samples[min(int(q*float64(len(samples))), len(samples)-1)]
}

// NsPerOp has each of the callers run op for i from 0 to n, and returns the
// wall time divided by all their calls.
func NsPerOp(callers, n int, op func(caller, i int)) float64 {
	var wg sync.WaitGroup
	start := time.Now()
	for caller := range callers {
		wg.Go(func() {
			for i := range n {
				op(caller, i)
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(callers*n)
}

// OnCores runs f with GOMAXPROCS set to cores.
func OnCores(cores int, f func()) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	f()
}

// Must ends the run on an error: a figure from a broken set-up is worthless.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Check is Must for a call that returns only an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}
