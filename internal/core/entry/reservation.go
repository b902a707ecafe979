package entry

import (
	"cmp"
	"math"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A reservation is a take from a token bucket with the same rate and a far larger burst.
// Quotas of one period share their use, so under the real burst that leaves a debt. And as
// it is a take, a block refuses it in the same step, and a journal holds it as one.

// IsTokenBucket reports whether a, which may be nil, is the built-in token bucket.
func IsTokenBucket(a algorithms.Algorithm) bool {
	return a != nil && a.Name() == algorithms.TokenBucket{}.Name()
}

// Tokens is the size of a token bucket under q.
func (q Quota) Tokens() int { return cmp.Or(q.Burst, q.Limit) }

// WithRoomForDebt returns the quota under which a reservation is taken.
func (q Quota) WithRoomForDebt() Quota {
	const (
		bursts = 1 << 16
		least  = math.MaxInt32>>1 - 1 // a process with 32 bits can still read this
		most   = math.MaxInt>>1 - 1   // see appendQuota
	)
	q.Burst = max(q.Tokens(), min(q.Tokens(), most/bursts)*bursts, least)
	return q
}

// refundReservation refunds a reservation. Later ones keep their times, so while the bucket is in debt
// the refund leaves out what they cost. Or the next reservation would get a turn that is taken.
func (e *Entry) refundReservation(a algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	q, usage := op.Quota, e.Find(op.Quota)
	refund := Op{Verb: Settle, Quota: q, Receipt: op.Receipt}
	if usage == nil || op.Receipt.At < usage.State.Aux { // it has been full, or reset, since
		return e.Apply(a, &refund, now, out)
	}
	life, refill := usage.Life(a, now), Refill(a, q.Plain(), q.Tokens())
	switch {
	case life <= refill:
		refund.Cost = op.Cost
	case usage.Quota.Limit == q.Limit && usage.Quota.Per == q.Per: // at another rate there is no telling what came later
		behind := max(arithmetic.SaturatingAdd(now, life)-op.FullAt, 0)
		refund.Cost = min(op.Cost+arithmetic.Mul(behind, int64(q.Limit)).DivUp(int64(q.Per)), 0)
	}
	// The refund's age counts from the turn, not from when that was reserved.
	refund.Receipt.At = max(op.Receipt.At, min(op.FullAt-int64(refill), now))
	return e.Apply(a, &refund, now, out)
}
