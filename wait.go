package ratelimiter

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/waitqueue"
)

// Wait is [Bucket.WaitN] for a cost of 1. An in-flight limit refuses it, as it does [Bucket.Allow].
func (b Bucket) Wait(ctx context.Context) error {
	if b.l != nil && b.l.inFlight {
		return b.refuseWithoutReceipt(ctx, VerbWait)
	}
	return b.wait(ctx, 1, new([1]Result))
}

// WaitN sleeps until n fits, and takes it. One limiter serves a key's waiters by their
// [Bucket.WithPriority], and then in the order they came. Nothing is charged meanwhile,
// so a cancelled wait costs nothing.
//
// If the deadline would be missed even with nobody ahead, WaitN returns at once,
// with the denial and an error that matches [context.DeadlineExceeded].
func (b Bucket) WaitN(ctx context.Context, n int) (Result, error) {
	var results [1]Result
	err := b.wait(ctx, n, &results)
	return results[0], err
}

func (b *Bucket) wait(ctx context.Context, n int, results *[1]Result) error {
	if done, err := b.takeFast(ctx, VerbWait, n, &results[0]); done {
		return err
	}
	return waitFor(ctx, []Charge{{*b, n}}, results[:], nil, nil)
}

// WaitAll sleeps until every charge fits, and then takes them all, as [TakeAll] does.
// It keeps its place in the queue as [Bucket.WaitN] does. It holds up other callers only
// on the keys that have had too little room for it, and only for as long as it must to
// have room on all its keys at once.
func WaitAll(ctx context.Context, charges ...Charge) (Results, error) {
	return waitAll(ctx, charges, make(Results, usualCharges), nil, nil)
}

func waitAll(ctx context.Context, charges []Charge, buffer Results, bounds *WaitBounds, onWait func()) (Results, error) {
	results := resultsIn(buffer, len(charges))
	if takeAllFast(ctx, VerbWait, charges, results) {
		return results, nil
	}
	return results, waitFor(ctx, charges, results, bounds, onWait)
}

// waitFor is decide for a wait. bounds and onWait may be nil.
func waitFor(ctx context.Context, charges []Charge, results Results, bounds *WaitBounds, onWait func()) error {
	if len(charges) == 0 {
		return nil
	}
	b := newBatch(ctx, VerbWait, entry.Take, charges)
	defer b.release()
	b.try(charges, b.began)
	var cause error
	if !b.isDecided() {
		cause = b.wait(charges, bounds, onWait)
	}
	return b.finish(charges, results, cause)
}

// isDecided reports whether the charges were made, or met an error that no waiting would mend.
func (b *batch) isDecided() bool {
	for i := range b.out {
		if b.out[i].Err != nil {
			return true
		}
	}
	return entry.AllAllowed(b.out)
}

// wait tries a batch that was denied again, whenever it is its turn. An error says why it ended early.
func (b *batch) wait(charges []Charge, bounds *WaitBounds, onWait func()) error {
	giveUpAt := int64(never)
	if bounds != nil {
		giveUpAt = min(arithmetic.SaturatingAdd(b.began, max(bounds.MaxWait, 0)), never-1)
		defer b.leaveQueueOutOfRetryAfter()
	}
	if tooLong, err := b.wouldTakeTooLong(giveUpAt); tooLong {
		return err
	}
	waiting, ok := bounds.enter(b.priority)
	if !ok {
		return nil
	}
	defer bounds.exit(b.priority)

	w := b.newWaiter(charges)
	defer w.Leave(b.ops, b.out)
	due := w.Enqueue(b.ops, b.out)
	if !bounds.admits(b, w, waiting) {
		return nil
	}
	if onWait != nil {
		onWait()
	}
	if len(charges) > 1 || b.clock.Source != nil {
		defer wakeAtEnd(b.ctx, w, charges)()
	}
	return b.retry(charges, w, due, giveUpAt)
}

// retry is where a waiter sleeps. The frames from Wait through here to the algorithm must fit a 4 KB stack.
// Beyond that, the collector shrinks each sleeping stack, and a waiter takes several times as long to serve.
func (b *batch) retry(charges []Charge, w *waitqueue.Waiter, due, giveUpAt int64) error {
	for {
		asOf, interrupted := w.Sleep(min(due, giveUpAt), b.ctx.Done(), charges[0].Bucket.l.life.Done())
		if interrupted {
			return cmp.Or(b.ctx.Err(), ErrClosed)
		}
		for i := range b.parts {
			b.parts[i].reserved = w.Ahead(i)
		}
		b.try(charges, asOf)
		if b.isDecided() || asOf >= giveUpAt {
			return nil
		}
		if tooLong, err := b.wouldTakeTooLong(giveUpAt); tooLong {
			return err
		}
		due = w.Enqueue(b.ops, b.out)
	}
}

const never = math.MaxInt64

func (b *batch) newWaiter(charges []Charge) *waitqueue.Waiter {
	b.queued = true
	w := waitqueue.NewWaiter(b.clock, b.priority, b.began)
	for i, p := range b.parts {
		w.Add(&charges[i].Bucket.l.waiters, &b.ops[i], int64(p.capacity), p.first)
	}
	return w
}

// wakeAtEnd is for what Sleep does not watch: the limiters after the first, and anything under
// a user's clock. The waiter's next try then finds out that it is over.
func wakeAtEnd(ctx context.Context, w *waitqueue.Waiter, charges []Charge) (stop func()) {
	stops := []func() bool{context.AfterFunc(ctx, w.Wake)}
	for i := range charges {
		stops = append(stops, context.AfterFunc(charges[i].Bucket.l.life, w.Wake))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// wouldTakeTooLong reports whether the wait would be too long even with nobody ahead.
// That is an error unless the wait has bounds.
func (b *batch) wouldTakeTooLong(giveUpAt int64) (bool, error) {
	deadline, hasDeadline := b.ctx.Deadline()
	bounded := giveUpAt != never
	if !hasDeadline && !bounded {
		return false, nil
	}
	var ready int64
	for i := range b.out {
		if out := &b.out[i]; out.OwnWait > 0 {
			ready = max(ready, out.After(out.OwnWait))
		}
	}
	pause := time.Duration(ready - b.clock.Now())
	if late := hasDeadline && pause > 0 && pause > time.Until(deadline); bounded || !late {
		return late || ready > giveUpAt, nil
	}
	return true, fmt.Errorf("ratelimiter: a wait of %v would pass the deadline: %w", pause, context.DeadlineExceeded)
}
