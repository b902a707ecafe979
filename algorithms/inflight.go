package algorithms

import "time"

// InFlight allows Limit at a time: a take holds its places until it is released. Only a
// keyed limiter can release, so it works only as the template of one.
//
// Per is the lease. On a shared storage the holder's process renews it, so work of any
// length keeps its places, and those of a process that has died come back within one lease.
//
// Nobody knows when a place will be free. So RetryAfter is a guess: a second, or a
// quarter of the lease if that is less.
type InFlight struct{}

// Name implements [Algorithm].
func (InFlight) Name() string { return "in-flight" }

// Decide implements [Algorithm]. It sees only how many places are held, and until when at
// the latest. The keyed limiter keeps each take's lease beside that.
func (InFlight) Decide(s State, q Quota, r Request) (State, Verdict) {
	// Aux is when the last lease ends.
	if r.Now >= s.Aux {
		s.Used, s.Aux = 0, r.Now
	}
	var v Verdict
	if r.Settles == 0 && r.Cost > int64(q.Limit)-s.Used {
		v.RetryAfter = max(min(q.Per/4, time.Second), 1)
	} else {
		s.Used = add(s.Used, r.Cost)
		if r.Cost > 0 {
			s.Aux = max(s.Aux, add(r.Now, int64(q.Per)))
		}
	}
	v.Used, v.Remaining, v.ResetAfter = s.Used, max(int64(q.Limit)-s.Used, 0), time.Duration(s.Aux-r.Now)
	return s, v
}
