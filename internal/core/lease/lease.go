// Package lease keeps the takes of an in-flight limit alive in a shared storage, by
// renewing each until it is released. To the backend, renewals are ops like any other.
package lease

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
)

const (
	// A lease is renewed when a third of it has passed, or a sixth if others are due then.
	// So two renewals in a row can fail, and all go in a few batches however they were taken.
	renewalsPerLease = 3
	largestRenewal   = 1000

	retryInterval = 200 * time.Millisecond
)

// A Renewer has the takes that one limiter has made and not released. A nil Renewer does nothing.
type Renewer struct {
	ns    *backend.Namespace
	timer *weaktimer.Timer

	mu   sync.Mutex
	held map[entry.Receipt]*held
}

type held struct {
	renewal backend.Op
	due     int64
}

// NewRenewer returns a Renewer that stops by itself once it is collected.
func NewRenewer(ns *backend.Namespace) *Renewer {
	r := &Renewer{ns: ns}
	r.timer = weaktimer.New(r, (*Renewer).renewDue)
	return r
}

func interval(op *backend.Op) time.Duration {
	return max(op.Quota.Per/renewalsPerLease, time.Millisecond)
}

// Hold renews the lease of a take from now on.
func (r *Renewer) Hold(take *backend.Op, receipt entry.Receipt) {
	if r == nil || take.Cost == 0 {
		return
	}
	h := &held{renewal: *take, due: arithmetic.SaturatingAdd(clock.Now(), interval(take))}
	h.renewal.Verb, h.renewal.Receipt, h.renewal.Reserved = entry.Renew, receipt, 0
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held == nil {
		r.held = map[entry.Receipt]*held{}
	}
	r.held[receipt] = h
	r.timer.Schedule(interval(take))
}

// Drop undoes Hold.
func (r *Renewer) Drop(receipt entry.Receipt) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.held, receipt)
}

// Stop lets all the leases run out.
func (r *Renewer) Stop() {
	if r != nil {
		r.timer.Stop()
	}
}

func (r *Renewer) renewDue() (again time.Duration) {
	for ops := range slices.Chunk(r.takeDue(), largestRenewal) {
		out := make([]entry.Outcome, len(ops))
		r.ns.Backend.Apply(context.Background(), clock.Now(), ops, out)
		r.conclude(ops, out)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.Now()
	for _, h := range r.held {
		if wait := max(time.Duration(h.due-now), time.Millisecond); again == 0 || wait < again {
			again = wait
		}
	}
	if len(r.held) == 0 {
		r.held = nil // which gives back the memory of a peak
	}
	return again
}

func (r *Renewer) takeDue() (due []backend.Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.Now()
	for _, h := range r.held {
		if wait := interval(&h.renewal); h.due-int64(wait/2) <= now {
			h.due = arithmetic.SaturatingAdd(now, wait)
			due = append(due, h.renewal)
		}
	}
	return due
}

func (r *Renewer) conclude(ops []backend.Op, out []entry.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	retryAt := clock.Now() + int64(retryInterval)
	for i := range ops {
		switch h := r.held[ops[i].Receipt]; {
		case h == nil:
		case out[i].Err != nil:
			h.due = min(h.due, retryAt)
		case !out[i].Allowed: // another process has released it, or the storage no longer has it
			delete(r.held, ops[i].Receipt)
		}
	}
}
