package arithmetic

import "math"

// Tokens is the state of a token bucket. No fraction of a token is ever stored.
type Tokens struct {
	Used int64 // all that was taken since the bucket was last full
	Full int64 // when that was
}

// Spend takes cost from a bucket that holds burst and regains limit in each per,
// if it fits or may go into debt. It returns what the bucket then lacks and, if the
// cost was refused, by how much it was over. Both are in tokens times per.
func (b Tokens) Spend(limit, per, burst, now, cost int64, intoDebt bool) (_ Tokens, missing, over Wide) {
	missing = Mul(b.Used, per).Minus(Mul(now-b.Full, limit))
	if missing.IsZero() {
		b = Tokens{Full: now}
	}
	after := missing.Plus(Mul(cost, per))
	over = after.Minus(Mul(burst, per))
	if !over.IsZero() && !intoDebt {
		return b, missing, over
	}
	if b.Used > math.MaxInt64-cost {
		b = Tokens{after.DivUp(per), now}
		return b, Mul(b.Used, per), Wide{}
	}
	b.Used += cost
	return b, after, Wide{}
}
