package algorithms

import "time"

// FixedWindow allows Limit in a window that opens at a key's first call and
// lasts Per. Calls on both sides of a window's end can total almost twice the
// limit. A charge past the limit, from a settlement, ends with its window.
type FixedWindow struct{}

// Name implements [Algorithm].
func (FixedWindow) Name() string { return "fixed-window" }

// Decide implements [Algorithm].
func (FixedWindow) Decide(s State, q Quota, r Request) (State, Verdict) {
	// Aux is when the window opened.
	if s.Used == 0 || r.Now-s.Aux >= int64(q.Per) {
		s.Used, s.Aux = 0, r.Now
	}
	left := q.Per - time.Duration(r.Now-s.Aux)

	var v Verdict
	switch {
	case r.Settles == 0 && r.Cost > int64(q.Limit)-s.Used:
		v.RetryAfter = left
	case r.Cost > 0 || r.Settles >= s.Aux:
		s.Used = add(s.Used, r.Cost)
	}
	v.Used, v.Remaining = s.Used, max(int64(q.Limit)-s.Used, 0)
	if s.Used > 0 {
		v.ResetAfter = left
	}
	return s, v
}
