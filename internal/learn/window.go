package learn

import (
	"cmp"
	"time"
)

// A window follows a budget of which it is known only that something comes back at the reset.
type window struct {
	least     float64 // that was said to remain in this window
	remaining float64 // that, less the requests which it cannot have counted
	leastAs   uint64  // when least was last heard
	since     float64 // the least that was heard after that

	// Resets are rounded and responses are late, so the window's end is known only to lie between
	// early and ends. Under a sliding window each response has an end of its own, up to latest.
	early, ends, latest time.Time
	date                time.Time // the reset as the server wrote it, if that was not a delay
	opened              time.Time // when the window before had surely ended

	// Something is sure to be back at ends only if, since the response that gave that time, we
	// have used no more than it said remained.
	promised, unspent float64

	ledger  ledger
	longest time.Duration // of the resets
	shared  time.Time     // until when others are taken to use the budget too, so that the ledger does not tell what is left
	firstAs uint64

	// A sliding counter's reset is up to two windows away, so waiting for it would waste half
	// of the limit. Such a server always has room once our usage, spread evenly at its rate, is paid off.
	perUnit   time.Duration // 0 unless a reset has been longer than the window that the server states
	paidOffAt time.Time
}

// hear returns what the request was charged, or 0 if that did not show.
func (w *window) hear(b *budget, a *answer) (charged float64) {
	amount := b.amount(load{1, a.cost})
	if a.refused {
		amount = 0
	}
	w.record(b, a, amount)

	// A request that was sent after the last answer came was surely counted after it.
	inOrder := a.sentAs > b.heardAs
	switch order := w.compare(a); {
	case w.ends.IsZero() || order > 0 || !a.sent.Before(w.ends) || order < 0 && inOrder:
		w.open(a, a.remaining)
	case order < 0:
	case a.remaining > w.least && a.sentAs > w.leastAs && !a.sent.Before(w.early) && a.reset.date.IsZero():
		// The window may have ended by now, and that more remains shows that it has.
		w.open(a, min(a.remaining, w.since))
	case a.sent.Before(w.opened) && a.early.Before(w.opened) && a.reset.date.IsZero(): // it may be of either window
		w.remaining, w.since = max(w.remaining-amount, 0), min(w.since, a.remaining)
	default:
		if inOrder {
			charged = w.remaining - a.remaining
		}
		w.merge(a, amount, inOrder)
	}
	return charged
}

func (w *window) open(a *answer, remaining float64) {
	w.opened = earlier(w.ends, a.sent)
	w.least, w.leastAs, w.since = remaining, a.seq, largestNumber
	w.remaining, w.promised, w.unspent = remaining, remaining, remaining
	w.early, w.ends, w.latest, w.date = a.early, a.late, a.late, a.reset.date
}

// record keeps the ledger, and notices when the server has counted more than is in it.
func (w *window) record(b *budget, a *answer, amount float64) {
	w.firstAs = cmp.Or(w.firstAs, a.seq)
	w.longest = max(w.longest, a.late.Sub(a.received), a.window)
	if b.limit == unknown {
		return
	}
	w.ledger.add(amount, a.received, w.longest)
	if a.window > 0 && b.limit > 1 {
		perUnit := seconds(spacingMargin * a.window.Seconds() / (b.limit - 1)) // 1 is left for the next request
		w.paidOffAt = later(w.paidOffAt, a.sent).Add(seconds(amount * perUnit.Seconds()))
		if a.early.Sub(a.received) > a.window {
			w.perUnit = perUnit
		}
	}
	if a.remaining < b.limit-w.ledger.outstanding(a.sent)-b.amount(a.inFlight) {
		w.shared = later(w.shared, a.received.Add(2*w.longest))
	}
	if a.refused && a.sentAs > w.firstAs { // what was known did not prevent it
		w.shared = later(w.shared, a.received.Add(min(w.longest, longestDelay/100)*100))
	}
}

// compare says whether a is of an earlier window, of this one, or of a later one.
func (w *window) compare(a *answer) int {
	switch {
	case !w.date.IsZero() && !a.reset.date.IsZero() && a.reset.grain == time.Second:
		return a.reset.date.Compare(w.date)
	case a.early.After(w.ends):
		return 1
	case a.late.Before(w.early):
		return -1
	}
	return 0
}

// merge takes in another answer of the same window, which never raises what remains.
func (w *window) merge(a *answer, amount float64, inOrder bool) {
	if inOrder && a.remaining > w.least { // the same number again is a request that was free, as GitHub's 304s are
		w.remaining = max(w.remaining-amount, 0)
	}
	if w.since = min(w.since, a.remaining); a.remaining <= w.least {
		w.least, w.leastAs, w.since = a.remaining, a.seq, largestNumber
	}
	w.remaining = min(w.remaining, a.remaining)
	w.early, w.latest = later(w.early, a.early), later(w.latest, a.late)
	w.unspent -= amount
	switch {
	case a.late.Before(w.ends):
		w.ends, w.promised, w.unspent = a.late, a.remaining, w.remaining
	case a.remaining > w.promised && !inOrder: // it was counted first
		w.ends, w.promised, w.unspent = a.late, a.remaining, w.unspent+a.remaining-w.promised
	case w.unspent < 0:
		w.ends, w.promised, w.unspent = w.latest, w.remaining, w.remaining
	}
}

func (w *window) miss(amount float64, now time.Time) {
	w.remaining = max(w.remaining-amount, 0)
	w.ledger.add(amount, now, w.longest)
	w.paidOffAt = later(w.paidOffAt, now).Add(seconds(amount * w.perUnit.Seconds()))
}

func (w *window) readyAt(need, pending, limit float64, lastSent time.Time) time.Time {
	if need+pending <= w.remaining {
		return time.Time{}
	}
	at := probeAt(w.ends, pending, lastSent)
	if back, ok := w.ledger.downTo(limit - need - pending); ok {
		at = earlier(at, later(back, w.shared))
	}
	if w.perUnit > 0 {
		paced := w.paidOffAt.Add(seconds((need - 1 + pending) * w.perUnit.Seconds()))
		at = earlier(at, later(paced, w.shared))
	}
	return at
}
