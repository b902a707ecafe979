package remote

import (
	"context"
	"math"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A transaction is a batch of takes or peeks, of which at least one is remote.
//
// If one Updater has all the remote limits, it charges them in one step. Otherwise the
// limit with least room is charged first, and with it only those that have far more room
// than is in flight; the others follow once it has passed. So a refund is rare, and hardly
// ever of room that somebody needed. A crash can only overcharge.
type transaction struct {
	ctx   context.Context
	now   int64
	ops   []backend.Op
	out   []backend.Outcome
	parts []part // in parallel with ops

	grouped     bool // it has several ops, and one Updater has all that are remote
	provisional bool // a limit may refuse after another has been charged
}

type part struct {
	remote   *remote // nil for an op in this process
	hash, id uint64

	room      int64 // what is thought to be left after this take and those in flight
	ample     bool
	semaphore *semaphore // while it is held
	refunds   int        // the semaphore's count when it was taken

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
	t := transaction{ctx: ctx, now: now, ops: ops, out: out, parts: make([]part, len(ops))}
	for i := range ops {
		if r, ok := ops[i].Namespace.Backend.(*remote); ok {
			p := &t.parts[i]
			p.remote, p.hash = r, hashOf(ops[i].Key)
			p.id = allowanceID(p.hash, &ops[i])
		}
	}
	if len(ops) > 1 {
		t.grouped = t.hasOneUpdater()
		t.provisional = !t.grouped || slices.ContainsFunc(t.parts, func(p part) bool { return p.remote == nil })
	}
	if ops[0].Verb == backend.Peek || ops[0].Namespace.Cloner != nil {
		t.ask(func(int) backend.Verb { return ops[0].Verb })
		return
	}
	if len(ops) == 1 && t.hasAmpleRoom() {
		t.ask(func(int) backend.Verb { return backend.Take })
		return
	}
	for round := 0; !t.try(round); round++ {
		t.now = backend.Now()
	}
}

func (t *transaction) hasOneUpdater() bool {
	var only *updater
	for i := range t.parts {
		if r := t.parts[i].remote; r != nil {
			u, ok := r.transport.(*updater)
			if !ok || only != nil && u != only {
				return false
			}
			only = u
		}
	}
	return true
}

// hasAmpleRoom reports whether a lone take can do without the semaphore, which costs two
// locks. Were it wrong, a denial would be written.
func (t *transaction) hasAmpleRoom() bool {
	const plenty = 1024 // times the cost
	r, op, out := t.parts[0].remote, &t.ops[0], &t.out[0]
	if op.Reserved > 0 || int64(max(op.Quota.Limit, op.Quota.Burst))/plenty < op.Cost {
		return false
	}
	r.cache.Peek(op, t.now+r.clock.skew.Load(), out)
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
	worthRetrying := t.leave(!passed)
	return passed || !worthRetrying || round >= mostRounds || t.ctx.Err() != nil
}

// enter predicts each outcome, and holds every semaphore if all will pass.
func (t *transaction) enter(mayWait bool) (worst prediction, others <-chan struct{}) {
	hammered := false
	for i := range t.parts {
		var predicted prediction
		if p := &t.parts[i]; p.remote != nil {
			var released <-chan struct{}
			predicted, released = t.predict(i, mayWait, worst == willPass)
			if released != nil {
				others = released
			}
		} else {
			t.applyLocal(i, backend.Peek)
			if !t.out[i].Allowed {
				predicted = willFail
			}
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
	known := r.cache.Peek(op, t.now+skew, out)
	out.Skew = skew

	var others semaphore
	sem := s.semaphores[p.id]
	if sem != nil {
		others = *sem
		for j := range i { // this key may be in the batch twice
			if t.parts[j].semaphore == sem {
				others.holders, others.held = others.holders-1, others.held-t.ops[j].Cost
				if t.provisional {
					others.provisional--
				}
			}
		}
	}
	p.room = out.Remaining - op.Reserved - op.Cost - others.held
	counts := op.Quota.Limit == math.MaxInt // and limits nothing
	p.ample = (known || counts) && (op.Cost+others.held) <= (out.Remaining-op.Reserved)/ampleFactor

	// Plain takes of a key never seen can share one round trip: none of them will be refunded.
	crowded := out.Allowed && p.room < 0 && others.holders > 0 && (known || t.provisional || others.provisional > 0)
	switch {
	case mayWait && !out.Blocked && op.Cost > 0 && (crowded || !out.Allowed && others.provisional > 0):
		return dependsOnOthers, sem.nextRound()
	case !out.Allowed && out.Err == nil && s.refusalsLocked(p.id).fromMemory(p.id, t.now):
		return isHammered, nil
	case !out.Allowed:
		return willFail, nil
	case hold:
		p.semaphore = s.holdLocked(p.id, op.Cost, t.provisional)
		p.refunds = p.semaphore.refunds
	}
	return willPass, nil
}

// leave releases the semaphores. It reports whether a denial may have been due to another
// transaction's charge that has been, or may yet be, refunded.
func (t *transaction) leave(refused bool) (worthRetrying bool) {
	for i := range t.parts {
		p := &t.parts[i]
		if p.semaphore == nil {
			continue
		}
		s := p.remote.shard(p.hash)
		s.mu.Lock()
		if refused && p.charged {
			p.semaphore.refunds++
		}
		changed := p.semaphore.refunds != p.refunds
		s.releaseLocked(p.id, p.semaphore, t.ops[i].Cost, t.provisional)
		worthRetrying = worthRetrying || !t.out[i].Allowed && t.out[i].Err == nil && (changed || p.semaphore.provisional > 0)
		s.mu.Unlock()
		p.semaphore, p.charged = nil, false
	}
	return worthRetrying
}

// waitFor reports whether the others are done. If their server failed them, it is not asked again.
func (t *transaction) waitFor(others <-chan struct{}) bool {
	since := backend.Now()
	select {
	case <-others:
	case <-backend.WhenDue(t.ctx):
		for i := range t.parts {
			if t.parts[i].remote != nil {
				t.parts[i].failure = backend.ErrLate
			}
		}
	case <-t.ctx.Done():
		t.fail(t.ctx.Err())
		return false
	}
	for i := range t.parts {
		if r := t.parts[i].remote; r != nil && t.parts[i].failure == nil {
			t.parts[i].failure = r.failureSince(r.transport.Server(r.ns.StoredKey(t.ops[i].Key)), since)
		}
	}
	return true
}

func (t *transaction) fail(err error) {
	for i := range t.out {
		t.out[i] = backend.Outcome{Err: err}
	}
}
