package serverlimit

import (
	"container/list"
	"net/http"
	"slices"
	"time"
)

const (
	// minPause is what a refusal costs at least, so that a server is never hammered.
	minPause = time.Second

	// minSharedPause is the least hold that is worth a write to the limiter's storage.
	minSharedPause = 100 * time.Millisecond
)

// A host is what one server has said to one key, and the requests on their way to it. Tracker.mu guards it.
type host struct {
	name     name
	idle     *list.Element // its place in Tracker.idle, once it has been without users
	users    int
	arrivals uint64

	main   group   // the only group, or the first that the server named
	routes *routes // nil unless it has named one

	pausedUntil  instant
	sharedUntil  instant // the end of the last block that was sent to the limiter
	blockedUntil instant // the same, once the limiter has stored it
}

func (h *host) groupOf(req *Request) *group {
	if h.routes == nil {
		return &h.main
	}
	return h.routes.groupOf(req)
}

// readyAt returns when req may go in g, beside the requests that have been promised room.
func (h *host) readyAt(req *Request, g *group, promised load) instant {
	switch {
	case h.routes == nil || g != &h.routes.unknown:
		return max(h.pausedUntil, g.readyAt(req, promised))
	case promised.count > 0:
		return never
	case g.unanswered.count > 0: // only an answer can tell its group
		return max(h.pausedUntil, g.lastSent+refusalTime)
	}
	return h.pausedUntil
}

// end records the response to req. A status of 0 means that there was none.
func (h *host) end(req *Request, status int, r *limitHeaders, c clock) {
	a := &req.answer
	if h.pausedUntil <= a.received {
		h.pausedUntil = 0 // so that requests need no clock to see that they may go
	}
	a.refused = r.refuses(status)
	// A request that went wrong may have been charged without a word.
	served := status != 0 && status < http.StatusInternalServerError && !a.refused
	g := req.group
	g.end(a)
	if r.group != 0 {
		if h.routes == nil {
			h.routes = newRoutes(r.group, &h.main)
		}
		if named := h.routes.learn(req, r.group); named != g {
			g.served(a, nil)
			g = named
			g.send(req, a.sent)
			a.overtaken = g.unanswered.minus(a.own)
			g.end(a)
		}
	} else if h.routes != nil && g == &h.routes.unknown && served {
		h.routes.learnUnnamed(req)
	}
	var retryAt instant
	if a.refused {
		pause := r.pause(c)
		h.pausedUntil = max(h.pausedUntil, a.received+max(min(pause, req.MaxBlock), minPause))
		if r.retryAfter.given() {
			retryAt = h.pausedUntil
		}
	}
	for i := range r.n {
		o := observation{report: &r.reports[i], answer: a}
		if o.remaining != unknown && o.place(c) {
			g.observe(&o).retryAt = retryAt
		}
	}
	if served {
		g.served(a, r.reports[:r.n])
	}
}

// refuses reports whether a response with this status is a rate limit's refusal.
func (r *limitHeaders) refuses(status int) bool {
	switch status {
	case http.StatusTooManyRequests:
		return true
	case http.StatusServiceUnavailable:
		return r.hasRetryAfter
	case http.StatusForbidden:
		return r.retryAfter.given() || slices.ContainsFunc(r.reports[:r.n], func(p report) bool { return p.remaining == 0 })
	}
	return false
}

// pause returns for how long a refusal stops the host. A budget that is used up holds requests by itself.
func (r *limitHeaders) pause(c clock) (d time.Duration) {
	if r.retryAfter.given() {
		d = c.until(r.retryAfter)
		if r.retryAfter.unix && d < -24*time.Hour { // a number such as 999999999 is meant as a delay
			return maxDelay
		}
		return d
	}
	for _, p := range r.reports[:r.n] {
		switch {
		case p.remaining == 0:
			return 0
		case p.remaining == unknown && !p.steady:
			d = max(d, c.until(p.reset))
		}
	}
	if r.fromGitHub {
		return max(d, time.Minute) // as it asks after one of its secondary limits
	}
	return d
}

// closedUntil returns until when the host has no room for any request.
func (h *host) closedUntil(maxBlock time.Duration) instant {
	if h.routes != nil { // another group may have room
		return h.pausedUntil
	}
	return max(h.pausedUntil, h.main.usedUpUntil(maxBlock))
}

// forget drops all that the server has said of its budgets.
func (h *host) forget() {
	h.pausedUntil, h.sharedUntil, h.main.budgets = 0, 0, nil
	h.main.wake()
	if h.routes != nil {
		h.routes.unnamed.budgets = nil
		h.routes.unnamed.wake()
		for _, g := range h.routes.groups {
			g.budgets = nil
			g.wake()
		}
	}
}

// isEmpty reports whether h is as good as new.
func (h *host) isEmpty(now instant) bool {
	return len(h.main.budgets) == 0 && h.routes == nil && h.pausedUntil <= now
}
