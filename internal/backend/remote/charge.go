package remote

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// charge takes from every limit, and stops at the first denial.
func (t *transaction) charge() (passed bool) {
	for first := true; ; first = false {
		tightest := -1
		for i := range t.parts {
			if p := &t.parts[i]; p.remote != nil && !p.charged && (tightest < 0 || p.tighterThan(&t.parts[tightest])) {
				tightest = i
			}
		}
		if tightest < 0 {
			break
		}
		t.ask(func(i int) backend.Verb {
			switch p := &t.parts[i]; {
			case p.charged || p.remote == nil:
				return skip
			case i == tightest || p.ample || t.grouped:
				return backend.Take
			case first:
				return backend.Peek // it may well refuse, and the caller should learn by how much
			}
			return skip
		})
		if !backend.AllAllowed(t.out) {
			return false
		}
	}
	return t.chargeLocal()
}

func (p *part) tighterThan(other *part) bool {
	if p.ample != other.ample {
		return other.ample
	}
	return p.room < other.room
}

// chargeLocal comes last, so that the limits in this process never need a refund.
func (t *transaction) chargeLocal() (passed bool) {
	var ops []backend.Op
	for i := range t.parts {
		if t.parts[i].remote == nil {
			ops = append(ops, t.ops[i])
		}
	}
	if ops == nil {
		return true
	}
	out := make([]backend.Outcome, len(ops))
	backend.Apply(t.ctx, backend.Now(), ops, out)
	passed = backend.AllAllowed(out)
	for i := range t.parts {
		if t.parts[i].remote == nil {
			t.out[i], out = out[0], out[1:]
		}
	}
	return passed
}

func (t *transaction) applyLocal(i int, verb backend.Verb) {
	op := &t.ops[i]
	own := op.Verb
	op.Verb = verb
	backend.Apply(t.ctx, t.now, t.ops[i:i+1], t.out[i:i+1])
	op.Verb = own
}

const skip backend.Verb = 0

// ask sends the ops, each with the verb chosen for it, in one round trip.
func (t *transaction) ask(choose func(i int) backend.Verb) {
	calls, indexes := make([]*Call, 0, 4), make([]int, 0, 4)
	for i := range t.parts {
		p := &t.parts[i]
		switch verb := choose(i); {
		case verb == skip:
		case p.remote == nil:
			t.applyLocal(i, verb)
		default:
			if p.remote.held != nil && verb == backend.Take {
				p.remote.name(&t.ops[i])
			}
			c := p.remote.newCall(t.ctx, &t.ops[i])
			c.Op.Verb = verb
			if verb == backend.Take {
				c.Op.Reserved = 0 // the semaphore has seen to it, and no stored op can hold it
			}
			if p.failure == nil {
				p.failure = p.remote.prepare(t.ctx, c)
			}
			t.out[i] = backend.Outcome{Err: p.failure}
			if p.failure == nil {
				calls, indexes = append(calls, c), append(indexes, i)
			} else {
				t.conclude(i, c)
			}
		}
	}
	if len(calls) == 0 {
		return
	}
	if t.grouped {
		t.group(calls)
	}
	if !exchange(t.ctx, calls) {
		for j, c := range calls {
			c.withdraw()
			t.out[indexes[j]] = backend.Outcome{Err: t.ctx.Err()}
		}
		return
	}
	for j, c := range calls {
		c.outcome(&t.out[indexes[j]])
		t.conclude(indexes[j], c)
		if c.out.Err == nil {
			c.recycle()
		}
	}
}

// group has the calls go in one transaction. If the failure policy has refused for
// another limit, they only read.
func (t *transaction) group(calls []*Call) {
	for i := range t.parts {
		if t.parts[i].failure != nil && !t.out[i].Allowed {
			for _, c := range calls {
				c.Op.Verb = backend.Peek
			}
			break
		}
	}
	join(calls)
}

// conclude has the failure policy answer if the storage did not.
func (t *transaction) conclude(i int, c *Call) {
	p, out := &t.parts[i], &t.out[i]
	switch {
	case out.Err != nil && errors.Is(out.Err, backend.ErrStorage):
		p.failure = out.Err
		uncertain := out.Uncertain
		p.remote.degrade(c, out)
		if !uncertain || !out.Allowed {
			c.withdraw()
		}
	case out.RetryAfter > 0:
		s := p.remote.shard(p.hash)
		s.mu.Lock()
		s.refusalsLocked(p.id).confirm(p.id, c.made, backend.Now())
		s.mu.Unlock()
	}
	p.charged = c.Op.Verb == backend.Take && isCharge(out)
}

// refund gives back what was charged before a limit refused. One that fails has been
// reported, and leaves only an overcharge.
func (t *transaction) refund() {
	ctx := context.WithoutCancel(t.ctx)
	var calls []*Call
	for i := range t.parts {
		p, op, out := &t.parts[i], &t.ops[i], &t.out[i]
		if !p.charged || op.Cost == 0 || out.At == 0 {
			continue
		}
		if refund := op.Refund(out); out.Degraded {
			p.remote.change(ctx, &refund, new(backend.Outcome))
		} else {
			calls = append(calls, p.remote.newCall(ctx, &refund))
		}
		out.Remaining = backend.SaturatingAdd(out.Remaining, op.Cost)
	}
	calls = slices.DeleteFunc(calls, func(c *Call) bool { return c.remote.outage(c) != nil })
	switch {
	case len(calls) == 0:
	case t.ctx.Err() != nil, backend.DueOf(t.ctx) != 0:
		go exchange(ctx, calls)
	default:
		exchange(ctx, calls)
	}
}
