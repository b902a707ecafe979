package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// Block has the key refused for d, under every quota. It never shortens an earlier block.
// The key's allowance keeps recovering while it is blocked.
func (b Bucket) Block(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return b.check(ctx)
	}
	return b.checkAndChange(b.begin(ctx, VerbBlock), entry.Op{Verb: entry.Block, Cost: int64(d)})
}

// BlockDoubling is [Bucket.Block] for a key that may offend again. The block lasts for d, unless it starts
// within longest of the end of the last one. Then it lasts twice as long as that did, up to longest.
// A key that is blocked already is left alone. It returns how long the key is blocked for.
//
// The last block is remembered in the storage, as one of the key's periods, until a [Bucket.Reset].
// A full storage in this process may evict it, once the block has ended.
// An in-flight limit has no periods, and returns [errors.ErrUnsupported].
func (b Bucket) BlockDoubling(ctx context.Context, d, longest time.Duration) (time.Duration, error) {
	if err := b.check(ctx); err != nil || d <= 0 {
		return 0, err
	}
	if b.l.inFlight {
		return 0, errCannotDouble
	}
	key := b.look(ctx) // after an error it knows of no block, and Block says what is wrong
	if key.BlockedFor > 0 {
		return key.BlockedFor, nil
	}
	longest = max(longest, d)
	record := entry.BlockRecord{Level: 1, At: key.At}
	for ; record.Level <= key.LastBlock.Level && d < longest; record.Level++ {
		d = min(arithmetic.SaturatingAdd(d, d), longest)
	}
	record.Life = arithmetic.SaturatingAdd(d, longest)

	// The block comes first, so that whoever else is about to start one finds it.
	err := b.Block(ctx, d)
	if key.Err == nil {
		b.remember(ctx, record)
	}
	return d, err
}

var errCannotDouble = fmt.Errorf("ratelimiter: %w: an in-flight limit cannot remember its blocks, so they cannot double; use Block", errors.ErrUnsupported)

// remember leaves any error to OnError. It only makes the next block shorter.
func (b Bucket) remember(ctx context.Context, record entry.BlockRecord) {
	op := record.Spend()
	q := op.Quota.Plain()
	q.Anchor = op.Anchor
	b.setQuota(q)
	b.change(ctx, &op, new(entry.Outcome))
}

// Reset clears the key's usage under every quota, any block, and any corrupt state.
// If it returns [ErrStorage], call it again later: a reset is not written back after
// an outage, since it would also erase what other processes charged meanwhile.
func (b Bucket) Reset(ctx context.Context) error {
	return b.checkAndChange(b.begin(ctx, VerbReset), entry.Op{Verb: entry.Reset})
}

func (b *Bucket) checkAndChange(c call, op entry.Op) error {
	if err := b.check(c.ctx); err != nil {
		return b.fail(c, err)
	}
	var out entry.Outcome
	b.change(c.ctx, &op, &out)
	b.notifyOfChange(c, 0, &out, nil)
	return out.Err
}

// change is the path of the verbs that decide nothing, after which the key's waiters must look again.
func (b *Bucket) change(ctx context.Context, op *entry.Op, out *entry.Outcome) {
	batch, ns := batches.Get().(*batch), b.l.ns
	batch.resize(1)
	batch.ops[0].Op = *op
	b.address(&batch.ops[0])
	ns.Backend.Apply(ctx, ns.Clock.Now(), batch.ops, batch.out)
	*out = batch.out[0]
	batch.release()
	if !b.l.waiters.Empty() {
		b.l.waiters.Wake(b.key, ns.Clock.Now())
	}
}

// notifyOfChange tells OnEvent of a change to the key, or to one of its takes unless that is nil.
func (b *Bucket) notifyOfChange(c call, charged int, out *entry.Outcome, taken *Result) {
	if b.l.onEvent == nil {
		return
	}
	var r Result
	size := b.size()
	asCharged(out, size)
	r.describe(size, out)
	if taken != nil {
		b.setReceipt(&r, taken.Cost, taken.receipt())
	}
	b.notify(c, charged, &r, out.Err)
}

// asCharged restates the outcome of an op that is never denied. A settlement is
// judged under the key's latest quota, so only its Used holds for the caller's.
func asCharged(out *entry.Outcome, s size) {
	out.Allowed, out.RetryAfter, out.Remaining = out.Err == nil, 0, 0
	if out.BlockedFor == 0 && (out.Err == nil || out.Degraded) {
		out.Remaining = max(int64(s.capacity)-out.Used, 0)
	}
}
