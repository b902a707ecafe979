package ratelimiter

import (
	"cmp"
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

// decide is the common path of every verb that charges or peeks, on one key or several.
func decide(ctx context.Context, event Verb, verb entry.Verb, charges []Charge, results Results) error {
	if len(charges) == 0 {
		return nil
	}
	b := newBatch(ctx, event, verb, charges)
	b.try(charges, b.began)
	err := b.finish(charges, results, nil)
	b.release()
	return err
}

// A batch is one call's charges on their way through the backends. Its slices run
// in parallel with the charges. Batches are pooled, since whatever passes through
// an interface lives on the heap.
type batch struct {
	call
	opVerb   entry.Verb
	clock    clock.Clock
	priority int
	queued   bool // it is waiting, and the wait says what is reserved

	parts []part
	ops   []backend.Op
	out   []entry.Outcome

	// The slices start out here, so that a batch of one charge is one allocation.
	onePart [1]part
	oneOp   [1]backend.Op
	oneOut  [1]entry.Outcome
}

// A part is what the core knows of a charge beside its op.
type part struct {
	size
	first    int   // the first charge on the same allowance; usually this one
	earlier  int64 // the costs of those before this one
	reserved int64 // for the key's waiters
}

var batches = sync.Pool{New: func() any {
	b := new(batch)
	b.parts, b.ops, b.out = b.onePart[:], b.oneOp[:], b.oneOut[:]
	return b
}}

// largestPooledBatch keeps one huge call from pinning its memory.
const largestPooledBatch = 64

func newBatch(ctx context.Context, event Verb, verb entry.Verb, charges []Charge) *batch {
	b := batches.Get().(*batch)
	b.ctx, b.verb, b.opVerb, b.priority, b.queued = ctx, event, verb, 0, false
	b.resize(len(charges))
	for i := range charges {
		c := &charges[i].Bucket
		if c.l != nil {
			c.address(&b.ops[i])
			b.clock = c.l.ns.Clock
			if p := c.l.priority; p != 0 && (b.priority == 0 || p > b.priority) {
				b.priority = p
			}
		}
		b.parts[i] = part{first: i}
	}
	b.began = b.clock.Now()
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
	b.ctx, b.clock = nil, clock.Clock{}
	batches.Put(b)
}

// try checks the charges and applies them, as of now. Each error is left in its outcome.
func (b *batch) try(charges []Charge, now int64) {
	if len(charges) > 1 {
		b.sumRepeats(charges)
	}
	valid := true
	for i := range charges {
		b.out[i].Err = b.prepare(charges, i)
		valid = valid && b.out[i].Err == nil
	}
	if valid {
		b.backend().Apply(b.ctx, now, b.ops, b.out)
	} else {
		b.peekInstead(now)
	}
}

// peekInstead is for a batch with an error. Nothing is charged, but a caller's headers should still tell the truth.
func (b *batch) peekInstead(now int64) {
	for i := range b.out {
		err := b.out[i].Err
		b.out[i] = entry.Outcome{}
		if err == nil || errors.Is(err, ErrCostTooLarge) {
			b.ops[i].Op = b.ops[i].AsPeek()
			b.ops[i].Namespace.Backend.Apply(b.ctx, now, b.ops[i:i+1], b.out[i:i+1])
		}
		if err != nil {
			b.out[i].Err, b.out[i].Allowed, b.out[i].RetryAfter = err, false, 0
		}
	}
}

// backend returns one that can take all the ops: a shared one, if any op has one.
func (b *batch) backend() backend.Backend {
	ns := b.ops[0].Namespace
	for i := 1; i < len(b.ops) && ns.InProcess; i++ {
		ns = b.ops[i].Namespace
	}
	return ns.Backend
}

var errMixedClocks = fmt.Errorf("ratelimiter: %w: one call cannot charge limiters with and without a Clock", errors.ErrUnsupported)

// prepare completes the op of one charge, or says why it cannot be made.
func (b *batch) prepare(charges []Charge, i int) error {
	c, p, op := &charges[i], &b.parts[i], &b.ops[i]
	op.Verb, op.Cost = b.opVerb, 0
	if err := c.Bucket.check(b.ctx); err != nil {
		p.size = size{}
		if errors.Is(err, errCloner) && b.verb == VerbTake && len(charges) == 1 && c.Cost == 1 && c.Bucket.custom.Per == 0 {
			return nil
		}
		return err
	}
	l := c.Bucket.l
	if (l.ns.Clock.Source == nil) != (b.clock.Source == nil) {
		return errMixedClocks
	}
	p.size = c.Bucket.size()
	if !b.queued {
		p.reserved = l.waiters.Reserved(op.Key, op.Quota.Per, int64(p.capacity), b.priority)
	}
	switch cost := int64(c.Cost); {
	case cost < 0:
		return fmt.Errorf("%w, got %d", ErrInvalidCost, cost)
	case c.Bucket.isUnlimited():
	case cost > int64(p.capacity)-p.earlier && op.Verb != entry.Spend:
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

// finish fills in the results, and tells each limiter that charged or refused.
// It returns the first error, or else cause: why a wait ended.
func (b *batch) finish(charges []Charge, results Results, cause error) (err error) {
	if b.opVerb == entry.Spend {
		asCharged(&b.out[0], b.parts[0].size)
	}
	charged := b.opVerb.HasReceipt() && entry.AllAllowed(b.out)
	for i := range charges {
		c, p, out, r := &charges[i], &b.parts[i], &b.out[i], &results[i]
		r.describe(p.size, out)
		r.Remaining = int(max(int64(r.Remaining)-p.reserved, 0))
		if charged && out.At != 0 {
			c.Bucket.setReceipt(r, c.Cost, out.Receipt)
			c.Bucket.l.leases.Hold(&b.ops[i], out.Receipt)
		}
		if err == nil {
			err = out.Err
		}
	}
	for i := range charges {
		c, out, r := &charges[i], &b.out[i], &results[i]
		if l := c.Bucket.l; l == nil || !l.hasHooks || !charged && r.Allowed {
			continue
		}
		cost := r.Cost
		if charged && c.Bucket.l.ns.Cloner != nil || b.opVerb == entry.Spend && out.Uncertain { // these have no receipt
			cost = c.Cost
		}
		c.Bucket.notify(b.call, cost, r, cmp.Or(out.Err, cause))
	}
	if err == nil {
		return cause
	}
	return err
}
