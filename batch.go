package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// decide is the path of every take and peek, of one charge or several.
func decide(ctx context.Context, verb entry.Verb, charges []Charge, results Results) error {
	if len(charges) == 0 {
		return nil
	}
	b := newBatch(verb, charges)
	b.try(ctx, charges, b.clock.Now())
	err := b.finish(charges, results, nil)
	b.release()
	return err
}

// change is the path of the other verbs, after which the key's waiters must look
// again. taken is the receipt of a settlement.
func (b *Bucket) change(ctx context.Context, verb entry.Verb, cost int64, taken *Result) (uncertain bool, err error) {
	batch := batches.Get().(*batch)
	batch.resize(1)
	op := &batch.ops[0]
	b.address(op)
	op.Verb, op.Cost = verb, cost
	if taken != nil {
		op.Receipt = taken.receipt()
		if taken.Reserved && cost < 0 && entry.IsTokenBucket(b.l.ns.Algorithm) {
			op.Verb, op.FullAt = entry.Cancel, arithmetic.SaturatingAdd(taken.At, max(taken.ResetAfter, 0))
		}
	}
	op.Namespace.Backend.Apply(ctx, op.Namespace.Clock.Now(), batch.ops, batch.out)
	uncertain, err = batch.out[0].Uncertain, batch.out[0].Err
	batch.release()
	b.l.waiters.Wake(b.key)
	return uncertain, err
}

// address says whose key an op is about, and under which quota.
func (b *Bucket) address(op *backend.Op) {
	op.Namespace, op.Key = b.l.ns, b.key
	op.Quota, op.Anchor = entry.QuotaOf(b.quota()), b.quota().Anchor
	op.Quota.FromRate = b.custom.Per == 0 && b.l.ns.Quota.FromRate
}

// A batch is one call's charges on their way through the backends. Its slices run
// in parallel with the charges. Batches are pooled, since whatever passes through
// an interface lives on the heap.
type batch struct {
	verb   entry.Verb
	clock  *clock.Clock
	queued bool // it is waiting, and the wait says what is reserved
	parts  []part
	ops    []backend.Op
	out    []entry.Outcome
}

// A part is what the core knows of a charge beside its op.
type part struct {
	size
	first    int   // the first charge on the same allowance; usually this one
	earlier  int64 // the costs of those before this one
	reserved int64 // for the key's waiters
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// largestPooledBatch keeps one huge call from pinning its memory.
const largestPooledBatch = 64

func newBatch(verb entry.Verb, charges []Charge) *batch {
	b := batches.Get().(*batch)
	b.verb, b.queued, b.clock = verb, false, nil
	b.resize(len(charges))
	for i := range charges {
		if c := &charges[i].Bucket; c.l != nil {
			c.address(&b.ops[i])
			b.clock = c.l.ns.Clock
		}
		b.parts[i] = part{first: i}
	}
	return b
}

func (b *batch) resize(n int) {
	if n > cap(b.ops) {
		b.parts, b.ops, b.out = make([]part, n), make([]backend.Op, n), make([]entry.Outcome, n)
	}
	b.parts, b.ops, b.out = b.parts[:n], b.ops[:n], b.out[:n]
}

func (b *batch) release() {
	if len(b.ops) > largestPooledBatch {
		return
	}
	for i := range b.ops { // a pooled batch must keep no limiter or key alive
		b.ops[i] = backend.Op{}
		b.out[i].Err = nil
	}
	batches.Put(b)
}

// try checks the charges and applies them, as of now. Each error is left in its outcome.
func (b *batch) try(ctx context.Context, charges []Charge, now int64) {
	if len(charges) > 1 {
		b.sumRepeats(charges)
	}
	valid := true
	for i := range charges {
		b.out[i].Err = b.prepare(ctx, charges, i)
		valid = valid && b.out[i].Err == nil
	}
	if valid {
		backend.Apply(ctx, now, b.ops, b.out)
		return
	}

	// Nothing is charged, but a caller's headers should still tell the truth.
	for i := range charges {
		err := b.out[i].Err
		b.out[i] = entry.Outcome{}
		if err == nil || errors.Is(err, ErrCostTooLarge) {
			b.ops[i].Op = b.ops[i].AsPeek()
			backend.Apply(ctx, now, b.ops[i:i+1], b.out[i:i+1])
		}
		if err != nil {
			b.out[i].Err, b.out[i].Allowed, b.out[i].RetryAfter = err, false, 0
		}
	}
}

// prepare completes the op of one charge, or says why it cannot be made.
func (b *batch) prepare(ctx context.Context, charges []Charge, i int) error {
	c, p, op := &charges[i], &b.parts[i], &b.ops[i]
	op.Verb, op.Cost = b.verb, 0
	if err := c.Bucket.check(ctx); err != nil {
		p.size = size{}
		if errors.Is(err, errCloner) && b.verb == entry.Take && len(charges) == 1 && c.Cost == 1 && c.Bucket.custom.Per == 0 {
			return nil
		}
		return err
	}
	p.size = c.Bucket.size()
	if !b.queued {
		p.reserved = c.Bucket.l.waiters.Reserved(op.Key, op.Quota.Per, int64(p.capacity))
	}
	switch cost := int64(c.Cost); {
	case cost < 0:
		return fmt.Errorf("%w, got %d", ErrInvalidCost, cost)
	case *c.Bucket.quota() == unlimited:
	case cost > int64(p.capacity)-p.earlier:
		return fmt.Errorf("%w: %d is more than %d", ErrCostTooLarge, arithmetic.SaturatingAdd(p.earlier, cost), p.capacity)
	default:
		op.Cost, op.Reserved = cost, arithmetic.SaturatingAdd(p.reserved, p.earlier)
	}
	return nil
}

// An allowance is what several charges of a batch can have in common.
type allowance struct {
	namespace uint64
	key       string
	per       time.Duration
}

func allowanceOf(op *backend.Op) allowance { return allowance{op.Namespace.ID, op.Key, op.Quota.Per} }

// sumRepeats finds, for each charge, the earlier ones that it must fit beside.
func (b *batch) sumRepeats(charges []Charge) {
	if slices.ContainsFunc(charges, func(c Charge) bool { return c.Bucket.l == nil }) {
		return
	}
	var latest map[allowance]int // only a large batch is worth a map
	if len(charges) > 8 {
		latest = make(map[allowance]int, len(charges))
	}
	for i := range charges {
		own, previous := allowanceOf(&b.ops[i]), i-1
		if latest != nil {
			previous, latest[own] = latest[own]-1, i+1
		}
		for previous >= 0 && allowanceOf(&b.ops[previous]) != own {
			previous--
		}
		if previous >= 0 {
			before := &b.parts[previous]
			b.parts[i].first = before.first
			b.parts[i].earlier = arithmetic.SaturatingAdd(before.earlier, int64(max(charges[previous].Cost, 0)))
		}
	}
}

// failed reports whether any charge met an error, which no waiting would mend.
func (b *batch) failed() bool {
	return slices.ContainsFunc(b.out, func(out entry.Outcome) bool { return out.Err != nil })
}

// finish fills in the results, and tells each limiter that charged or refused.
// It returns the first error, or else cause: why a wait ended.
func (b *batch) finish(charges []Charge, results Results, cause error) (err error) {
	charged := b.verb.Takes() && entry.AllAllowed(b.out)
	for i := range charges {
		c, p, out, r := &charges[i], &b.parts[i], &b.out[i], &results[i]
		r.Allowed, r.Blocked, r.Degraded = out.Allowed, out.Blocked, out.Degraded
		r.Limit, r.Per = p.capacity, p.refill
		r.setVerdict(out.Verdict)
		r.Remaining = int(max(int64(r.Remaining)-p.reserved, 0))
		if charged && out.At != 0 {
			c.Bucket.setReceipt(r, c.Cost, out.Receipt)
			c.Bucket.l.leases.Hold(&b.ops[i], out.Receipt)
		}
		if out.Err != nil && err == nil {
			err = out.Err
		}
	}
	for i := range charges {
		if r := &results[i]; b.verb.Takes() && (charged || !r.Allowed) {
			own := b.out[i].Err
			if own == nil {
				own = cause
			}
			charges[i].Bucket.observe(r, own)
		}
	}
	if err == nil {
		return cause
	}
	return err
}
