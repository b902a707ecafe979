package remote

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A transaction is a batch of takes or peeks, of which at least one is remote.
//
// No storage is asked to be atomic across keys. Instead the limit with least room is
// charged first, and with it only those that have far more room than is in flight;
// the others follow once it has passed. So a refund is rare, and hardly ever of room
// that somebody needed. A crash can only overcharge.
type transaction struct {
	ctx   context.Context
	now   int64
	ops   []backend.Op
	out   []backend.Outcome
	parts []part // in parallel with ops
}

type part struct {
	remote   *remote // nil for an op in this process
	hash, id uint64

	room    int64 // what is thought to be left after this take and those in flight
	ample   bool
	gate    *gate // while it is held
	refunds int   // the gate's count when it was taken

	failure error // of its server, which this transaction does not wait for again
	charged bool
}

const (
	// Room is ample if it is so many times what is in flight, which leaves as much for other processes.
	ampleFactor = 8

	// After waiting so often for others' takes, a transaction goes ahead regardless.
	mostRounds = 4
)

func takeAll(ctx context.Context, now int64, ops []backend.Op, out []backend.Outcome) {
	var usual [4]part
	t := transaction{ctx: ctx, now: now, ops: ops, out: out, parts: usual[:min(len(ops), len(usual))]}
	if len(ops) > len(usual) {
		t.parts = make([]part, len(ops))
	}
	for i := range ops {
		if r, ok := ops[i].Namespace.Backend.(*remote); ok {
			p := &t.parts[i]
			p.remote, p.hash = r, hashOf(ops[i].Key)
			p.id = gateID(p.hash, &ops[i])
		}
	}
	if ops[0].Verb == backend.Peek || ops[0].Namespace.Cloner != nil {
		t.ask(func(int) backend.Verb { return ops[0].Verb })
		return
	}
	if len(ops) == 1 && t.hasPlenty() {
		t.ask(func(int) backend.Verb { return backend.Take })
		return
	}
	for round := 0; !t.try(round); round++ {
		t.now = backend.Now()
	}
}

// hasPlenty reports whether a lone take can do without the gate, which costs two
// locks. Were it wrong, a denial would be written.
func (t *transaction) hasPlenty() bool {
	const plenty = 1024 // times the cost
	r, op, out := t.parts[0].remote, &t.ops[0], &t.out[0]
	if op.Reserved > 0 || int64(max(op.Quota.Limit, op.Quota.Burst))/plenty < op.Cost {
		return false
	}
	r.mirror.Peek(op, t.now+r.clock.skew.Load(), out)
	return out.Allowed && out.Remaining/plenty >= op.Cost
}

// A prediction is what this process expects of a take, from what it remembers.
type prediction uint8

const (
	willPass prediction = iota
	willFail
	isHammered
	dependsOnOthers
)

// try reports whether the outcomes are final.
func (t *transaction) try(round int) (final bool) {
	worst, others := t.enter(round < mostRounds)
	switch worst {
	case isHammered:
		return true
	case dependsOnOthers:
		return !t.waitFor(others)
	case willFail: // only read, so that a flood writes nothing and a full server can answer
		t.ask(func(int) backend.Verb { return backend.Peek })
		if !backend.AllAllowed(t.out) {
			return true
		}
		if round < mostRounds {
			return false // with what was just read
		}
	case willPass:
	}

	passed := t.charge()
	if !passed {
		t.refund()
	}
	doubted := t.leave(!passed)
	return passed || !doubted || round >= mostRounds || t.ctx.Err() != nil
}

// enter predicts each outcome, and holds every gate if all will pass.
func (t *transaction) enter(mayWait bool) (worst prediction, others <-chan struct{}) {
	hammered := false
	for i := range t.parts {
		var predicted prediction
		if p := &t.parts[i]; p.remote != nil {
			var released <-chan struct{}
			if predicted, released = t.predict(i, mayWait, worst == willPass); released != nil {
				others = released
			}
		} else if t.applyLocal(i, backend.Peek); !t.out[i].Allowed {
			predicted = willFail
		}
		worst, hammered = max(worst, predicted), hammered || predicted == isHammered
	}
	if worst != willPass {
		t.leave(false)
	}
	if hammered {
		return isHammered, nil
	}
	return worst, others
}

func (t *transaction) predict(i int, mayWait, hold bool) (prediction, <-chan struct{}) {
	p, op, out := &t.parts[i], &t.ops[i], &t.out[i]
	r := p.remote
	s, skew := r.shard(p.hash), r.clock.skew.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	known := r.mirror.Peek(op, t.now+skew, out)
	out.Skew = skew

	var others gate
	g := s.gates[p.id]
	if g != nil {
		others = *g
		for j := range i { // this key may be in the batch twice
			if t.parts[j].gate == g {
				others.holders, others.provisional, others.held = others.holders-1, others.provisional-1, others.held-t.ops[j].Cost
			}
		}
	}
	p.room = out.Remaining - op.Reserved - op.Cost - others.held
	p.ample = known && (op.Cost+others.held) <= (out.Remaining-op.Reserved)/ampleFactor

	// Plain takes of a key never seen can share one round trip: none of them will be refunded.
	crowded := out.Allowed && p.room < 0 && others.holders > 0 && (known || len(t.parts) > 1 || others.provisional > 0)
	switch {
	case mayWait && !out.Blocked && op.Cost > 0 && (crowded || !out.Allowed && others.provisional > 0):
		return dependsOnOthers, g.nextRound()
	case !out.Allowed && out.Err == nil && s.refusalsLocked(p.id).fromMemory(p.id, t.now):
		return isHammered, nil
	case !out.Allowed:
		return willFail, nil
	case hold:
		p.gate = s.holdLocked(p.id, op.Cost, len(t.parts) > 1)
		p.refunds = p.gate.refunds
	}
	return willPass, nil
}

// leave releases the gates. It reports whether a denial may have been due to another
// transaction's charge that has been, or may yet be, refunded.
func (t *transaction) leave(refused bool) (doubted bool) {
	for i := range t.parts {
		p := &t.parts[i]
		if p.gate == nil {
			continue
		}
		s, provisional := p.remote.shard(p.hash), len(t.parts) > 1
		s.mu.Lock()
		if refused && p.charged {
			p.gate.refunds++
		}
		changed := p.gate.refunds != p.refunds
		s.releaseLocked(p.id, p.gate, t.ops[i].Cost, provisional)
		doubted = doubted || !t.out[i].Allowed && t.out[i].Err == nil && (changed || p.gate.provisional > 0)
		s.mu.Unlock()
		p.gate, p.charged = nil, false
	}
	return doubted
}

// waitFor reports whether the others are done. If their server failed them, it is not asked again.
func (t *transaction) waitFor(others <-chan struct{}) bool {
	since := backend.Now()
	select {
	case <-others:
	case <-t.ctx.Done():
		t.fail(t.ctx.Err())
		return false
	}
	for i := range t.parts {
		if r := t.parts[i].remote; r != nil && r.failing.Load() > 0 && t.parts[i].failure == nil {
			t.parts[i].failure = r.failureSince(r.newCall(t.ctx, &t.ops[i]).Server, since)
		}
	}
	return true
}

func (t *transaction) fail(err error) {
	for i := range t.out {
		t.out[i] = backend.Outcome{Err: err}
	}
}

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
			case i == tightest || p.ample:
				return backend.Take
			case first:
				return backend.Peek // it may well refuse, and the caller should hear by how much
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
			if c.Op.Verb = verb; verb == backend.Take {
				c.Op.Reserved = 0 // the gate has seen to it, and no stored op can hold it
			}
			if p.failure == nil {
				p.failure = p.remote.prepare(t.ctx, c)
			}
			if t.out[i] = (backend.Outcome{Err: p.failure}); p.failure == nil {
				calls, indexes = append(calls, c), append(indexes, i)
			} else {
				t.conclude(i, c)
			}
		}
	}
	if len(calls) == 0 {
		return
	}
	if !exchange(t.ctx, calls, refundLanded) {
		for j, c := range calls {
			c.withdraw()
			t.out[indexes[j]] = backend.Outcome{Err: t.ctx.Err()}
		}
		return
	}
	for j, c := range calls {
		c.outcome(&t.out[indexes[j]])
		if t.conclude(indexes[j], c); c.out.Err == nil {
			c.recycle()
		}
	}
}

// refundLanded gives back the takes that were charged after their caller had left.
func refundLanded(calls []*Call) {
	for _, c := range calls {
		c.refund(&c.out)
	}
}

// conclude has the failure policy answer if the storage did not.
func (t *transaction) conclude(i int, c *Call) {
	p, out := &t.parts[i], &t.out[i]
	switch {
	case out.Err != nil && errors.Is(out.Err, backend.ErrStorage):
		p.failure = out.Err
		uncertain := out.Uncertain
		if p.remote.degrade(c, out); !uncertain || !out.Allowed {
			c.withdraw()
		}
	case out.RetryAfter > 0:
		s := p.remote.shard(p.hash)
		s.mu.Lock()
		s.refusalsLocked(p.id).confirm(p.id, c.made, backend.Now())
		s.mu.Unlock()
	}
	p.charged = c.Op.Verb == backend.Take && out.Allowed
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
	case t.ctx.Err() != nil:
		go exchange(ctx, calls, nil)
	default:
		exchange(ctx, calls, nil)
	}
}
