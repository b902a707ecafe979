package algorithms

import (
	"math"
	"time"
)

// TokenBucket starts full with Burst tokens and regains Limit of them, evenly,
// in each Per. So it admits up to Burst + Limit in its first period, and a
// Burst of 1 spaces calls evenly. Debt is paid off at the same rate. A refund
// is void once the bucket has been full since the take, or has had time to refill
// from empty: by then the tokens have been earned again.
type TokenBucket struct{}

// Name implements [Algorithm].
func (TokenBucket) Name() string { return "token-bucket" }

// Decide implements [Algorithm].
func (TokenBucket) Decide(s State, q Quota, r Request) (State, Verdict) {
	// Aux is when the bucket was last full and Used is all that was taken since,
	// so no fraction of a token is ever stored. Sums are in tokens times Per.
	limit, per := int64(q.Limit), int64(q.Per)
	burst := int64(q.Burst)
	if burst == 0 {
		burst = limit
	}
	size, missing := mul(burst, per), mul(s.Used, per).minus(mul(r.Now-s.Aux, limit))
	if missing.isZero() {
		s.Used, s.Aux = 0, r.Now
	}

	var v Verdict
	if r.Cost >= 0 {
		after := missing.plus(mul(r.Cost, per))
		switch over := after.minus(size); {
		case !over.isZero() && r.Settles == 0:
			v.RetryAfter = time.Duration(over.divUp(limit))
		case s.Used > math.MaxInt64-r.Cost:
			s.Used, s.Aux = after.divUp(per), r.Now
			missing = mul(s.Used, per)
		default:
			s.Used += r.Cost
			missing = after
		}
	} else if r.Settles >= s.Aux && !size.minus(mul(max(r.Now-r.Settles, 0), limit)).isZero() {
		s.Used = add(s.Used, r.Cost)
		missing = missing.minus(mul(-r.Cost, per))
	}
	v.Remaining = size.minus(missing).div(per)
	v.ResetAfter = time.Duration(missing.divUp(limit))
	return s, v
}

// Convert restates s, last charged under one quota, for another: the same
// tokens are missing at s.At, to within a nanosecond's refill.
func (TokenBucket) Convert(s State, from, to Quota) State {
	limit, per := int64(to.Limit), int64(to.Per)
	missing := mul(s.Used, int64(from.Per)).minus(mul(s.At-s.Aux, int64(from.Limit)))
	tokens := missing.divUp(int64(from.Per))
	regained := mul(tokens, int64(from.Per)).minus(missing).div(1)
	missing = mul(tokens, per).minus(mul(mul(regained, per).div(int64(from.Per)), 1))

	// Keeping the time when the bucket was last full keeps refunds valid. It is
	// given up only where the numbers would not fit.
	for _, since := range [...]int64{s.Aux, s.At} {
		taken := missing.plus(mul(s.At-since, limit))
		s.Used, s.Aux = taken.divUp(per), since
		if limit > 0 {
			s.Aux -= mul(s.Used, per).minus(taken).div(limit)
		}
		if s.Used < math.MaxInt64 && s.Aux > 0 {
			break
		}
	}
	return s
}
