package config

import "sync/atomic"

// Looks tells Envoy's reports from its requests. To charge a response's cost, Envoy first
// asks at a cost of 0, and then reports the cost in a call that nothing marks.
type Looks struct{ expected atomic.Int64 }

const (
	// A report may go to another instance than its look. With two for each, none runs short
	// by chance, and a stray look still changes no more than two calls.
	reportsPerLook = 2
	mostExpected   = 100_000
)

// Note counts a call that cost nothing.
func (l *Looks) Note() {
	if l.expected.Load() < mostExpected {
		l.expected.Add(reportsPerLook)
	}
}

// Claim counts a call that has a cost, and reports whether it is taken for a report.
func (l *Looks) Claim() bool {
	for n := l.expected.Load(); n > 0; n = l.expected.Load() {
		if l.expected.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}
