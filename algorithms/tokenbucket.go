package algorithms

import (
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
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
	limit, per, burst := int64(q.Limit), int64(q.Per), int64(q.Burst)
	if burst == 0 {
		burst = limit
	}
	b, missing, over := arithmetic.Tokens{Used: s.Used, Full: s.Aux}.Spend(limit, per, burst, r.Now, max(r.Cost, 0), r.Settles != 0)

	if r.Cost < 0 && r.Settles >= b.Full {
		if earned := arithmetic.Mul(max(r.Now-r.Settles, 0), limit); !arithmetic.Mul(burst, per).Minus(earned).IsZero() {
			b.Used = add(b.Used, r.Cost)
			missing = missing.Minus(arithmetic.Mul(-r.Cost, per))
		}
	}
	s.Used, s.Aux = b.Used, b.Full
	used := missing.DivUp(per)
	v := Verdict{Used: used, Remaining: max(burst-used, 0), ResetAfter: time.Duration(missing.DivUp(limit))}
	if !over.IsZero() {
		v.RetryAfter = time.Duration(over.DivUp(limit))
	}
	return s, v
}

// Convert restates s, last charged under one quota, for another: the same
// tokens are missing at s.At, to within a nanosecond's refill.
func (TokenBucket) Convert(s State, from, to Quota) State {
	limit, per := int64(to.Limit), int64(to.Per)
	missing := arithmetic.Mul(s.Used, int64(from.Per)).Minus(arithmetic.Mul(s.At-s.Aux, int64(from.Limit)))
	tokens := missing.DivUp(int64(from.Per))
	regained := arithmetic.Mul(tokens, int64(from.Per)).Minus(missing).Div(1)
	missing = arithmetic.Mul(tokens, per).Minus(arithmetic.Mul(arithmetic.Mul(regained, per).Div(int64(from.Per)), 1))

	// Keeping the time when the bucket was last full keeps refunds valid. It is
	// given up only where the numbers would not fit.
	for _, since := range [...]int64{s.Aux, s.At} {
		taken := missing.Plus(arithmetic.Mul(s.At-since, limit))
		s.Used, s.Aux = taken.DivUp(per), since
		if limit > 0 {
			s.Aux -= arithmetic.Mul(s.Used, per).Minus(taken).Div(limit)
		}
		if s.Used < math.MaxInt64 && s.Aux > 0 {
			break
		}
	}
	return s
}
