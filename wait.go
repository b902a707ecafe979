package ratelimiter

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/waitqueue"
)

// Wait is [Bucket.WaitN] for a cost of 1. An in-flight limit refuses it, as it does [Bucket.Allow].
func (b Bucket) Wait(ctx context.Context) error {
	if b.l != nil && b.l.inFlight {
		return b.refuseWithoutReceipt()
	}
	return b.wait(ctx, 1, new([1]Result))
}

// WaitN sleeps until n fits, and takes it. One limiter serves a key's waiters in
// the order they came, and its other takes pass only with what the waiters leave.
// Nothing is charged meanwhile, so a cancelled wait costs nothing.
//
// If the deadline would be missed even with nobody ahead, WaitN returns at once,
// with the denial and an error that matches [context.DeadlineExceeded].
func (b Bucket) WaitN(ctx context.Context, n int) (Result, error) {
	var results [1]Result
	err := b.wait(ctx, n, &results)
	return results[0], err
}

func (b *Bucket) wait(ctx context.Context, n int, results *[1]Result) error {
	if done, err := b.decideDirectly(ctx, entry.Take, n, &results[0]); done && (results[0].Allowed || err != nil) {
		b.observe(&results[0], err)
		return err
	}
	results[0] = Result{}
	return waitFor(ctx, []Charge{{*b, n}}, results[:])
}

// WaitAll sleeps until every charge fits, and then takes them all, as [TakeAll] does.
// It keeps its place in the queue as [Bucket.WaitN] does. It holds up other callers only
// on the keys that have had too little room for it, and only for as long as it must to
// have room on all its keys at once.
func WaitAll(ctx context.Context, charges ...Charge) (Results, error) {
	return waitAll(ctx, charges, make(Results, usualCharges))
}

func waitAll(ctx context.Context, charges []Charge, buffer Results) (Results, error) {
	results := resultsIn(buffer, len(charges))
	if len(charges) == 0 || takeAllDirectly(ctx, charges, results, true) {
		return results, nil
	}
	return results, waitFor(ctx, charges, results)
}

// The frames from Wait to the algorithm must fit a 4 KB stack. Beyond that each waiter
// takes twice the memory and, since the collector shrinks it, four times as long to serve.
// So what is done only before the first sleep has functions of its own.
func waitFor(ctx context.Context, charges []Charge, results Results) error {
	if err := refuseCloners(charges, results); err != nil {
		return err
	}
	b := newBatch(entry.Take, charges)
	now := b.clock.Now()
	defer b.release()
	var cause error
	b.try(ctx, charges, now)
	if !entry.AllAllowed(b.out) && !b.failed() {
		cause = newWait(ctx, b, charges).run(now)
	}
	return b.finish(charges, results, cause)
}

func refuseCloners(charges []Charge, results Results) error {
	for i := range charges {
		if l := charges[i].Bucket.l; l != nil && l.ns.Cloner != nil {
			charges[i].Bucket.observe(&results[i], errCloner)
			return errCloner
		}
	}
	return nil
}

// longestLag is how late a waiter may be and still take as of when it was due, so
// that a late timer costs no rate. Without a bound, all that fell due during a
// long stall would go at once.
const longestLag = 25 * time.Millisecond

// inFlightPoll is how often the first waiter of a key looks for a place that another limiter has freed.
const inFlightPoll = 25 * time.Millisecond

// A wait is a batch that has been denied and is trying again. Its times are the batch's clock's.
type wait struct {
	*batch
	ctx     context.Context
	charges []Charge

	waiter   *waitqueue.Waiter
	claims   []claim // for each allowance, at the index of its first charge
	giveUpAt int64   // when a bounded wait ends in a denial
}

// A claim sums up the charges on one allowance, and how they fared at the last try.
type claim struct {
	*waitqueue.Claim
	cost      int64
	remaining int64
	short     bool
	fitsAt    int64 // when it should fit, counting the older waiters
	behind    bool  // no timer can tell when: older waiters must take their share first

	held bool // the waiter has been short of it
}

//go:noinline
func newWait(ctx context.Context, b *batch, charges []Charge) *wait {
	return &wait{batch: b, ctx: ctx, charges: slices.Clone(charges), giveUpAt: math.MaxInt64} // the copy keeps the caller's on its stack
}

// run returns when the batch has its final outcomes. An error says why the wait ended early.
func (w *wait) run(now int64) error {
	bounded, _ := w.ctx.(*waitqueue.BoundedContext)
	var waiting int
	if bounded != nil {
		w.giveUpAt = arithmetic.SaturatingAdd(now, bounded.MaxWait)
		defer w.reportOwnWaits()
	}
	if tooLong, err := w.wouldTakeTooLong(); tooLong {
		return err
	}
	if bounded != nil {
		var ok bool
		if waiting, ok = bounded.Enter(); !ok {
			return nil
		}
		defer bounded.Exit()
	}

	w.makeClaims(now)
	defer w.leave()
	due := w.enqueue(now)
	if bounded != nil {
		if !w.withinBounds(bounded.Bounds, waiting) {
			return nil
		}
		if bounded.OnWait != nil {
			bounded.OnWait()
		}
	}
	if len(w.charges) > 1 {
		defer w.wakeAtClose()()
	}
	return w.retry(due)
}

// wakeAtClose is for the limiters after the first, which sleep does not watch.
func (w *wait) wakeAtClose() (stop func()) {
	var stops []func() bool
	for _, c := range w.charges[1:] {
		stops = append(stops, context.AfterFunc(c.Bucket.l.life, w.waiter.Wake))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func (w *wait) retry(due int64) error {
	for {
		if err := w.sleep(min(due, w.giveUpAt)); err != nil {
			return err
		}
		asOf := max(w.waiter.AsOf(), w.clock.Now()-int64(longestLag))
		w.waiter.DueAt(asOf)
		w.reserveForOlder()
		w.try(w.ctx, w.charges, asOf)
		if entry.AllAllowed(w.out) || w.failed() || asOf >= w.giveUpAt {
			return nil
		}
		if tooLong, err := w.wouldTakeTooLong(); tooLong {
			return err
		}
		due = w.enqueue(asOf)
	}
}

func (w *wait) reserveForOlder() {
	for i := range w.parts {
		c := &w.claims[w.parts[i].first]
		if c.held && len(w.claims) > 1 {
			c.Park() // enqueue may have set it aside
		}
		w.parts[i].reserved = c.Ahead()
	}
}

func (w *wait) makeClaims(now int64) {
	w.queued = true
	w.waiter, w.claims = waitqueue.NewWaiter(now), make([]claim, len(w.parts))
	for i := len(w.parts) - 1; i >= 0; i-- {
		c, op := &w.claims[w.parts[i].first], &w.ops[i]
		c.cost += op.Cost // prepare has seen that the sum fits the capacity
		if w.parts[i].first == i {
			c.Claim = w.waiter.Claim(&w.charges[i].Bucket.l.waiters, op.Key, op.Quota.Per, c.cost, int64(w.parts[i].capacity))
		}
	}
}

// after turns a wait in an outcome into a time.
func after(out *entry.Outcome, wait time.Duration) int64 {
	return arithmetic.SaturatingAdd(out.At-out.Skew, wait)
}

// updateClaims brings the claims up to date with the last try.
func (w *wait) updateClaims() {
	for i, p := range w.parts {
		c, out := &w.claims[p.first], &w.out[i]
		if p.first == i {
			c.remaining, c.short, c.fitsAt, c.behind = math.MaxInt64, false, 0, false
		}
		c.remaining = min(c.remaining, out.Remaining)
		if !out.Allowed {
			op, pause := &w.ops[i], out.RetryAfter
			if w.charges[i].Bucket.l.inFlight && !out.Blocked {
				pause = min(pause, inFlightPoll)
			}
			c.short, c.held, c.fitsAt = true, true, max(c.fitsAt, after(out, pause))
			c.behind = c.behind || op.Cost > 0 && op.Reserved > int64(p.capacity)-op.Cost
		}
	}
}

// enqueue tells the queues of a try that failed, and returns when to try again unasked.
func (w *wait) enqueue(asOf int64) (due int64) {
	w.updateClaims()
	var allFitAt int64
	for _, c := range w.claims {
		allFitAt = max(allFitAt, c.fitsAt)
	}
	due = math.MaxInt64
	for i, c := range w.claims {
		if !c.held {
			continue
		}
		// A key is held only from when it must be, to have room by the time that the
		// slowest has. Or a client far over its own limit would stall a shared one.
		if op := &w.ops[i]; c.fitsAt < allFitAt {
			lead := arithmetic.SaturatingAdd(longestLag, entry.TimeToRegain(op.Namespace.Algorithm, op.Quota.Plain(), c.cost))
			if holdFrom := allFitAt - int64(lead); holdFrom > w.clock.Now() {
				c.Leave(c.remaining, asOf)
				due = min(due, holdFrom)
				continue
			}
		}
		if !c.short {
			c.Fits(c.remaining, asOf)
		} else if head := c.Short(c.remaining); head && !c.behind {
			// The earliest, though all are needed: those behind it may go with what is left over.
			due = min(due, c.fitsAt)
		}
	}
	return due
}

// leave makes the next waiters due when this one took or, if it gave up, now.
func (w *wait) leave() {
	took, asOf := entry.AllAllowed(w.out), w.waiter.AsOf()
	if took {
		w.updateClaims()
	} else {
		asOf = w.clock.Now()
	}
	for _, c := range w.claims {
		if !took {
			c.remaining = 0 // what it saw is stale
		}
		if c.Claim != nil {
			c.Leave(c.remaining, asOf)
		}
	}
}

// wouldTakeTooLong reports whether the wait would be too long even with nobody ahead.
func (w *wait) wouldTakeTooLong() (bool, error) {
	deadline, hasDeadline := w.ctx.Deadline()
	bounded := w.giveUpAt != math.MaxInt64
	if !hasDeadline && !bounded {
		return false, nil
	}
	var ready int64
	for i := range w.out {
		if out := &w.out[i]; out.OwnWait > 0 {
			ready = max(ready, after(out, out.OwnWait))
		}
	}
	pause := time.Duration(ready - w.clock.Now())
	if late := hasDeadline && pause > 0 && pause > time.Until(deadline); bounded || !late {
		return late || ready > w.giveUpAt, nil
	}
	return true, fmt.Errorf("ratelimiter: a wait of %v would pass the deadline: %w", pause, context.DeadlineExceeded)
}

func (w *wait) withinBounds(bounds *waitqueue.Bounds, waiting int) bool {
	for i, c := range w.claims {
		if !c.short {
			continue
		}
		backlog := waitqueue.Backlog{Ahead: c.Ahead(), Cost: c.cost, Capacity: w.parts[i].capacity, Refill: w.parts[i].refill, ResetAfter: w.out[i].ResetAfter}
		if w.charges[i].Bucket.l.inFlight {
			backlog.Refill = 0
		}
		if !bounds.Admits(backlog, waiting) {
			return false
		}
	}
	return true
}

// reportOwnWaits leaves the queue out of RetryAfter. The retry of a bounded wait can
// queue, so it should come when the queue has moved, not when it is empty.
func (w *wait) reportOwnWaits() {
	for i := range w.out {
		if out := &w.out[i]; out.RetryAfter > 0 && !w.charges[i].Bucket.l.inFlight {
			out.RetryAfter = max(out.OwnWait, time.Nanosecond)
		}
	}
}

// sleep returns when the waiter is signalled or the given time has come.
func (w *wait) sleep(until int64) error {
	if w.clock != nil {
		if w.clock.Sleep(until, w.waiter.Signal) {
			w.waiter.DueAt(until)
		}
		return nil
	}
	var timeUp <-chan time.Time
	if until != math.MaxInt64 {
		pause := time.Duration(until - w.clock.Now())
		if pause <= 0 {
			w.waiter.DueAt(until)
			return nil
		}
		timer := time.NewTimer(pause)
		defer timer.Stop()
		timeUp = timer.C
	}
	select {
	case <-w.waiter.Signal:
	case <-timeUp:
		w.waiter.DueAt(until)
	case <-w.ctx.Done():
		return w.ctx.Err()
	case <-w.charges[0].Bucket.l.life.Done():
		return ErrClosed
	}
	return nil
}
