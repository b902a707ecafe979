package config

import "sync/atomic"

// PendingReports counts the cost reports that a limit expects. To charge for a response, Envoy first
// peeks, by asking at a cost of 0. Later it reports the cost, in a call that looks like any request.
// A report must be charged even if it is over the limit, and a refused request must not be.
//
// The count is not kept by key, since a report may reach another instance than its peek did. A reload resets it.
type PendingReports struct{ count atomic.Int64 }

const (
	// With two for each peek, no instance runs short by chance, and a stray peek still affects only two calls.
	reportsPerPeek    = 2
	maxPendingReports = 100_000
)

// Expect records a peek.
func (p *PendingReports) Expect() {
	if p.count.Load() < maxPendingReports {
		p.count.Add(reportsPerPeek)
	}
}

// Consume records a call that has a cost, and returns whether to treat it as a report.
func (p *PendingReports) Consume() bool {
	for n := p.count.Load(); n > 0; n = p.count.Load() {
		if p.count.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}
