package entry

import (
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// Forced returns the op that a storage must get later, if a process has carried out op by
// itself: one that is never refused for lack of room. ok is false if there is none.
func (op *Op) Forced(a algorithms.Algorithm) (forced Op, ok bool) {
	forced = *op
	forced.Reserved = 0
	switch {
	case op.Verb == Release:
	case op.Verb == Peek || op.Verb == Renew || op.Cost == 0:
		return forced, false
	case op.Verb == Block || op.Cost < 0:
	case IsInFlight(a):
		if op.Verb == Take {
			forced.Verb = Restore
		}
	default:
		forced.Verb, forced.Receipt = Settle, NoTake
	}
	return forced, true
}

// HasWindows reports whether all of a key's usage ends at one time, after which none of it is owed.
func HasWindows(a algorithms.Algorithm) bool {
	_, isFixed := a.(algorithms.FixedWindow)
	return isFixed || IsCalendar(a)
}

// Used is how much counts against the key under q's period, even beyond the limit.
func (e *Entry) Used(a algorithms.Algorithm, q Quota, anchor time.Time, now int64) int64 {
	u := e.Find(q)
	if u == nil {
		return 0
	}
	own := u.Quota.Plain()
	own.Anchor = anchor
	used, capacity := u.usedUnder(a, own, now)
	if used != capacity {
		return used
	}
	// An algorithm reports no debt, so ask under more room. A larger burst leaves the rate as it is.
	const plenty = math.MaxInt >> 1
	roomy := own
	roomy.Burst = plenty
	if Capacity(a, roomy) != plenty {
		roomy.Limit, roomy.Burst = plenty, 0
	}
	used, _ = u.usedUnder(a, roomy, now)
	return max(used, capacity)
}

// UsedShare is the largest part of a limit that the key has used, from 0 to 1.
func (e *Entry) UsedShare(a algorithms.Algorithm, now int64) (share float64) {
	for u := range e.Usages {
		if used, capacity := u.usedUnder(a, u.Quota.Plain(), now); used > 0 {
			share = max(share, min(float64(used)/float64(capacity), 1))
		}
	}
	return share
}

func (u *Usage) usedUnder(a algorithms.Algorithm, q algorithms.Quota, now int64) (used, capacity int64) {
	capacity = int64(Capacity(a, q))
	_, v := a.Decide(u.State, q, algorithms.Request{Now: max(now, u.State.At)})
	return capacity - v.Remaining, capacity
}
