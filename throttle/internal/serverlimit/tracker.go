// Package serverlimit reads the rate limit headers of HTTP responses, and holds requests until
// the server has room for them.
//
// A budget is what the server last said remains, less what has been sent since. It refills
// evenly (bucket.go) or at its reset (window.go). When it is empty one probe goes at a time,
// and a refusal pauses the host.
//
// A [Tracker] has a host for each server and key. A host has a group for each set of budgets
// that the server keeps apart, and a group has a queue of the requests that do not fit yet.
package serverlimit

import (
	"container/list"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// maxIdle bounds the hosts that are remembered while no request is on its way to them.
const maxIdle = 10_000

// A Tracker remembers the limits that servers have reported. The zero value is ready, and is safe for concurrent use.
type Tracker struct {
	mu    sync.Mutex // guards every host and request; never held across I/O
	epoch time.Time
	byKey map[name]*host
	idle  list.List // of *host, the longest unused first

	// silent is the last host that had nothing to remember. It stays in byKey, where the next request usually wants it.
	silent *host
}

// A name is a host as one key sees it, since servers count each API key or user apart.
type name struct{ key, host string }

// A Request is an HTTP request that a [Tracker] follows. After [Tracker.Begin], call Wait
// and Send in turn until Send returns true, and then End.
type Request struct {
	HTTP     *http.Request
	Priority int
	MaxBlock time.Duration // the longest that one response can hold it

	// Paused is blocked while the host wants no requests, so that the pause
	// reaches all who share the limiter's storage.
	Paused ratelimiter.Bucket

	answer
	tracker *Tracker
	host    *host
	group   *group // where it has been promised room, or was sent
	arrival uint64
	lapses  uint64 // the group's, when room was promised
	stage   stage

	model, exactRoute, section uint64
	modelRead                  bool
}

type stage uint8

const (
	waiting stage = iota
	promised
	sent
	ended
)

// Begin starts a request, which must be ended. cost is the user's estimate.
func (tr *Tracker) Begin(req *Request, key, hostName string, cost int) {
	req.tracker, req.own = tr, load{1, float64(min(max(cost, 1), 1<<30))} // the bound keeps sums exact
	tr.mu.Lock()
	defer tr.mu.Unlock()
	h := tr.acquireLocked(name{key, hostName})
	h.arrivals++
	req.host, req.arrival = h, h.arrivals
	req.readModelLocked()
	req.tryAtOnceLocked()
}

// readModelLocked reads the request's model, once, if the host has turned out to limit models. It unlocks meanwhile.
func (req *Request) readModelLocked() {
	if rs := req.host.routes; rs != nil && rs.byModel && !req.modelRead {
		req.tracker.mu.Unlock()
		defer req.tracker.mu.Lock()
		req.model, req.modelRead = modelOf(req.HTTP), true
	}
}

func (tr *Tracker) now() instant { return time.Since(tr.epoch) }

// Send reports whether the request may go now, and if so counts it as sent. A response
// that came after Wait returned can have used up the room, and the request must then wait again.
func (req *Request) Send() bool {
	now := req.tracker.now()
	req.tracker.mu.Lock()
	defer req.tracker.mu.Unlock()
	req.readModelLocked()
	req.withdrawLocked()
	g := req.host.groupOf(req)
	if req.host.readyAt(req, g, load{}) > now {
		return false
	}
	req.stage, req.group, req.sent = sent, g, now
	g.send(req, now)
	return true
}

// End records the response, which is nil if there was none. With onlyRefusals it reads
// nothing but the status and Retry-After. Later calls do nothing.
func (req *Request) End(resp *http.Response, onlyRefusals bool) {
	var r limitHeaders
	var c clock
	status, model := 0, req.model
	if resp != nil {
		status = resp.StatusCode
		r.read(resp, onlyRefusals)
		c = r.clock(resp.Header)
		if r.countsTokens && !req.modelRead {
			model = modelOf(req.HTTP)
		}
		r.nameGroup(req.HTTP, model)
	}

	tr, h := req.tracker, req.host
	now := tr.now()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if req.stage == ended {
		return
	}
	req.withdrawLocked()
	wasSent := req.stage == sent
	req.stage = ended
	if wasSent {
		req.received, req.model = now, model
		h.end(req, status, &r, c)
		req.group.wake()
		if h.routes != nil {
			h.groupOf(req).wake()
		}
		req.sharePauseLocked(now)
	}
	tr.releaseLocked(h, now)
}

// sharePauseLocked blocks Paused if the host has no room for any request. It unlocks meanwhile.
func (req *Request) sharePauseLocked(now instant) {
	h := req.host
	until := h.closedUntil(req.MaxBlock)
	if until <= h.sharedUntil || until-now < minSharedPause {
		return
	}
	h.sharedUntil = until
	req.tracker.mu.Unlock()
	// The pause holds even if this caller has just given up. A storage that
	// fails is reported to the limiter's OnError.
	err := req.Paused.Block(context.WithoutCancel(req.HTTP.Context()), until-now)
	req.tracker.mu.Lock()
	if err == nil {
		h.blockedUntil = max(h.blockedUntil, until)
	}
}

func (tr *Tracker) acquireLocked(n name) *host {
	h := tr.silent
	if h == nil || h.name != n {
		h = tr.byKey[n]
	}
	if h == nil {
		if tr.byKey == nil {
			// The zero instant is then long past.
			tr.byKey, tr.epoch = map[name]*host{}, time.Now().Add(-time.Hour)
		}
		// The names may be parts of a long URL, which would be kept with them.
		h = &host{name: name{strings.Clone(n.key), strings.Clone(n.host)}}
		tr.byKey[h.name] = h
	}
	if h == tr.silent {
		tr.silent = nil
	}
	h.users++
	return h
}

func (tr *Tracker) releaseLocked(h *host, now instant) {
	h.users--
	switch {
	case h.users > 0:
	case h.isEmpty(now):
		if tr.silent != nil {
			delete(tr.byKey, tr.silent.name)
		}
		tr.unlistLocked(h)
		tr.silent = h
	case h.idle != nil:
		tr.idle.MoveToBack(h.idle)
	default:
		h.idle = tr.idle.PushBack(h)
		if tr.idle.Len() > maxIdle { // no pause is lost, since the limiter's storage has those too
			oldest := tr.idle.Front().Value.(*host)
			tr.unlistLocked(oldest)
			if oldest.users == 0 {
				delete(tr.byKey, oldest.name)
			}
		}
	}
}

func (tr *Tracker) unlistLocked(h *host) {
	if h.idle != nil {
		tr.idle.Remove(h.idle)
		h.idle = nil
	}
}
