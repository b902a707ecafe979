// Package learn reads what HTTP servers say of their rate limits, and holds requests until
// the server has room for them.
package learn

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

// Hosts is what servers have said. The zero value knows nothing, and is safe for concurrent use.
type Hosts struct {
	mu     sync.Mutex // guards every host and trip; never held across I/O
	byName map[name]*host
	idle   list.List // of *host, the longest unused first
	spare  *host     // saves an allocation on each request to a host that says nothing
}

// A name is a host as one key sees it, since servers count each API key or user apart.
type name struct{ key, host string }

// A Trip is one request's way through [Hosts]: Begin, then Wait and Send until Send says yes, and End.
type Trip struct {
	hosts   *Hosts
	host    *host
	request *http.Request
	cost    float64
	maxHold time.Duration

	// pauseBucket is blocked while the host wants no requests, so that the pause
	// reaches all who share the limiter's storage.
	pauseBucket *ratelimiter.Bucket

	arrivedAs, sentAs uint64
	admitted, ended   bool
	exempt            bool // it draws on no budget, so it is left out of the host's loads
	sent              time.Time
}

// Begin starts a trip, which must be ended. cost is the user's estimate, and maxHold is
// the longest that one response can hold it.
func (hs *Hosts) Begin(r *http.Request, key, hostName string, cost int, maxHold time.Duration, pauseBucket *ratelimiter.Bucket) Trip {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.acquireLocked(name{key, hostName})
	h.seq++
	// The bound keeps sums of costs exact.
	return Trip{hosts: hs, host: h, request: r, cost: float64(min(max(cost, 0), 1<<30)), maxHold: maxHold, pauseBucket: pauseBucket, arrivedAs: h.seq}
}

// Send reports whether the request may go now, and if so counts it as in flight. What was
// heard since Wait can make that a no, and then it must wait again.
func (t *Trip) Send() bool {
	t.hosts.mu.Lock()
	defer t.hosts.mu.Unlock()
	h, now := t.host, time.Now()
	if h.readyAt(t, h.sent, h.lastSent).After(now) {
		t.withdrawLocked()
		return false
	}
	h.send(t, now)
	return true
}

// End takes in the response, which is nil if there was none. With onlyRefusals it heeds
// nothing but the status and Retry-After. Later calls do nothing.
func (t *Trip) End(resp *http.Response, onlyRefusals bool) {
	var r reading
	status := 0
	if resp != nil {
		if !onlyRefusals {
			r.read(resp.Header)
		}
		if status = resp.StatusCode; status >= http.StatusBadRequest {
			r.readRetryAfter(resp.Header)
		}
	}

	t.hosts.mu.Lock()
	defer t.hosts.mu.Unlock()
	h, now := t.host, time.Now()
	if t.ended {
		return
	}
	t.ended = true
	if t.sentAs != 0 {
		if !t.exempt {
			h.sent.remove(t.cost)
		}
		if r.n > 0 || r.rate > 0 || status >= http.StatusBadRequest || !h.knowsNothing(now) {
			if resp != nil {
				r.readAge(resp.Header)
			}
			h.hear(t, status, &r, now)
			t.sharePauseLocked(now)
		}
	}
	t.withdrawLocked()
	t.hosts.releaseLocked(h, now)
}

// sharePauseLocked blocks pauseBucket if the host has no room for any request. It unlocks meanwhile.
func (t *Trip) sharePauseLocked(now time.Time) {
	h := t.host
	until := h.closedUntil(t, now)
	if until.Sub(now) < shortestShared || !until.After(h.sharedUntil) {
		return
	}
	h.sharedUntil = until
	t.hosts.mu.Unlock()
	// The pause holds even if this caller has just given up. A storage that
	// fails is reported to the limiter's OnError.
	err := t.pauseBucket.Block(context.WithoutCancel(t.request.Context()), until.Sub(now))
	t.hosts.mu.Lock()
	if err == nil {
		h.blockedUntil = later(h.blockedUntil, until)
	}
}

func (t *Trip) withdrawLocked() {
	if t.admitted {
		t.admitted = false
		if !t.exempt {
			t.host.admitted.remove(t.cost)
		}
		t.host.wake()
	}
}

func (hs *Hosts) acquireLocked(n name) *host {
	h := hs.byName[n]
	if h == nil {
		if hs.byName == nil {
			hs.byName = map[name]*host{}
		}
		if h, hs.spare = hs.spare, nil; h == nil {
			h = new(host)
		}
		h.name, hs.byName[n] = n, h
	}
	h.users++
	return h
}

func (hs *Hosts) releaseLocked(h *host, now time.Time) {
	h.users--
	switch {
	case h.users > 0:
	case h.knowsNothing(now):
		hs.forgetLocked(h)
	case h.idle != nil:
		hs.idle.MoveToBack(h.idle)
	default:
		// The names may be parts of a long URL, which would be kept with them.
		delete(hs.byName, h.name)
		h.name = name{strings.Clone(h.name.key), strings.Clone(h.name.host)}
		hs.byName[h.name], h.idle = h, hs.idle.PushBack(h)
		if hs.idle.Len() > maxIdle {
			hs.evictLocked()
		}
	}
}

// evictLocked loses no pause, since the limiter's storage has those too.
func (hs *Hosts) evictLocked() {
	h := hs.idle.Remove(hs.idle.Front()).(*host)
	if h.idle = nil; h.users == 0 {
		hs.forgetLocked(h)
	}
}

func (hs *Hosts) forgetLocked(h *host) {
	if h.idle != nil {
		hs.idle.Remove(h.idle)
	}
	delete(hs.byName, h.name)
	*h = host{}
	hs.spare = h
}
