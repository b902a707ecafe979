package serverlimit

import "time"

// A refill follows a budget that comes back evenly, and whose reset is when it is full.
type refill struct {
	level level // the estimate

	// Responses that were in flight together may have been counted in any order, so the lowest
	// counts. Only a request that was sent after all of them can start a new round, and raise it.
	began     level // the estimate at the start of this round
	lowest    level // of the responses in this round
	responses float64
	round     uint64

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
func (r *refill) plausible(o *observation) bool {
	used := o.limit - o.remaining
	if !o.steady || used < 1 {
		return o.steady
	}
	r.slowest = max(r.slowest, o.resetMin.Sub(o.received).Seconds()/used)
	return used <= o.roundedTo || 2*o.resetMax.Sub(o.sent).Seconds()/(used-o.roundedTo) >= r.slowest
}

// update returns what a request has lately been charged on average, or 0 if that did not show.
func (r *refill) update(o *observation) (charged float64) {
	now := o.received
	// A line from what remains to the limit is never above the truth, however both were rounded.
	reported := level{o.remaining, (o.limit - o.remaining) / max(o.resetMax.Sub(now), time.Millisecond).Seconds(), now}
	if reported.perSecond == 0 {
		reported.perSecond = max(r.level.perSecond, o.limit/time.Minute.Seconds())
	}
	r.lowest = lower(r.lowest, reported, now, o.limit)
	if !o.refused {
		r.responses++
	}
	if o.sentSeq < r.round {
		r.level = lower(r.level, reported, now, o.limit)
		return 0
	}
	if !r.began.since.IsZero() && r.responses > 0 {
		charged = (r.began.at(now, o.limit) - r.lowest.at(now, o.limit)) / r.responses
	}
	r.level, r.began = r.lowest, r.lowest
	r.lowest, r.responses, r.round = level{}, 0, o.seq
	return charged
}

func (r *refill) chargeUnreported(amount, limit float64, now time.Time) {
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
