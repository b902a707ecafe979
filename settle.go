package ratelimiter

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// sign gives the result of a take its receipt.
func (b *Bucket) sign(r *Result, cost int, at int64) {
	r.Cost, r.At, r.ID = cost, at, rand.Uint32()
	r.Owner, r.Quota = b.l.ns.Owner(b.key), b.quota().Quota
}

// Settle corrects a take to its actual cost: 0 refunds it, and more than was
// taken is charged now, even into debt. It uses the take's own quota, whatever
// b's is, and refuses a take of another key or limiter with [ErrWrongReceipt].
// A result that was not charged settles nothing, and a refund for use that no
// longer counts changes nothing.
//
// One limiter settles a take at most once, so after an error it is safe to call
// again. The retry is ignored if the storage may have got the first try. A limiter
// cannot know of another process's settlements.
func (b Bucket) Settle(ctx context.Context, taken Result, actual int) error {
	// A receipt from an older release has neither quota nor owner.
	if taken.Quota.Per != 0 {
		b = b.WithQuota(taken.Quota)
	}
	switch err := b.check(ctx); {
	case err != nil:
		return err
	case actual < 0 || taken.Cost < 0:
		return fmt.Errorf("%w, got %d", ErrInvalidCost, min(actual, taken.Cost))
	case !taken.Allowed || taken.At <= 0:
		return nil
	case taken.Owner != 0 && taken.Owner != b.l.ns.Owner(b.key):
		return ErrWrongReceipt
	}

	receipt := backend.Receipt{At: taken.At, ID: taken.ID}
	if first, err := b.l.settled.add(receipt); !first || actual == taken.Cost || b.quota().Quota == unlimited {
		return err
	}
	// The storage never saw a degraded take, so it must not hear of the settlement.
	out := b.change(ctx, &backend.Op{Verb: backend.Settle, Cost: int64(actual - taken.Cost), Receipt: receipt, Degraded: taken.Degraded})
	if out.Err != nil && !out.Uncertain {
		b.l.settled.remove(receipt)
	}
	return out.Err
}
