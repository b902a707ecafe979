// Package serverlimit reads the rate limit headers of HTTP responses, and holds requests until
// the server has room for them.
//
// A [Tracker] has a host for each server and key, and a host has a budget for each limit that
// the server reports. A budget estimates what remains, as a window or as a steady refill.
// headers.go, ietf.go and times.go parse a response, update.go applies it to the host,
// and wait.go queues the requests that do not fit yet.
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
	byKey map[name]*host
	idle  list.List // of *host, the longest unused first
	spare *host     // saves an allocation on each request to a host that says nothing
}

// A name is a host as one key sees it, since servers count each API key or user apart.
type name struct{ key, host string }

// A Request is an HTTP request that a [Tracker] follows. Call Wait and Send in turn until Send returns true, and then End.
type Request struct {
	tracker  *Tracker
	host     *host
	http     *http.Request
	cost     float64
	maxBlock time.Duration

	// pauseBucket is blocked while the host wants no requests, so that the pause
	// reaches all who share the limiter's storage.
	pauseBucket *ratelimiter.Bucket

	arrivalSeq, sentSeq uint64
	admitted, ended     bool
	exempt              bool // it draws on no budget, so it is left out of the host's loads
	sent                time.Time
}

// Begin starts a request, which must be ended. cost is the user's estimate, and maxBlock is
// the longest that one response can hold it.
func (tr *Tracker) Begin(r *http.Request, key, hostName string, cost int, maxBlock time.Duration, pauseBucket *ratelimiter.Bucket) Request {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	h := tr.acquireLocked(name{key, hostName})
	h.seq++
	// The bound keeps sums of costs exact.
	return Request{tracker: tr, host: h, http: r, cost: float64(min(max(cost, 0), 1<<30)), maxBlock: maxBlock, pauseBucket: pauseBucket, arrivalSeq: h.seq}
}

// Send reports whether the request may go now, and if so counts it as in flight. A response
// that came after Wait returned can have used up the room, and the request must then wait again.
func (req *Request) Send() bool {
	req.tracker.mu.Lock()
	defer req.tracker.mu.Unlock()
	h, now := req.host, time.Now()
	if h.readyAt(req, h.sent, h.lastSent).After(now) {
		req.withdrawLocked()
		return false
	}
	h.send(req, now)
	return true
}

// End records the response, which is nil if there was none. With onlyRefusals it reads
// nothing but the status and Retry-After. Later calls do nothing.
func (req *Request) End(resp *http.Response, onlyRefusals bool) {
	var r limitHeaders
	status := 0
	if resp != nil {
		if !onlyRefusals {
			r.read(resp.Header)
		}
		status = resp.StatusCode
		if status >= http.StatusBadRequest {
			r.readRetryAfter(resp.Header)
		}
	}

	req.tracker.mu.Lock()
	defer req.tracker.mu.Unlock()
	h, now := req.host, time.Now()
	if req.ended {
		return
	}
	req.ended = true
	if req.sentSeq != 0 {
		if !req.exempt {
			h.sent.remove(req.cost)
		}
		if r.n > 0 || r.rate > 0 || status >= http.StatusBadRequest || !h.isEmpty(now) {
			if resp != nil {
				r.readAge(resp.Header)
			}
			h.update(req, status, &r, now)
			req.sharePauseLocked(now)
		}
	}
	req.withdrawLocked()
	req.tracker.releaseLocked(h, now)
}

// sharePauseLocked blocks pauseBucket if the host has no room for any request. It unlocks meanwhile.
func (req *Request) sharePauseLocked(now time.Time) {
	h := req.host
	until := h.closedUntil(req, now)
	if !until.After(h.sharedUntil) || until.Sub(now) < minSharedPause {
		return
	}
	h.sharedUntil = until
	req.tracker.mu.Unlock()
	// The pause holds even if this caller has just given up. A storage that
	// fails is reported to the limiter's OnError.
	err := req.pauseBucket.Block(context.WithoutCancel(req.http.Context()), until.Sub(now))
	req.tracker.mu.Lock()
	if err == nil {
		h.blockedUntil = later(h.blockedUntil, until)
	}
}

func (req *Request) withdrawLocked() {
	if req.admitted {
		req.admitted = false
		if !req.exempt {
			req.host.admitted.remove(req.cost)
		}
		req.host.wake()
	}
}

func (tr *Tracker) acquireLocked(n name) *host {
	h := tr.byKey[n]
	if h == nil {
		if tr.byKey == nil {
			tr.byKey = map[name]*host{}
		}
		h, tr.spare = tr.spare, nil
		if h == nil {
			h = new(host)
		}
		h.name, tr.byKey[n] = n, h
	}
	h.users++
	return h
}

func (tr *Tracker) releaseLocked(h *host, now time.Time) {
	h.users--
	switch {
	case h.users > 0:
	case h.isEmpty(now):
		tr.forgetLocked(h)
	case h.idle != nil:
		tr.idle.MoveToBack(h.idle)
	default:
		// The names may be parts of a long URL, which would be kept with them.
		delete(tr.byKey, h.name)
		h.name = name{strings.Clone(h.name.key), strings.Clone(h.name.host)}
		tr.byKey[h.name], h.idle = h, tr.idle.PushBack(h)
		if tr.idle.Len() > maxIdle {
			tr.evictLocked()
		}
	}
}

// evictLocked loses no pause, since the limiter's storage has those too.
func (tr *Tracker) evictLocked() {
	h := tr.idle.Remove(tr.idle.Front()).(*host)
	h.idle = nil
	if h.users == 0 {
		tr.forgetLocked(h)
	}
}

func (tr *Tracker) forgetLocked(h *host) {
	if h.idle != nil {
		tr.idle.Remove(h.idle)
	}
	delete(tr.byKey, h.name)
	*h = host{}
	tr.spare = h
}
