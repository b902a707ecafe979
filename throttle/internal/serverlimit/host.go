package serverlimit

import (
	"container/list"
	"time"
)

const (
	maxBudgets = 16

	// spacingMargin allows for requests that arrive closer together than they left.
	spacingMargin = 1.02

	// minPause is what a refusal costs at least, so that a server is never hammered.
	minPause = time.Second

	// minSharedPause is the least hold that is worth a write to the limiter's storage.
	minSharedPause = 100 * time.Millisecond
)

// A host is what one server has said to one key, and the requests on their way to it. Tracker.mu guards it.
type host struct {
	name  name
	idle  *list.Element // its place in Tracker.idle, once it has been without users
	users int

	budgets     []budget
	routes      routes
	clock       serverClock
	pausedUntil time.Time

	sharedUntil  time.Time // the end of the last block that was sent to the limiter
	blockedUntil time.Time // the same, once the limiter has stored it

	// For a server that gives only a rate.
	interval time.Duration
	nextSend time.Time

	admitted     load // sent, or waiting for the user's limits
	sent         load
	lastAdmitted time.Time
	lastSent     time.Time
	lastUnknown  time.Time // when a request was last sent whose partition, of several, was not known
	seq          uint64    // counts arrivals, sendings and responses

	queues map[uint64]*list.List // of *waiter, by queueFor
}

// readyAt returns when req may go beside the requests ahead of it. last is when the latest of those went.
func (h *host) readyAt(req *Request, ahead load, last time.Time) time.Time {
	at := h.pausedUntil
	if h.interval > 0 {
		unsent := max(ahead.count-h.sent.count, 0)
		at = later(at, h.nextSend.Add(seconds(unsent*h.interval.Seconds())))
	}
	partition := h.routes.partition(req.http)
	for i := range h.budgets {
		b := &h.budgets[i]
		if !b.covers(partition, req.http.URL.Path) {
			continue
		}
		ready := b.readyAt(req.cost, ahead, last, req.maxBlock)
		if b.partition != partition && b.partition != 0 && h.routes.hasSeveral { // only a probe can tell its partition
			ready = earlier(ready, h.lastUnknown.Add(probeTimeout))
		}
		at = later(at, ready)
	}
	return at
}

// covers reports whether a request draws on b. One whose partition is not known may draw on any.
func (b *budget) covers(partition uint64, path string) bool {
	if b.partition == 0 {
		return b.scope.covers(path)
	}
	return partition == 0 || b.partition == partition
}

// isExempt reports whether the host has budgets and req draws on none of them.
func (h *host) isExempt(req *Request) bool {
	for i := range h.budgets {
		if h.budgets[i].scope.covers(req.http.URL.Path) {
			return false
		}
	}
	return len(h.budgets) > 0 && h.interval == 0
}

func (h *host) send(req *Request, now time.Time) {
	h.seq++
	req.sent, req.sentSeq = now, h.seq
	if req.exempt {
		return
	}
	h.sent.add(req.cost)
	h.lastSent = now
	if h.routes.hasSeveral && h.routes.partition(req.http) == 0 {
		h.lastUnknown = now
	}
	if h.interval > 0 {
		const lateTimer = 2 * time.Millisecond // is made up for, so that it does not lower the rate
		h.nextSend = later(h.nextSend, now.Add(-lateTimer)).Add(h.interval)
	}
}

// closedUntil returns until when the host has no room for any request, going by the latest response.
func (h *host) closedUntil(req *Request, now time.Time) time.Time {
	until := h.pausedUntil
	for i := range h.budgets {
		if b := &h.budgets[i]; b.updatedSeq == h.seq && b.unit != parallel && b.window.remaining < 1 && !h.routes.hasSeveral && !b.scope.partial {
			until = later(until, b.readyAt(1, load{}, now, req.maxBlock))
		}
	}
	return until
}

// isEmpty reports whether h is as good as new.
func (h *host) isEmpty(now time.Time) bool {
	return len(h.budgets) == 0 && h.interval == 0 && !h.pausedUntil.After(now) && !h.clock.sawStale
}
