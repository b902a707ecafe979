package learn

import (
	"container/list"
	"net/http"
	"slices"
	"time"
)

const (
	maxBudgets = 16

	// spacingMargin allows for requests that arrive closer together than they left.
	spacingMargin = 1.02

	// shortestPause is what a refusal costs at least, so that a server is never hammered.
	shortestPause = time.Second

	// shortestShared is the least hold that is worth a write to the limiter's storage.
	shortestShared = 100 * time.Millisecond
)

// A host is what one server has said to one key, and the requests on their way to it. Hosts.mu guards it.
type host struct {
	name  name
	idle  *list.Element // its place in Hosts.idle, once it has been without users
	users int

	budgets     []budget
	routes      routes
	clock       serverClock
	pausedUntil time.Time

	sharedUntil  time.Time // the end of the last block that was sent to the limiter
	blockedUntil time.Time // the same, once the limiter has stored it

	// For a server that gives only a rate.
	gap      time.Duration
	nextTurn time.Time

	admitted     load // sent, or waiting for the user's limits
	sent         load
	lastAdmitted time.Time
	lastSent     time.Time
	lastUnknown  time.Time // when a request was last sent whose partition, of several, was not known
	seq          uint64    // counts arrivals, sendings and answers

	queues map[uint64]*list.List // of *waiter, by queueFor
}

// readyAt returns when t may go beside those ahead of it, of which the last went at last.
func (h *host) readyAt(t *Trip, ahead load, last time.Time) time.Time {
	at := h.pausedUntil
	if h.gap > 0 {
		unsent := max(ahead.count-h.sent.count, 0)
		at = later(at, h.nextTurn.Add(seconds(unsent*h.gap.Seconds())))
	}
	partition := h.routes.partition(t.request)
	for i := range h.budgets {
		b := &h.budgets[i]
		if !b.covers(partition, t.request.URL.Path) {
			continue
		}
		ready := b.readyAt(t.cost, ahead, last, t.maxHold)
		if b.partition != partition && b.partition != 0 && h.routes.several { // only asking tells which one the route is of
			ready = earlier(ready, h.lastUnknown.Add(patience))
		}
		at = later(at, ready)
	}
	return at
}

// covers takes a request whose partition is not known to be of every one.
func (b *budget) covers(partition uint64, path string) bool {
	if b.partition == 0 {
		return b.scope.covers(path)
	}
	return partition == 0 || b.partition == partition
}

// isExempt reports whether the host has budgets and t draws on none of them.
func (h *host) isExempt(t *Trip) bool {
	for i := range h.budgets {
		if h.budgets[i].scope.covers(t.request.URL.Path) {
			return false
		}
	}
	return len(h.budgets) > 0 && h.gap == 0
}

func (h *host) send(t *Trip, now time.Time) {
	h.seq++
	t.sent, t.sentAs = now, h.seq
	if t.exempt {
		return
	}
	h.sent.add(t.cost)
	h.lastSent = now
	if h.routes.several && h.routes.partition(t.request) == 0 {
		h.lastUnknown = now
	}
	if h.gap > 0 {
		const lateTimer = 2 * time.Millisecond // is made up for, so that it does not lower the rate
		h.nextTurn = later(h.nextTurn, now.Add(-lateTimer)).Add(h.gap)
	}
}

// hear takes in the end of t.
func (h *host) hear(t *Trip, status int, r *reading, now time.Time) {
	h.seq++
	refused := r.refuses(status)
	date := h.clock.parse(r.date)
	if stale := h.clock.isStale(date, t.sent); !refused && (stale || r.cached) {
		h.clock.sawStale = h.clock.sawStale || stale && r.n > 0
		*r, date = reading{cached: true}, time.Time{}
	}
	unconfirmed := !refused && h.clock.isUnconfirmed(date, t.sent)
	serverNow := h.clock.read(date, t.sent, now)
	partition := h.routes.learn(t.request, r)
	reported := false
	for i := range r.n {
		a := answer{report: r.reports[i], cost: t.cost, sent: t.sent, received: now, sentAs: t.sentAs, seq: h.seq, refused: refused, inFlight: h.sent}
		if a.remaining != unknown && a.place(serverNow) {
			if unconfirmed {
				a.late = earlier(a.late, now.Add(unconfirmedHold))
				a.early = earlier(a.early, a.late)
			}
			h.budgetFor(&a, partition, t.request.URL.Path).hear(&a)
			reported = true
		}
	}
	h.countUnreported(t, status, r, partition, now)
	if status != 0 && !refused || r.rate > 0 {
		h.setRate(t, r.rate, reported, now)
	}
	if refused {
		h.pause(t, r, serverNow, now)
	}
}

// refuses reports whether a response with this status is a rate limit's refusal.
func (r *reading) refuses(status int) bool {
	switch status {
	case http.StatusTooManyRequests:
		return true
	case http.StatusServiceUnavailable:
		return r.asksToWait
	case http.StatusForbidden:
		return r.retryAfter.given() || slices.ContainsFunc(r.reports[:r.n], func(p report) bool { return p.remaining == 0 })
	}
	return false
}

// place puts the reset on our clock. It reports false for one that is long past, as from a cache.
func (a *answer) place(serverNow time.Time) bool {
	delay, grain := a.reset.after(serverNow), a.reset.grain
	switch {
	case !a.reset.given():
		delay, grain = max(a.window, patience), max(a.window, patience)
	case delay < -time.Second:
		return false
	case !a.reset.date.IsZero():
		grain += time.Second // the Date is rounded too
	case delay == 0 && a.remaining == 0 && grain == time.Second: // rounded down
		delay = time.Second
	}
	a.early, a.late = a.sent.Add(delay-grain), a.received.Add(max(delay, 0))
	return true
}

// budgetFor returns the budget that a describes. A changed limit starts it afresh, unless it comes
// from a path outside the budget's scope, which is then taken to have a budget of its own.
func (h *host) budgetFor(a *answer, partition uint64, path string) *budget {
	replaced, hasSibling := -1, false
	for i := range h.budgets {
		switch b := &h.budgets[i]; {
		case b.id != a.id || b.partition != partition:
		case b.hasLimitOf(a):
			b.scope.include(path)
			return b
		case partition != 0 || b.scope.contains(path):
			replaced = i
		default:
			hasSibling = true
		}
	}
	switch {
	case replaced >= 0 && a.sentAs < h.budgets[replaced].heardAs: // a may be the older of the two
		return &h.budgets[replaced]
	case replaced >= 0:
	case len(h.budgets) < maxBudgets:
		replaced, h.budgets = len(h.budgets), append(h.budgets, budget{})
	default:
		replaced = h.stalestBudget()
	}
	b := &h.budgets[replaced]
	*b = newBudget(a, partition, path)
	b.scope.partial = hasSibling && b.scope.prefix != ""
	return b
}

// hasLimitOf allows for a limit that is a sum of rounded numbers, which may wander.
func (b *budget) hasLimitOf(a *answer) bool {
	return b.limit == a.limit || a.limit == unknown || a.used != unknown && b.limit != unknown && !a.steady
}

func (h *host) stalestBudget() (index int) {
	for i := range h.budgets {
		if h.budgets[i].heardAs < h.budgets[index].heardAs {
			index = i
		}
	}
	return index
}

// countUnreported deals with the budgets that a response did not mention. It charges t to them only if the
// request went wrong, since many sites limit one path and say nothing on the rest.
func (h *host) countUnreported(t *Trip, status int, r *reading, partition uint64, now time.Time) {
	served := status != 0 && !r.refuses(status)
	path := t.request.URL.Path
	for i := len(h.budgets) - 1; i >= 0; i-- {
		switch b := &h.budgets[i]; {
		case b.heardAs == h.seq || !b.covers(partition, path):
		case served && b.lapsed(t.sent):
			h.budgets = slices.Delete(h.budgets, i, i+1)
		case !served || status >= http.StatusInternalServerError:
			b.miss(t.cost, now)
		case b.partition == 0 && status < http.StatusMultipleChoices && !r.cached:
			b.scope.exclude(path)
		}
	}
}

// setRate spaces requests evenly for a server that gives its rate but not what remains.
func (h *host) setRate(t *Trip, rate float64, reported bool, now time.Time) {
	if rate == 0 || reported {
		h.gap = 0
		return
	}
	first := h.gap == 0
	if h.gap = min(seconds(spacingMargin/rate), t.maxHold); first {
		// What went before the rate was known is paid for now.
		h.nextTurn = now.Add(min(seconds((h.sent.count+1)*h.gap.Seconds()), t.maxHold))
	}
}

// pause stops the host after a refusal. Retry-After outranks what the budgets say.
func (h *host) pause(t *Trip, r *reading, serverNow, now time.Time) {
	var d time.Duration
	if r.retryAfter.given() {
		d = r.retryAfter.after(serverNow)
		if r.retryAfter.unix && d < -24*time.Hour { // a number such as 999999999 is meant as a delay
			d = longestDelay
		}
	} else {
		d = r.impliedPause(serverNow)
	}
	until := now.Add(max(min(d, t.maxHold), shortestPause))
	h.pausedUntil = later(h.pausedUntil, until)
	for i := range h.budgets {
		if b := &h.budgets[i]; r.retryAfter.given() && b.heardAs == h.seq && b.window.remaining < b.amount(load{1, t.cost}) {
			b.retryAt = until
		}
	}
}

// impliedPause is for a refusal without Retry-After. A budget that is used up holds requests by itself.
func (r *reading) impliedPause(serverNow time.Time) (d time.Duration) {
	for _, p := range r.reports[:r.n] {
		switch {
		case p.remaining == 0:
			return 0
		case p.remaining == unknown && !p.steady:
			d = max(d, p.reset.after(serverNow))
		}
	}
	if r.resource != "" {
		return max(d, time.Minute) // as GitHub asks after one of its secondary limits
	}
	return d
}

// closedUntil returns until when the host has no room for any request, going by the latest response.
func (h *host) closedUntil(t *Trip, now time.Time) time.Time {
	until := h.pausedUntil
	for i := range h.budgets {
		if b := &h.budgets[i]; b.heardAs == h.seq && b.unit != parallel && b.window.remaining < 1 && !h.routes.several && !b.scope.partial {
			until = later(until, b.readyAt(1, load{}, now, t.maxHold))
		}
	}
	return until
}

// knowsNothing reports whether h is as good as new.
func (h *host) knowsNothing(now time.Time) bool {
	return len(h.budgets) == 0 && h.gap == 0 && !h.pausedUntil.After(now) && !h.clock.sawStale
}
