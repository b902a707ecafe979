package backend

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// An Entry is everything stored about a key. A new key has the zero Entry.
type Entry struct {
	State        algorithms.State
	Quota        algorithms.Quota // under which State was last charged
	BlockedUntil int64
}

// Apply carries out op, fills in out, and reports whether e changed.
// A denial never changes it.
func (e *Entry) Apply(a algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	now = max(now, e.State.At)
	request := algorithms.Request{Now: now, Cost: op.Cost}
	switch op.Verb {
	case Settle:
		request.Settles = op.At
	case Block:
		until := Later(now, time.Duration(op.Cost))
		changed = until > max(e.BlockedUntil, now)
		e.BlockedUntil = max(e.BlockedUntil, until)
		return changed
	case Reset:
		*e = Entry{}
		return true
	}

	// Use under another quota counts until that quota would have forgotten it,
	// which is when a storage may drop it.
	state, lapse := e.State, algorithms.Never
	if e.Quota != op.Quota && e.Quota.Per != 0 {
		state, lapse = e.carryOver(a, op.Quota, now)
	}
	blocked := time.Duration(max(e.BlockedUntil-now, 0))

	var v algorithms.Verdict
	if op.Verb == Look || op.Verb == Take && blocked > 0 {
		v = look(a, state, op.Quota, request)
	} else if state, v = a.Decide(state, op.Quota, request); v.RetryAfter <= 0 && op.Cost != 0 {
		state.At = now
		e.State, e.Quota = state, op.Quota
		changed, lapse = true, algorithms.Never
	}

	out.At, out.Blocked = now, blocked > 0
	out.Remaining = max(v.Remaining, 0)
	out.RetryAfter = max(min(v.RetryAfter, lapse), blocked)
	out.ResetAfter = max(min(v.ResetAfter, lapse), blocked)
	if out.Blocked {
		out.Remaining = 0
	}
	return changed
}

// look judges a cost without ever charging it, which for a log would be for good.
func look(a algorithms.Algorithm, s algorithms.State, q algorithms.Quota, r algorithms.Request) algorithms.Verdict {
	_, v := a.Decide(s, q, algorithms.Request{Now: r.Now})
	if r.Cost > max(v.Remaining, 0) {
		_, v = a.Decide(s, q, r)
	}
	return v
}

type converter interface {
	Convert(s algorithms.State, from, to algorithms.Quota) algorithms.State
}

// carryOver returns the state as it stands for another quota, and how long it will.
func (e *Entry) carryOver(a algorithms.Algorithm, to algorithms.Quota, now int64) (algorithms.State, time.Duration) {
	_, v := a.Decide(e.State, e.Quota, algorithms.Request{Now: now})
	if v.ResetAfter <= 0 {
		return algorithms.State{}, algorithms.Never
	}
	if c, ok := a.(converter); ok {
		return c.Convert(e.State, e.Quota, to), v.ResetAfter
	}
	return e.State, v.ResetAfter
}

// Life is how long from now e differs from a new key's entry.
func (e *Entry) Life(a algorithms.Algorithm, now int64) time.Duration {
	life := time.Duration(max(e.BlockedUntil-now, 0))
	if e.Quota.Per != 0 {
		at := max(now, e.State.At)
		if _, v := a.Decide(e.State, e.Quota, algorithms.Request{Now: at}); v.ResetAfter > 0 {
			life = max(life, Later(v.ResetAfter, time.Duration(at-now)))
		}
	}
	return life
}

// TTL turns a life into what a storage is asked for: whole milliseconds, at
// least one, or 0 for ever. A century is for ever, lest anyone's sum overflow.
func TTL(life time.Duration) time.Duration {
	if life > 100*365*24*time.Hour {
		return 0
	}
	return (max(life, 1) + time.Millisecond - 1).Truncate(time.Millisecond)
}
