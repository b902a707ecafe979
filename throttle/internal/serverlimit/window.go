package serverlimit

import (
	"cmp"
	"time"
)

// A window counts a budget that comes back at its reset. Our own count stands for as long
// as the reports allow it: no more than the least that was reported, and no less than
// that minus the requests that are still unanswered.
type window struct {
	level      float64
	unanswered load // of those sent in this window

	reported   bool    // in this window
	least      float64 // if reported
	leastAfter float64 // a request with a higher serial number was sent after least was reported

	reset       instant
	latestReset instant // it has surely come by then
	roseAt      float64 // the serial number of the last request that found more than least

	// If the reset moves on as more is used, the window slides, and room comes back before the reset.
	// There is some once all that was sent would have gone at the limit's even pace.
	slides  bool
	length  time.Duration
	pacedTo instant

	// The first request after a reset is a probe. What the reset should have brought is
	// withheld until that is answered, or until a refusal would have come.
	withheld      float64
	withheldUntil instant

	opened, previous instant       // when this window's first request was sent, and the last one's
	first            float64       // that request's serial number; 0 in the window that we came upon
	period           time.Duration // stands in for a reset while answers are slow; 0 if not known
	early            bool          // this window was opened before latestReset
	cautious         bool          // that has been refused, so only latestReset is trusted
}

func (w *window) roomAt(need, promised float64) instant {
	switch {
	case need+promised <= w.level-w.withheld:
		return 0
	case need+promised <= w.level:
		return w.withheldUntil
	case promised > 0:
		return never
	case w.reset == never && w.unanswered.count == 0: // the probe had no response
		return w.withheldUntil
	case w.slides:
		return min(w.reset, w.pacedTo)
	}
	return w.reset
}

// send reports whether the request opens a new window.
func (w *window) send(b *budget, own load, serial float64, now instant) (opens bool) {
	if opens = now >= w.reset; opens {
		w.open(b, serial, now)
	} else if now >= w.withheldUntil {
		w.withheld = 0
	}
	w.level -= b.amount(own)
	w.pace(b.amount(own), b.size, now)
	w.unanswered = w.unanswered.plus(own)
	return opens
}

func (w *window) pace(amount, size float64, now instant) {
	const margin = 1.02
	w.pacedTo = max(w.pacedTo, now) + seconds(margin*w.length.Seconds()*amount/max(size-1, 1)) // 1 is left for the next
}

func (w *window) open(b *budget, serial float64, now instant) {
	left := max(w.level-w.withheld, 0)
	w.level = b.size
	if w.slides { // the reset did not allow for these
		w.level -= b.amount(w.unanswered)
	}
	w.withheld, w.withheldUntil = max(w.level-left, 0), now+refusalTime
	w.unanswered, w.reported, w.early = load{}, false, now < w.latestReset
	w.opened, w.previous, w.first = now, w.opened, serial
	w.reset, w.latestReset = never, 0
	if w.period > 0 {
		w.reset = now + w.period
	}
}

// end records that a request is no longer unanswered.
func (w *window) end(a *answer) {
	if a.upTo.count >= w.first {
		w.unanswered = w.unanswered.minus(a.own)
	}
}

func (w *window) observe(b *budget, o *observation) {
	if o.upTo.count < w.first && !o.refused {
		return // it may be of the last window
	}
	if o.refused && !w.reported { // so that window had not ended
		w.cautious, w.opened = w.cautious || w.early, w.previous
	}
	reset, rounding := o.likely, o.reset.precision+travelTime
	if w.cautious {
		reset = o.latest
	}
	w.length = cmp.Or(o.window, max(w.length, o.longestDelay))
	w.slides = w.slides || o.window > 0 && o.shortestDelay > o.window && b.limit != unknown // a sliding counter
	if o.refused {
		w.pacedTo = max(w.pacedTo, o.sent+w.length)
	} else if w.pacedTo == 0 { // what was used before the first report
		w.pace(min(b.size-o.remaining+b.amount(w.unanswered), b.size), b.size, o.received)
	}
	switch inOrder := o.upTo.count > w.leastAfter; {
	case !w.reported || inOrder && (o.remaining > w.least || reset < w.reset-rounding):
		w.reset, w.latestReset, w.roseAt = reset, o.latest, o.upTo.count
	case o.remaining > w.least || o.upTo.count < w.roseAt && reset < w.reset-rounding:
		w.raise(b)
		return // a later report has overtaken it
	case reset > w.reset+rounding:
		w.slides = w.slides || o.remaining < w.least && b.limit != unknown
		w.reset, w.latestReset = reset, o.latest
	}
	w.learnPeriod(b, o)
	w.reported, w.least, w.leastAfter, w.withheld = true, o.remaining, o.total.count, 0
	if w.level > w.least {
		w.level = 0
	}
	w.raise(b)
}

func (w *window) learnPeriod(b *budget, o *observation) {
	switch {
	case o.remaining >= b.size: // nothing is used, so a whole window lies ahead
		w.period = o.longestDelay + travelTime
	case w.opened == 0: // we may have come upon the first window near its end
	case o.refused && o.upTo.count == w.first:
		w.period = max(w.period, w.reset-w.opened)
	default:
		w.period = max(w.period, o.longestDelay+travelTime, o.window)
	}
}

// raise gives back what the reports show that the server did not charge.
func (w *window) raise(b *budget) {
	if w.reported {
		w.level = max(w.level, w.least-b.amount(w.unanswered))
	}
}
