package serverlimit

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// A waiter is a request in a host's queue. Only the first of a queue has a timer.
type waiter struct {
	arrivalSeq uint64
	wake       chan struct{}
}

// Wait sleeps until the server should have room for the request, and keeps that room for it.
// Requests go in the order they began. A deadline that is sure to be missed fails at once.
func (req *Request) Wait(ctx context.Context) error {
	mu, h := &req.tracker.mu, req.host
	mu.Lock()
	defer mu.Unlock()
	if len(h.queues) == 0 && h.admit(req).IsZero() {
		return nil
	}
	queue := h.queueFor(req)
	w := &waiter{req.arrivalSeq, make(chan struct{}, 1)}
	place := h.enqueue(queue, w)
	defer func() { h.dequeue(queue, place) }()
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if better := h.queueFor(req); better != queue {
			h.dequeue(queue, place)
			queue, place = better, h.enqueue(better, w)
		}
		if req.shouldWaitInLimiter(ctx, place.Prev() == nil) {
			if err := req.waitInLimiterLocked(ctx); err != nil {
				return err
			}
			continue
		}
		var at time.Time
		if place.Prev() == nil {
			at = h.admit(req)
			if at.IsZero() {
				return nil
			}
		}
		if err := h.checkDeadline(ctx, req); err != nil {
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
func (req *Request) shouldWaitInLimiter(ctx context.Context, first bool) bool {
	until := req.host.blockedUntil
	deadline, hasDeadline := ctx.Deadline()
	return time.Until(until) > 0 && (first || hasDeadline && deadline.Before(until))
}

// waitInLimiterLocked unlocks until the block has ended. If it ends early, the user has
// reset the key, and what the host said is forgotten.
func (req *Request) waitInLimiterLocked(ctx context.Context) error {
	h := req.host
	until := h.blockedUntil
	req.tracker.mu.Unlock()
	result, err := req.pauseBucket.WaitN(ctx, 0)
	req.pauseBucket.Release(result)
	req.tracker.mu.Lock()
	if err != nil || !h.blockedUntil.Equal(until) {
		return err
	}
	h.blockedUntil = time.Time{}
	if !result.Degraded && time.Until(until) >= minSharedPause && h.sharedUntil.Equal(until) {
		h.budgets, h.pausedUntil, h.sharedUntil = nil, time.Time{}, time.Time{}
		h.wake()
	}
	return nil
}

// admit returns the zero time if it has admitted req, and else when to try again.
func (h *host) admit(req *Request) time.Time {
	req.exempt = h.isExempt(req)
	if len(h.budgets) > 0 || h.interval > 0 || !h.pausedUntil.IsZero() {
		now := time.Now()
		if at := h.readyAt(req, h.admitted, later(h.lastAdmitted, h.lastSent)); at.After(now) {
			return at
		}
		if !req.exempt {
			h.lastAdmitted = now
		}
	}
	req.admitted = true
	if !req.exempt {
		h.admitted.add(req.cost)
	}
	return time.Time{}
}

// queueFor keeps requests that wait for one budget from holding up those that do not draw on it.
func (h *host) queueFor(req *Request) uint64 {
	for i := range h.budgets {
		if s := &h.budgets[i].scope; s.partial && s.contains(req.http.URL.Path) {
			return hash("scope", s.prefix)
		}
	}
	return h.routes.partition(req.http)
}

func (h *host) checkDeadline(ctx context.Context, req *Request) error {
	deadline, ok := ctx.Deadline()
	if !ok {
		return nil
	}
	at := h.pausedUntil
	if h.admitted.count == 0 { // no response can make room sooner
		at = h.readyAt(req, load{}, h.lastSent)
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

// enqueue gives a request that must wait again its old place.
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
		if e.Value.(*waiter).arrivalSeq < w.arrivalSeq {
			return q.InsertAfter(w, e)
		}
	}
	return q.PushFront(w)
}

func (h *host) dequeue(queue uint64, place *list.Element) {
	q := h.queues[queue]
	q.Remove(place)
	if q.Len() == 0 {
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
