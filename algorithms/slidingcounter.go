package algorithms

import (
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// SlidingWindowCounter counts use in windows aligned to Unix time, and allows
// Limit over the current window plus the part of the previous one that is
// still within Per, as if its use had been even. The estimate is not rounded
// down. Debt fades with its window.
type SlidingWindowCounter struct{}

// Name implements [Algorithm].
func (SlidingWindowCounter) Name() string { return "sliding-counter" }

// Decide implements [Algorithm].
func (SlidingWindowCounter) Decide(s State, q Quota, r Request) (State, Verdict) {
	// Used counts the window that holds At, and Aux the one before.
	limit, per := int64(q.Limit), int64(q.Per)
	elapsed := r.Now % per
	start, left := r.Now-elapsed, per-elapsed
	if s.At < start-per {
		s.Used, s.Aux = 0, 0
	} else if s.At < start {
		s.Used, s.Aux = 0, s.Used
	}
	if r.Cost < 0 && r.Settles < start {
		if r.Settles >= start-per {
			s.Aux = add(s.Aux, r.Cost)
		}
		r.Cost = 0
	}
	carried := arithmetic.Mul(s.Aux, left).DivUp(per)

	var v Verdict
	switch room := limit - r.Cost; {
	case r.Settles != 0 || s.Used <= room && carried <= room-s.Used:
		s.Used = add(s.Used, r.Cost)
	case s.Used <= room: // fits once enough of the previous window has slid out
		v.RetryAfter = time.Duration(left - arithmetic.Mul(room-s.Used, per).Div(s.Aux))
	default: // fits once enough of this one has
		v.RetryAfter = time.Duration(add(left, per-arithmetic.Mul(room, per).Div(s.Used)))
	}
	v.Used = add(s.Used, carried)
	v.Remaining = max(limit-v.Used, 0)
	if s.Used > 0 {
		v.ResetAfter = time.Duration(add(left, per))
	} else if s.Aux > 0 {
		v.ResetAfter = time.Duration(left)
	}
	return s, v
}
