package learn

import "time"

// A refill follows a budget that comes back evenly, and whose reset is when it is full.
type refill struct {
	level level // the estimate

	// Responses that were in flight together may have been counted in any order, so the lowest
	// counts. Only a request that was sent after all of them can start a new round, and raise it.
	began   level // the estimate at the start of this round
	lowest  level // of the answers in this round
	answers float64
	round   uint64

	slowest float64 // the most seconds that one unit has surely needed to come back
}

// A level is an amount that grows from a time on. The zero level is none.
type level struct {
	amount, perSecond float64
	since             time.Time
}

func (l level) at(t time.Time, limit float64) float64 {
	return min(l.amount+l.perSecond*t.Sub(l.since).Seconds(), limit)
}

func lower(a, b level, t time.Time, limit float64) level {
	if !a.since.IsZero() && a.at(t, limit) < b.at(t, limit) {
		return a
	}
	return b
}

// plausible reports whether the reset still grows with what is used. Some servers have the
// headers of a steady refill and a fixed window behind them.
func (r *refill) plausible(a *answer) bool {
	used := a.limit - a.remaining
	if !a.steady || used < 1 {
		return a.steady
	}
	r.slowest = max(r.slowest, a.early.Sub(a.received).Seconds()/used)
	return used <= a.roundedTo || 2*a.late.Sub(a.sent).Seconds()/(used-a.roundedTo) >= r.slowest
}

// hear returns what a request has lately been charged on average, or 0 if that did not show.
func (r *refill) hear(a *answer) (charged float64) {
	now := a.received
	// A line from what remains to the limit is never above the truth, however both were rounded.
	told := level{a.remaining, (a.limit - a.remaining) / max(a.late.Sub(now), time.Millisecond).Seconds(), now}
	if told.perSecond == 0 {
		told.perSecond = max(r.level.perSecond, a.limit/time.Minute.Seconds())
	}
	r.lowest = lower(r.lowest, told, now, a.limit)
	if !a.refused {
		r.answers++
	}
	if a.sentAs < r.round {
		r.level = lower(r.level, told, now, a.limit)
		return 0
	}
	if !r.began.since.IsZero() && r.answers > 0 {
		charged = (r.began.at(now, a.limit) - r.lowest.at(now, a.limit)) / r.answers
	}
	r.level, r.began = r.lowest, r.lowest
	r.lowest, r.answers, r.round = level{}, 0, a.seq
	return charged
}

func (r *refill) miss(amount, limit float64, now time.Time) {
	if !r.level.since.IsZero() {
		r.level.amount, r.level.since = max(r.level.at(now, limit)-amount, 0), now
	}
}

func (r *refill) readyAt(need, pending, limit float64, lastSent time.Time) time.Time {
	l := r.level
	if need+pending <= l.amount {
		return time.Time{}
	}
	at := l.since.Add(seconds((need + pending - l.amount) / l.perSecond))
	if need+pending > limit { // more than a full budget is unanswered, so only the rate is safe
		return later(at, lastSent.Add(seconds(need/l.perSecond)))
	}
	return at
}
