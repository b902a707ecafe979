package ratelimiter

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// setReceipt gives the result of a take its receipt.
func (b *Bucket) setReceipt(r *Result, cost int, receipt entry.Receipt) {
	r.Cost, r.At, r.ID, r.Owner = cost, receipt.At, receipt.ID, receipt.Owner
	r.Quota = *b.quota()
}

func (r *Result) receipt() entry.Receipt {
	return entry.Receipt{At: r.At, ID: r.ID, Owner: r.Owner}
}

// Settle corrects a take to its actual cost. An actual cost of 0 refunds the take. If it
// is more than was taken, the rest is charged now, even past the limit. Settle uses the quota
// of the take, not b's, and returns [ErrWrongReceipt] for a take of another key or limiter.
//
// Settling a denied result does nothing, and neither does a refund of usage that no longer
// counts. Under an in-flight limit, Settle changes how many places the take holds, and 0
// releases it. [Bucket.Reserve] says how much of a reservation is refunded.
//
// One limiter settles a take at most once, so after an error it is safe to call again.
// The retry is ignored if the storage may have got the first try, or if [FailLocal] has
// kept that to write it after the outage. A limiter cannot know of another process's settlements.
func (b Bucket) Settle(ctx context.Context, taken Result, actual int) error {
	// A receipt from an older release has neither quota nor owner.
	if taken.Quota.Per != 0 {
		b.useQuotaOf(&taken)
	}
	switch err := b.check(ctx); {
	case err != nil:
		return err
	case actual < 0 || taken.Cost < 0:
		return fmt.Errorf("%w, got %d", ErrInvalidCost, min(actual, taken.Cost))
	case !taken.Allowed || taken.At <= 0:
		return nil
	case taken.Owner != 0 && taken.Owner != b.l.ns.Backend.Owner(b.key):
		return ErrWrongReceipt
	case b.l.inFlight && actual == 0:
		b.Release(taken)
		return nil
	}

	first, err := b.l.settled.add(taken.receipt())
	switch {
	case actual == taken.Cost || *b.quota() == unlimited || actual < taken.Cost && b.l.calendar && taken.windowOfOldAnchorHasEnded(b.quota()):
		return nil
	case err != nil:
		b.l.ns.Report(err)
		return err
	case !first:
		return nil
	}
	if !taken.Reserved && b.settleDirectly(actual-taken.Cost, taken.At) {
		return nil
	}
	uncertain, err := b.change(ctx, entry.Settle, int64(actual-taken.Cost), &taken)
	if err != nil && !uncertain {
		b.l.settled.remove(taken.receipt())
	}
	if taken.Degraded && uncertain && errors.Is(err, ErrStorage) { // it is settled where it was taken: in this process
		return nil
	}
	return err
}

// windowOfOldAnchorHasEnded is for a take in a window that was opened before the key's anchor
// moved. By the new anchor the storage would count that take to the next window.
func (r *Result) windowOfOldAnchorHasEnded(q *algorithms.Quota) bool {
	end := arithmetic.SaturatingAdd(r.At, r.ResetAfter)
	return r.ResetAfter > 0 && clock.Now() >= end && end < (&calendar.Schedule{Anchor: q.Anchor, Per: q.Per}).Around(r.At).At[1]
}

// useQuotaOf keeps b's own anchor if that is the take's. JSON keeps an anchor's offset but not its zone.
func (b *Bucket) useQuotaOf(taken *Result) {
	q := taken.Quota
	if b.l != nil && b.l.calendar && q.Anchor.Equal(b.quota().Anchor) {
		q.Anchor = b.quota().Anchor
	}
	b.setQuota(q)
}
