package learn

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// A waiter is a trip in a host's queue. Only the first of a queue has a timer.
type waiter struct {
	arrivedAs uint64
	wake      chan struct{}
}

// Wait sleeps until the server should have room for the request, and keeps that room for it.
// Requests go in the order they began. A deadline that is sure to be missed fails at once.
func (t *Trip) Wait(ctx context.Context) error {
	mu, h := &t.hosts.mu, t.host
	mu.Lock()
	defer mu.Unlock()
	if len(h.queues) == 0 && h.admit(t).IsZero() {
		return nil
	}
	queue := h.queueFor(t)
	w := &waiter{t.arrivedAs, make(chan struct{}, 1)}
	place := h.enqueue(queue, w)
	defer func() { h.dequeue(queue, place) }()
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if better := h.queueFor(t); better != queue {
			h.dequeue(queue, place)
			queue, place = better, h.enqueue(better, w)
		}
		if t.shouldWaitInLimiter(ctx, place.Prev() == nil) {
			if err := t.waitInLimiterLocked(ctx); err != nil {
				return err
			}
			continue
		}
		var at time.Time
		if place.Prev() == nil {
			if at = h.admit(t); at.IsZero() {
				return nil
			}
		}
		if err := h.checkDeadline(ctx, t); err != nil {
			return err
		}
		mu.Unlock()
		w.sleep(ctx, at)
		mu.Lock()
	}
}

// shouldWaitInLimiter is true for the first waiter while the host is blocked in the limiter,
// where a Reset or a Close can end the wait. It is also true for a request that
// would miss its deadline, since only the limiter knows whether the block still stands.
func (t *Trip) shouldWaitInLimiter(ctx context.Context, first bool) bool {
	until := t.host.blockedUntil
	deadline, hasDeadline := ctx.Deadline()
	return time.Until(until) > 0 && (first || hasDeadline && deadline.Before(until))
}

// waitInLimiterLocked unlocks until the block has ended. If it ends early, the user has
// reset the key, and what the host said is forgotten.
func (t *Trip) waitInLimiterLocked(ctx context.Context) error {
	h := t.host
	until := h.blockedUntil
	t.hosts.mu.Unlock()
	result, err := t.pauseBucket.WaitN(ctx, 0)
	t.pauseBucket.Release(result)
	t.hosts.mu.Lock()
	if err != nil || !h.blockedUntil.Equal(until) {
		return err
	}
	h.blockedUntil = time.Time{}
	if !result.Degraded && time.Until(until) >= shortestShared && h.sharedUntil.Equal(until) {
		h.budgets, h.pausedUntil, h.sharedUntil = nil, time.Time{}, time.Time{}
		h.wake()
	}
	return nil
}

// admit returns the zero time if it has admitted t, and else when to try again.
func (h *host) admit(t *Trip) time.Time {
	t.exempt = h.isExempt(t)
	if len(h.budgets) > 0 || h.gap > 0 || !h.pausedUntil.IsZero() {
		now := time.Now()
		if at := h.readyAt(t, h.admitted, later(h.lastAdmitted, h.lastSent)); at.After(now) {
			return at
		}
		if !t.exempt {
			h.lastAdmitted = now
		}
	}
	t.admitted = true
	if !t.exempt {
		h.admitted.add(t.cost)
	}
	return time.Time{}
}

// queueFor keeps requests that wait for one budget from holding up those that do not draw on it.
func (h *host) queueFor(t *Trip) uint64 {
	for i := range h.budgets {
		if s := &h.budgets[i].scope; s.partial && s.contains(t.request.URL.Path) {
			return hash("scope", s.prefix)
		}
	}
	return h.routes.partition(t.request)
}

func (h *host) checkDeadline(ctx context.Context, t *Trip) error {
	deadline, ok := ctx.Deadline()
	if !ok {
		return nil
	}
	at := h.pausedUntil
	if h.admitted.count == 0 { // no answer can bring better news
		at = h.readyAt(t, load{}, h.lastSent)
	}
	if at.After(deadline) {
		return fmt.Errorf("throttle: %s has no room for another %v: %w", h.name.host, time.Until(at).Round(time.Millisecond), context.DeadlineExceeded)
	}
	return nil
}

func (w *waiter) sleep(ctx context.Context, until time.Time) {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-w.wake:
	case <-ctx.Done():
	}
}

// enqueue gives a trip that must wait again its old place.
func (h *host) enqueue(queue uint64, w *waiter) *list.Element {
	if h.queues == nil {
		h.queues = map[uint64]*list.List{}
	}
	q := h.queues[queue]
	if q == nil {
		q = list.New()
		h.queues[queue] = q
	}
	for e := q.Back(); e != nil; e = e.Prev() {
		if e.Value.(*waiter).arrivedAs < w.arrivedAs {
			return q.InsertAfter(w, e)
		}
	}
	return q.PushFront(w)
}

func (h *host) dequeue(queue uint64, place *list.Element) {
	q := h.queues[queue]
	if q.Remove(place); q.Len() == 0 {
		delete(h.queues, queue)
	}
	h.wake()
}

// wake has the first of each queue look again.
func (h *host) wake() {
	for _, q := range h.queues {
		select {
		case q.Front().Value.(*waiter).wake <- struct{}{}:
		default:
		}
	}
}
