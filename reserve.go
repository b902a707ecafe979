package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

var errCannotReserve = fmt.Errorf("ratelimiter: %w: only a token bucket can Reserve; use Take or WaitN", errors.ErrUnsupported)

// Reserve charges n now, even if that puts the key into debt, and returns how long the
// caller must wait before going ahead. It is for a job queue that must put a job back rather
// than sleep. Only a token bucket can reserve; any other template returns [errors.ErrUnsupported].
//
// Check the result's Allowed. A reservation is denied while the key is blocked, while this
// limiter's waiters need the next tokens, or if the bucket is empty and never refills.
// Nothing is then charged, and the wait says when to call Reserve again.
//
// To cancel a reservation, [Bucket.Settle] it to 0. Later reservations keep their times,
// so their cost is left out of the refund, until they are cancelled too.
func (b Bucket) Reserve(ctx context.Context, n int) (Result, time.Duration, error) {
	if b.l != nil && !entry.IsTokenBucket(b.l.ns.Algorithm) {
		return Result{}, 0, b.fail(b.begin(ctx, VerbReserve), errCannotReserve)
	}
	charges, results := []Charge{{b, n}}, make(Results, 1)
	batch := newBatch(ctx, VerbReserve, entry.Take, charges)
	defer batch.release()
	op, out := &batch.ops[0], &batch.out[0]
	quota, intoDebt := op.Quota, b.mayGoIntoDebt(ctx)
	if intoDebt {
		batch.opVerb, batch.queued = entry.Reserve, true // a waiter that comes from now on is behind it
	}
	batch.try(charges, batch.began)

	wait := out.RetryAfter
	if intoDebt {
		capacity := batch.parts[0].capacity
		out.Remaining = max(min(out.Remaining, int64(capacity)-out.Used), 0) // without the room for debt
		if out.Allowed && out.Used > int64(capacity) {
			// Rounding down here can make the turn a nanosecond late, but never early.
			refill := arithmetic.Mul(int64(capacity), int64(quota.Per)).Div(int64(quota.Limit))
			wait = max(out.ResetAfter-time.Duration(refill), 1)
		}
		results[0].Reserved = out.Allowed && out.At != 0
	}
	err := batch.finish(charges, results, nil)
	return results[0], wait, err
}

// mayGoIntoDebt is false if a debt would never be paid, or would hold up those who were waiting first.
func (b *Bucket) mayGoIntoDebt(ctx context.Context) bool {
	if b.check(ctx) != nil {
		return false
	}
	q := b.quota()
	return q.Limit > 0 && !b.isUnlimited() && b.l.waiters.Reserved(b.key, q.Per, int64(b.size().capacity), b.l.priority) == 0
}
