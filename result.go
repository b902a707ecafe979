package ratelimiter

import (
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Result is the answer to a take or a peek. As long as no other call charges the key,
// a retry after RetryAfter passes, and so would Remaining more takes of 1. A duration of
// [algorithms.Never] means that waiting will not help.
type Result struct {
	Allowed  bool
	Blocked  bool // the key is under a [Bucket.Block]
	Degraded bool // decided by the failure policy, not by the storage
	Reserved bool `json:",omitzero"` // made by [Bucket.Reserve]; Settle then needs ResetAfter too

	Limit      int           // the most that can be spent at once
	Per        time.Duration // the time in which that much comes back
	Remaining  int           // never negative
	Used       int           // what counts against the key now; with a debt or after a downgrade, more than Limit
	RetryAfter time.Duration // when denied: how long until the same call would pass
	ResetAfter time.Duration // how long until the whole allowance is back

	// The rest is the receipt that [Bucket.Settle] needs. It is zero unless
	// this result is of a take that was charged.
	Cost  int
	At    int64            `json:",string"` // Unix nanoseconds, by the storage's clock
	ID    uint32           // tells apart takes of one instant
	Owner uint32           `json:",omitzero"` // a checksum of the limiter and the key
	Quota algorithms.Quota `json:",omitzero"` // under which it was charged
}

// describe fills in all but the receipt.
func (r *Result) describe(s size, out *entry.Outcome) {
	r.Allowed, r.Blocked, r.Degraded = out.Allowed, out.BlockedFor > 0, out.Degraded
	r.Limit, r.Per = s.capacity, s.refill
	r.Remaining, r.Used = int(min(out.Remaining, int64(s.capacity))), int(min(out.Used, math.MaxInt))
	r.RetryAfter, r.ResetAfter = out.RetryAfter, out.ResetAfter
}

// Results are the answers of [TakeAll] or [WaitAll], in the order of the charges.
type Results []Result

// Strictest returns the result that decides the call: the denial with the longest wait
// or, if all were allowed, the result with the least remaining. It is Degraded if any
// result is. For an empty Results it returns an allowed one.
func (rs Results) Strictest() (strictest Result) {
	if len(rs) == 0 {
		return Result{Allowed: true}
	}
	binding, degraded := &rs[0], false
	for i := range rs {
		if i > 0 && rs[i].stricterThan(binding) {
			binding = &rs[i]
		}
		degraded = degraded || rs[i].Degraded
	}
	strictest = *binding
	strictest.Degraded = degraded
	return strictest
}

func (r *Result) stricterThan(other *Result) bool {
	switch {
	case r.Allowed != other.Allowed:
		return other.Allowed
	case r.RetryAfter != other.RetryAfter:
		// A denial without a wait came with an error, and waiting will not mend it.
		return r.RetryAfter == 0 || other.RetryAfter != 0 && r.RetryAfter > other.RetryAfter
	case r.Remaining != other.Remaining:
		return r.Remaining < other.Remaining
	}
	return r.ResetAfter > other.ResetAfter
}
