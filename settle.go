package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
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
// A limiter ignores a repeat of any of its last million settlements, so after an error it is safe to
// call again. The retry is ignored if the storage may have got the first try, or if [FailLocal] has
// kept that to write it after the outage. A limiter cannot know of another process's settlements.
func (b Bucket) Settle(ctx context.Context, taken Result, actual int) error {
	c := b.begin(ctx, VerbSettle)
	// A receipt from an older release has neither quota nor owner.
	if taken.Quota.Per != 0 {
		b.useQuotaOf(&taken)
	}
	switch err := b.check(ctx); {
	case err != nil:
		return b.fail(c, err)
	case actual < 0 || taken.Cost < 0:
		return b.fail(c, fmt.Errorf("%w, got %d", ErrInvalidCost, min(actual, taken.Cost)))
	case !taken.Allowed || taken.At <= 0:
		return nil
	case taken.Owner != 0 && taken.Owner != b.l.ns.Backend.Owner(b.key):
		return b.fail(c, ErrWrongReceipt)
	case b.l.inFlight && actual == 0:
		b.release(ctx, &taken)
		return nil
	case !b.l.settled.Add(taken.receipt()):
		return nil
	}

	difference := actual - taken.Cost
	taken.Cost = actual
	op, isVoid := entry.Op{Verb: entry.Settle, Cost: int64(difference), Receipt: taken.receipt()}, false
	if difference < 0 && b.l.calendar {
		op.Receipt.At, isVoid = b.timeInWindow(&taken)
	}
	if difference == 0 || isVoid || b.isUnlimited() {
		b.notify(c, difference, &taken, nil)
		return nil
	}
	if taken.Reserved && difference < 0 && entry.IsTokenBucket(b.l.ns.Algorithm) {
		op.Verb, op.FullAt = entry.Cancel, arithmetic.SaturatingAdd(taken.At, max(taken.ResetAfter, 0))
	}
	var out entry.Outcome
	b.change(ctx, &op, &out)
	switch {
	case out.Err != nil && !out.Uncertain:
		b.l.settled.Remove(taken.receipt())
		difference = 0
	case taken.Degraded && errors.Is(out.Err, ErrStorage): // it is settled where it was taken: in this process
		out.Err = nil
	}
	if b.l.inFlight { // the take may have been released
		difference = int(out.Resized)
	}
	b.notifyOfChange(c, difference, &out, &taken)
	return out.Err
}

// timeInWindow returns a time by which the storage finds the calendar window of a take, or says that
// it has ended. The storage goes by the anchor, so after that has moved, the take's own time could mislead it.
func (b *Bucket) timeInWindow(taken *Result) (at int64, ended bool) {
	if taken.ResetAfter <= 0 || taken.Blocked { // then it does not say when its window ends
		return taken.At, false
	}
	end := time.Unix(0, arithmetic.SaturatingAdd(taken.At, taken.ResetAfter))
	if _, endByAnchor := b.quota().Window(time.Unix(0, taken.At)); end.Equal(endByAnchor) {
		return taken.At, false
	}
	return end.UnixNano() - 1, !b.l.ns.Clock.Wall().Before(end)
}

// useQuotaOf keeps b's own anchor if that is the take's. JSON keeps an anchor's offset but not its zone.
func (b *Bucket) useQuotaOf(taken *Result) {
	q := taken.Quota
	if b.l != nil && b.l.calendar && q.Anchor.Equal(b.quota().Anchor) {
		q.Anchor = b.quota().Anchor
	}
	b.setQuota(q)
}
