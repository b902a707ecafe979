package serverlimit

import (
	"cmp"
	"time"
)

// A window follows a budget of which it is known only that something comes back at the reset.
type window struct {
	least     float64 // the least that was reported to remain in this window
	remaining float64 // least, minus the requests that it cannot have counted
	leastSeq  uint64  // when least was last reported
	since     float64 // the least that was reported after that

	// Resets are rounded and responses are late, so the window's end is known only to lie between
	// resetMin and ends. Under a sliding window each response has an end of its own, up to latest.
	resetMin, ends, latest time.Time
	date                   time.Time // the reset as the server wrote it, if that was not a delay
	opened                 time.Time // when the window before had surely ended

	// Something is sure to be back at ends only if, since the response that gave that time, we
	// have used no more than it said remained.
	promised, unspent float64

	usageLog usageLog
	longest  time.Duration // the longest reset so far
	shared   time.Time     // until when others are taken to use the budget too, so that the usageLog does not tell what is left
	firstSeq uint64

	// A sliding counter's reset is up to two windows away, so waiting for it would waste half
	// of the limit. Such a server always has room once our usage, spread evenly at its rate, is paid off.
	perUnit   time.Duration // 0 unless a reset has been longer than the window that the server states
	paidOffAt time.Time
}

// update returns what the request was charged, or 0 if that did not show.
func (w *window) update(b *budget, o *observation) (charged float64) {
	amount := b.amount(load{1, o.cost})
	if o.refused {
		amount = 0
	}
	w.record(b, o, amount)

	// A request that was sent after the last response came was surely counted after it.
	inOrder := o.sentSeq > b.updatedSeq
	switch order := w.compare(o); {
	case w.ends.IsZero() || order > 0 || !o.sent.Before(w.ends) || order < 0 && inOrder:
		w.open(o, o.remaining)
	case order < 0:
	case o.remaining > w.least && o.sentSeq > w.leastSeq && !o.sent.Before(w.resetMin) && o.reset.date.IsZero():
		// The window may have ended by now, and that more remains shows that it has.
		w.open(o, min(o.remaining, w.since))
	case o.sent.Before(w.opened) && o.resetMin.Before(w.opened) && o.reset.date.IsZero(): // it may be of either window
		w.remaining, w.since = max(w.remaining-amount, 0), min(w.since, o.remaining)
	default:
		if inOrder {
			charged = w.remaining - o.remaining
		}
		w.merge(o, amount, inOrder)
	}
	return charged
}

func (w *window) open(o *observation, remaining float64) {
	w.opened = earlier(w.ends, o.sent)
	w.least, w.leastSeq, w.since = remaining, o.seq, maxNumber
	w.remaining, w.promised, w.unspent = remaining, remaining, remaining
	w.resetMin, w.ends, w.latest, w.date = o.resetMin, o.resetMax, o.resetMax, o.reset.date
}

// record keeps the usageLog, and notices when the server has counted more than is in it.
func (w *window) record(b *budget, o *observation, amount float64) {
	w.firstSeq = cmp.Or(w.firstSeq, o.seq)
	w.longest = max(w.longest, o.resetMax.Sub(o.received), o.window)
	if b.limit == unknown {
		return
	}
	w.usageLog.add(amount, o.received, w.longest)
	if o.window > 0 && b.limit > 1 {
		perUnit := seconds(spacingMargin * o.window.Seconds() / (b.limit - 1)) // 1 is left for the next request
		w.paidOffAt = later(w.paidOffAt, o.sent).Add(seconds(amount * perUnit.Seconds()))
		if w.longest > o.window && o.resetMin.Sub(o.received) > o.window {
			w.perUnit = perUnit
		}
	}
	if o.remaining < b.limit-w.usageLog.outstanding(o.sent)-b.amount(o.inFlight) {
		w.shared = later(w.shared, o.received.Add(2*w.longest))
	}
	if o.refused && o.sentSeq > w.firstSeq { // what was known did not prevent it
		w.shared = later(w.shared, o.received.Add(min(w.longest, maxDelay/100)*100))
	}
}

// compare says whether o is of an earlier window, of this one, or of a later one.
func (w *window) compare(o *observation) int {
	switch {
	case !w.date.IsZero() && !o.reset.date.IsZero() && o.reset.precision == time.Second:
		return o.reset.date.Compare(w.date)
	case o.resetMin.After(w.ends):
		return 1
	case o.resetMax.Before(w.resetMin):
		return -1
	}
	return 0
}

// merge records another response of the same window, which never raises what remains.
func (w *window) merge(o *observation, amount float64, inOrder bool) {
	if inOrder && o.remaining > w.least { // the same number again is a request that was free, as GitHub's 304s are
		w.remaining = max(w.remaining-amount, 0)
	}
	if !inOrder && o.remaining < w.least { // requests that may have come after least may have come after this one too
		w.remaining = max(o.remaining-(w.least-w.remaining), 0)
	}
	w.since = min(w.since, o.remaining)
	if o.remaining <= w.least {
		w.least, w.leastSeq, w.since = o.remaining, o.seq, maxNumber
	}
	w.remaining = min(w.remaining, o.remaining)
	w.resetMin, w.latest = later(w.resetMin, o.resetMin), later(w.latest, o.resetMax)
	w.unspent -= amount
	switch {
	case o.resetMax.Before(w.ends):
		w.ends, w.promised, w.unspent = o.resetMax, o.remaining, w.remaining
	case o.remaining > w.promised && !inOrder: // it was counted first
		w.ends, w.promised, w.unspent = o.resetMax, o.remaining, w.unspent+o.remaining-w.promised
	case w.unspent < 0:
		w.ends, w.promised, w.unspent = w.latest, w.remaining, w.remaining
	}
}

func (w *window) chargeUnreported(amount float64, now time.Time) {
	w.remaining = max(w.remaining-amount, 0)
	w.usageLog.add(amount, now, w.longest)
	w.paidOffAt = later(w.paidOffAt, now).Add(seconds(amount * w.perUnit.Seconds()))
}

func (w *window) readyAt(need, pending, limit float64, lastSent time.Time) time.Time {
	if need+pending <= w.remaining {
		return time.Time{}
	}
	at := probeAt(w.ends, pending, lastSent)
	if back, ok := w.usageLog.downTo(limit - need - pending); ok {
		at = earlier(at, later(back, w.shared))
	}
	if w.perUnit > 0 {
		paced := w.paidOffAt.Add(seconds((need - 1 + pending) * w.perUnit.Seconds()))
		at = earlier(at, later(paced, w.shared))
	}
	return at
}
