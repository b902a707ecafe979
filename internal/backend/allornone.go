package backend

import (
	"context"
	"slices"
	"sync"
)

// Apply carries out ops that may be of different backends. Several ops are either
// all peeks or all takes, and the takes are charged all or none. In a refusal,
// each outcome says how that op alone would have fared.
func Apply(ctx context.Context, now int64, ops []Op, out []Outcome) {
	if len(ops) == 1 && ops[0].Reserved == 0 || allAtomic(ops) {
		ops[0].Namespace.Backend.Apply(ctx, now, ops, out)
		return
	}
	peekThenTake(ctx, now, ops, out)
}

func isAtomic(op *Op) bool    { return op.Namespace.Backend.Atomic() }
func isNotAtomic(op *Op) bool { return !isAtomic(op) }

func allAtomic(ops []Op) bool {
	for i := range ops {
		if isNotAtomic(&ops[i]) {
			return false
		}
	}
	return true
}

// peekThenTake refunds if it loses a race between the two steps. So it never
// admits too much, and a crash can only overcharge. The atomic backends go last,
// where they never need a refund.
func peekThenTake(ctx context.Context, now int64, ops []Op, out []Outcome) {
	step := slices.Clone(ops)
	for i := range step {
		step[i].Verb = Peek
	}
	applyEach(ctx, now, step, out, func(*Op) bool { return true })
	if ops[0].Verb == Peek || !AllAllowed(out) {
		return
	}

	for i := range step {
		step[i].Verb, step[i].Degraded = Take, out[i].Degraded // which spares a second timeout
		if isNotAtomic(&step[i]) {
			step[i].Reserved = 0 // the peek has seen to it, and no stored op can hold it
		}
	}
	applyEach(ctx, Now(), step, out, isNotAtomic)
	if AllAllowed(out) {
		applyEach(ctx, Now(), step, out, isAtomic)
	}
	if AllAllowed(out) {
		return
	}

	var refunds sync.WaitGroup
	for i := range step {
		if out[i].Allowed && step[i].Cost > 0 && isNotAtomic(&step[i]) {
			refunds.Go(func() {
				// A refund that fails has been reported, and leaves only an overcharge.
				var refunded [1]Outcome
				Apply(context.WithoutCancel(ctx), Now(), []Op{step[i].Refund(&out[i])}, refunded[:])
				if refunded[0].Err == nil {
					out[i].Remaining = SaturatingAdd(out[i].Remaining, step[i].Cost)
				}
			})
		}
	}
	refunds.Wait()
}

// applyEach sends the chosen ops to their backends, all at once, so that they
// take one round trip and one timeout between them.
func applyEach(ctx context.Context, now int64, ops []Op, out []Outcome, chosen func(*Op) bool) {
	var atomic []int
	others := map[Backend][]int{}
	for i := range ops {
		switch op := &ops[i]; {
		case !chosen(op):
		case isAtomic(op):
			atomic = append(atomic, i)
		default:
			others[op.Namespace.Backend] = append(others[op.Namespace.Backend], i)
		}
	}
	apply := func(indexes []int) {
		part, outcomes := make([]Op, len(indexes)), make([]Outcome, len(indexes))
		for j, i := range indexes {
			part[j] = ops[i]
		}
		part[0].Namespace.Backend.Apply(ctx, now, part, outcomes)
		for j, i := range indexes {
			out[i] = outcomes[j]
		}
	}
	if atomic != nil {
		apply(atomic)
	}
	var wg sync.WaitGroup
	for _, indexes := range others {
		wg.Go(func() { apply(indexes) })
	}
	wg.Wait()
}
