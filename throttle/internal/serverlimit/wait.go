package serverlimit

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// promiseTime is how long room is kept for requests that wait for the user's limits. Those may be
// one tenant's, and take hours. A promise only spares Send the turning back of a crowd, so it can lapse.
const promiseTime = time.Second

// A waiter is a request in a group's queue. Only the first of a queue has a timer.
type waiter struct {
	priority int
	arrival  uint64
	wake     chan struct{}
}

// tryAtOnceLocked spares a request the queue if it has room and nobody is ahead of it.
func (req *Request) tryAtOnceLocked() {
	h := req.host
	if g := h.groupOf(req); g.queue.Len() == 0 && h.readyAt(req, g, g.promised) == 0 {
		req.promiseLocked(g)
	}
}

// Wait sleeps until the server should have room for the request, and keeps that room for it.
// Requests go by priority, and then in the order they began. A deadline that is sure to be missed fails at once.
func (req *Request) Wait(ctx context.Context) error {
	if req.stage == promised {
		return nil
	}
	tr, h := req.tracker, req.host
	tr.mu.Lock()
	defer tr.mu.Unlock()
	w := &waiter{req.Priority, req.arrival, make(chan struct{}, 1)}
	g := h.groupOf(req)
	place := g.enqueue(w)
	defer func() { g.dequeue(place) }()
	for ctx.Err() == nil {
		req.readModelLocked()
		if learned := h.groupOf(req); learned != g {
			g.dequeue(place)
			g, place = learned, learned.enqueue(w)
		}
		first, now, deadline := place.Prev() == nil, tr.now(), never
		if d, ok := ctx.Deadline(); ok {
			deadline = d.Sub(tr.epoch)
		}
		// While the host is blocked the first waits in the limiter, where a Reset or a Close can end that.
		// So does one that would miss its deadline, since only the limiter knows whether the block still stands.
		if h.blockedUntil > now && (first || deadline < h.blockedUntil) {
			if err := req.waitInLimiterLocked(ctx); err != nil {
				return err
			}
			continue
		}
		at := never
		if first {
			if g.promised.count > 0 && now >= g.lastPromised+promiseTime {
				g.promised, g.lapses = load{}, g.lapses+1
			}
			if at = h.readyAt(req, g, g.promisedBefore(req)); at <= now {
				req.promiseLocked(g)
				g.lastPromised = now
				return nil
			}
			if g.promised.count > 0 {
				at = min(at, g.lastPromised+promiseTime)
			}
		}
		if soonest := h.soonest(req, g); soonest > deadline {
			return fmt.Errorf("throttle: %s has no room for another %v: %w", h.name.host, (soonest - now).Round(time.Millisecond), context.DeadlineExceeded)
		}
		tr.mu.Unlock()
		w.sleep(ctx, at, now)
		tr.mu.Lock()
	}
	return ctx.Err()
}

// soonest returns a time before which req cannot go, whatever the responses under way say.
func (h *host) soonest(req *Request, g *group) instant {
	if g.unanswered.count+g.promised.count > 0 {
		return h.pausedUntil
	}
	return h.readyAt(req, g, load{})
}

// waitInLimiterLocked unlocks until the block has ended. If it ends early, the user has
// reset the key, and what the host said is forgotten.
func (req *Request) waitInLimiterLocked(ctx context.Context) error {
	h := req.host
	until := h.blockedUntil
	req.tracker.mu.Unlock()
	result, err := req.Paused.WaitN(ctx, 0)
	req.Paused.Release(result)
	req.tracker.mu.Lock()
	if err != nil || h.blockedUntil != until {
		return err
	}
	h.blockedUntil = 0
	if !result.Degraded && until-req.tracker.now() >= minSharedPause && h.sharedUntil == until {
		h.forget()
	}
	return nil
}

// promisedBefore returns the requests that req must leave room for. One of a higher priority
// takes the room of those that still wait for the user's limits, and Send then turns them back.
func (g *group) promisedBefore(req *Request) load {
	if req.Priority > g.lowestPromised {
		return load{}
	}
	return g.promised
}

func (req *Request) promiseLocked(g *group) {
	if g.promised.count == 0 || req.Priority < g.lowestPromised {
		g.lowestPromised = req.Priority
	}
	req.stage, req.group, req.lapses, g.promised = promised, g, g.lapses, g.promised.plus(req.own)
}

func (req *Request) withdrawLocked() {
	if req.stage != promised {
		return
	}
	req.stage = waiting
	if g := req.group; req.lapses == g.lapses {
		g.promised = g.promised.minus(req.own)
		g.wake()
	}
}

func (w *waiter) sleep(ctx context.Context, until, now instant) {
	var due <-chan time.Time
	if until != never {
		timer := time.NewTimer(until - now)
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
func (g *group) enqueue(w *waiter) *list.Element {
	for e := g.queue.Back(); e != nil; e = e.Prev() {
		if other := e.Value.(*waiter); other.priority > w.priority || other.priority == w.priority && other.arrival < w.arrival {
			return g.queue.InsertAfter(w, e)
		}
	}
	return g.queue.PushFront(w)
}

func (g *group) dequeue(place *list.Element) {
	g.queue.Remove(place)
	g.wake()
}

// wake has the first of the queue look again.
func (g *group) wake() {
	if first := g.queue.Front(); first != nil {
		select {
		case first.Value.(*waiter).wake <- struct{}{}:
		default:
		}
	}
}
