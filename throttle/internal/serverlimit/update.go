package serverlimit

import (
	"net/http"
	"slices"
	"time"
)

// update records the response to req. A status of 0 means that there was none.
func (h *host) update(req *Request, status int, r *limitHeaders, now time.Time) {
	h.seq++
	refused := r.refuses(status)
	date := parseDate(r.date)
	if stale := h.clock.isStale(date, req.sent); !refused && (stale || r.cached) {
		h.clock.sawStale = h.clock.sawStale || stale && r.n > 0
		*r, date = limitHeaders{cached: true}, time.Time{}
	} else if stale { // a refusal is not from a cache, so the server's clock has been set back
		h.clock.showed, h.clock.at = date, now
	}
	unconfirmed := !refused && h.clock.isUnconfirmed(date, req.sent)
	serverNow := h.clock.read(date, req.sent, now)
	partition := h.routes.learn(req.http, r)
	reported := false
	for i := range r.n {
		o := observation{report: r.reports[i], cost: req.cost, sent: req.sent, received: now, sentSeq: req.sentSeq, seq: h.seq, refused: refused, inFlight: h.sent}
		if o.remaining != unknown && o.placeReset(serverNow) {
			if unconfirmed {
				o.resetMax = earlier(o.resetMax, now.Add(unconfirmedHold))
				o.resetMin = earlier(o.resetMin, o.resetMax)
			}
			h.budgetFor(&o, partition, req.http.URL.Path).update(&o)
			reported = true
		}
	}
	h.updateUnreported(req, status, r, partition, now)
	if status != 0 && !refused || r.rate > 0 {
		h.setRate(req, r.rate, reported, now)
	}
	if refused {
		h.pause(req, r, serverNow, now)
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

// placeReset puts the reset on our clock. It reports false for one that is long past, as from a cache.
func (o *observation) placeReset(serverNow time.Time) bool {
	delay, precision := o.reset.after(serverNow), o.reset.precision
	switch {
	case !o.reset.given():
		delay, precision = max(o.window, probeTimeout), max(o.window, probeTimeout)
	case delay < -time.Second:
		return false
	case !o.reset.date.IsZero():
		precision += time.Second // the Date is rounded too
	case delay == 0 && o.remaining == 0 && precision == time.Second: // rounded down
		delay = time.Second
	}
	o.resetMin, o.resetMax = o.sent.Add(delay-precision), o.received.Add(max(delay, 0))
	return true
}

// budgetFor returns the budget that o describes. A changed limit starts it afresh, unless it comes
// from a path outside the budget's scope, which is then taken to have a budget of its own.
func (h *host) budgetFor(o *observation, partition uint64, path string) *budget {
	replaced, hasSibling := -1, false
	for i := range h.budgets {
		switch b := &h.budgets[i]; {
		case b.id != o.id || b.partition != partition:
		case b.hasLimitOf(o):
			b.scope.include(path)
			return b
		case partition != 0 || b.scope.contains(path):
			replaced = i
		default:
			hasSibling = true
		}
	}
	switch {
	case replaced >= 0 && o.sentSeq < h.budgets[replaced].updatedSeq: // o may be the older of the two
		return &h.budgets[replaced]
	case replaced >= 0:
	case len(h.budgets) < maxBudgets:
		replaced, h.budgets = len(h.budgets), append(h.budgets, budget{})
	default:
		replaced = h.stalestBudget()
	}
	b := &h.budgets[replaced]
	*b = newBudget(o, partition, path)
	b.scope.partial = hasSibling && b.scope.prefix != ""
	return b
}

// hasLimitOf allows for a limit that is a sum of rounded numbers, which may wander.
func (b *budget) hasLimitOf(o *observation) bool {
	return b.limit == o.limit || o.limit == unknown || o.used != unknown && b.limit != unknown && !o.steady
}

func (h *host) stalestBudget() (index int) {
	for i := range h.budgets {
		if h.budgets[i].updatedSeq < h.budgets[index].updatedSeq {
			index = i
		}
	}
	return index
}

// updateUnreported deals with the budgets that a response did not mention. It charges req to them only if the
// request went wrong, since many sites limit one path and say nothing on the rest.
func (h *host) updateUnreported(req *Request, status int, r *limitHeaders, partition uint64, now time.Time) {
	served := status != 0 && !r.refuses(status)
	path := req.http.URL.Path
	for i := len(h.budgets) - 1; i >= 0; i-- {
		switch b := &h.budgets[i]; {
		case b.updatedSeq == h.seq || !b.covers(partition, path):
		case served && b.expired(req.sent):
			h.budgets = slices.Delete(h.budgets, i, i+1)
		case !served || status >= http.StatusInternalServerError:
			b.chargeUnreported(req.cost, now)
		case b.partition == 0 && status < http.StatusMultipleChoices && !r.cached:
			b.scope.exclude(path)
		}
	}
}

// setRate spaces requests evenly for a server that gives its rate but not what remains.
func (h *host) setRate(req *Request, rate float64, reported bool, now time.Time) {
	if rate == 0 || reported {
		h.interval = 0
		return
	}
	first := h.interval == 0
	h.interval = min(seconds(spacingMargin/rate), req.maxBlock)
	if first {
		// What went before the rate was known is paid for now.
		h.nextSend = now.Add(min(seconds((h.sent.count+1)*h.interval.Seconds()), req.maxBlock))
	}
}

// pause stops the host after a refusal. Retry-After outranks what the budgets say.
func (h *host) pause(req *Request, r *limitHeaders, serverNow, now time.Time) {
	var d time.Duration
	if r.retryAfter.given() {
		d = r.retryAfter.after(serverNow)
		if r.retryAfter.unix && d < -24*time.Hour { // a number such as 999999999 is meant as a delay
			d = maxDelay
		}
	} else {
		d = r.impliedPause(serverNow)
	}
	until := now.Add(max(min(d, req.maxBlock), minPause))
	h.pausedUntil = later(h.pausedUntil, until)
	for i := range h.budgets {
		if b := &h.budgets[i]; r.retryAfter.given() && b.updatedSeq == h.seq && b.window.remaining < b.amount(load{1, req.cost}) {
			b.retryAt = until
		}
	}
}

// impliedPause is for a refusal without Retry-After. A budget that is used up holds requests by itself.
func (r *limitHeaders) impliedPause(serverNow time.Time) (d time.Duration) {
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
