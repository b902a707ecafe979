package shared

import (
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// Takes are charged all or none. A take that does not fit the view only reads, so that a flood
// writes nothing. One that fits claims its cost, which the takes after it then see as spent.
//
// If one Updater has all the limits, it charges them in one step. Otherwise a limit may refuse
// after another has been charged, and until the refund that charge could deny somebody else. So
// the limit with least room goes first, and with it only those where the charge is harmless:
// they have ample room, or it is this process's only one. A crash can only overcharge.

// Room is ample if it is so many times what is claimed, which leaves as much for other processes.
const ampleFactor = 8

// A prospect is what the views say of a transaction. Of several, the highest counts.
type prospect uint8

const (
	fits prospect = iota
	doesNotFit
	mustFlush
	refusedOften
)

// take reports whether all were admitted.
func (t *transaction) take() (admitted bool) {
	if t.applyEarly() {
		return true
	}
	p := t.claim(true)
	if p == mustFlush {
		t.flush()
		if t.applyEarly() { // its share may have been all used
			return true
		}
		p = t.claim(false)
	}
	if p == doesNotFit {
		t.ask(func(int) entry.Verb { return entry.Peek })
		if !entry.AllAllowed(t.out) {
			return false
		}
		// The view was out of date, or others' claims have yet to arrive.
		t.findKeys()
		p = t.claim(false)
	}
	if p == refusedOften {
		return false
	}
	if !t.charge() {
		t.refund()
		return false
	}
	return true
}

// claim peeks at each view, and holds a claim on each key if all the takes fit. After a flush
// it asks for no other, since more may keep coming to the outbox.
func (t *transaction) claim(mayFlush bool) (worst prospect) {
	for i := range t.parts {
		switch p := &t.parts[i]; {
		case p.limiter == nil:
			t.applyInProcess(i, t.ops[i].AsPeek())
		case p.failure != nil:
			t.decideHere(i, new(t.ops[i].AsPeek()), false)
		default:
			worst = max(worst, t.claimKey(i, mayFlush, worst == fits))
		}
		if !t.out[i].Allowed {
			worst = max(worst, doesNotFit)
		}
	}
	if worst != fits {
		t.releaseClaims()
		for i := range t.parts {
			t.parts[i].ample = false
		}
	}
	return worst
}

func (t *transaction) claimKey(i int, mayFlush, othersFit bool) prospect {
	p, op, out := &t.parts[i], &t.ops[i], &t.out[i]
	k := p.limiter.lockKey(op.Key)
	defer k.unlock()
	p.key = k
	k.peekView(&op.Op, 0, k.storageTime(t.now), out)
	out.Skew = p.limiter.engine.clock.skew.Load()
	others := k.claimed(op.Quota.Per) - t.claimedByOtherParts(i)
	p.room = out.Remaining - op.Reserved - op.Cost - others
	switch {
	case !out.Allowed && out.Err == nil && k.mayRefuseFromView(t.now):
		return refusedOften
	case mayFlush && k.needsFlush():
		return mustFlush
	case !out.Allowed || k.isCorrupt || p.room < 0 && others > 0 && op.Cost > 0:
		return doesNotFit
	}
	if othersFit {
		k.addClaim(op.Quota.Per, op.Cost)
		p.claimed = op.Cost
		p.ample = others == 0 || op.Cost+others <= (out.Remaining-op.Reserved)/ampleFactor
	}
	return fits
}

// claimedByOtherParts is for a key that is in the transaction twice, whose ops reserve each other's costs.
func (t *transaction) claimedByOtherParts(i int) (claimed int64) {
	for j := 0; j < len(t.parts) && t.ops[i].Reserved > 0; j++ {
		if j != i && t.parts[j].key == t.parts[i].key && t.ops[j].Quota.Per == t.ops[i].Quota.Per {
			claimed += t.parts[j].claimed
		}
	}
	return claimed
}

func (t *transaction) releaseClaims() {
	for i := range t.parts {
		if p := &t.parts[i]; p.claimed != 0 {
			p.key.shard.mu.Lock()
			p.key.addClaim(t.ops[i].Quota.Per, -p.claimed)
			p.key.unlock()
			p.claimed = 0
		}
	}
}

// hasOneUpdater reports whether one Updater has all the ops that are not in this process.
func (t *transaction) hasOneUpdater() bool {
	var only *limiter
	for i := range t.parts {
		if l := t.parts[i].limiter; l != nil {
			if only != nil && l.engine != only.engine {
				return false
			}
			only = l
		}
	}
	return only.engine.updater != nil
}

// charge takes from every limit, and stops at the first denial.
func (t *transaction) charge() (passed bool) {
	take := t.ops[0].Verb
	if len(t.parts) == 1 {
		t.ask(func(int) entry.Verb { return take })
		return t.out[0].Allowed
	}
	together := t.hasOneUpdater()
	waiting := make([]bool, 0, 4)
	for i := range t.parts {
		waiting = append(waiting, t.parts[i].limiter != nil)
	}
	for first := true; ; first = false {
		tightest := -1
		for i := range t.parts {
			if waiting[i] && (tightest < 0 || t.parts[i].tighterThan(&t.parts[tightest])) {
				tightest = i
			}
		}
		if tightest < 0 {
			return t.chargeInProcess()
		}
		t.ask(func(i int) entry.Verb {
			switch {
			case !waiting[i]:
			case i == tightest || t.parts[i].ample || together:
				waiting[i] = false
				return take
			case first:
				return entry.Peek // it may well refuse, and the caller should learn by how much
			}
			return skip
		})
		if !entry.AllAllowed(t.out) {
			return false
		}
	}
}

func (p *part) tighterThan(other *part) bool {
	if p.ample != other.ample {
		return other.ample
	}
	return p.room < other.room
}

// chargeInProcess comes last, so that those limits never need a refund.
func (t *transaction) chargeInProcess() (passed bool) {
	var ops []backend.Op
	for i := range t.parts {
		if t.parts[i].limiter == nil {
			ops = append(ops, t.ops[i])
		}
	}
	if ops == nil {
		return true
	}
	out := make([]entry.Outcome, len(ops))
	ops[0].Namespace.Backend.Apply(t.ctx, clock.Now(), ops, out)
	passed = entry.AllAllowed(out)
	for i := range t.parts {
		if t.parts[i].limiter == nil {
			t.out[i], out = out[0], out[1:]
		}
	}
	return passed
}

// refund gives back what was charged before a limit refused.
func (t *transaction) refund() {
	t.releaseClaims()
	r := transaction{ctx: t.ctx, now: t.now}
	for i := range t.parts {
		if p, op, out := &t.parts[i], &t.ops[i], &t.out[i]; p.charged && op.Cost > 0 {
			r.ops = append(r.ops, backend.Op{Op: op.Refund(out), Namespace: op.Namespace, Key: op.Key})
			r.parts = append(r.parts, part{limiter: p.limiter, key: p.key})
			if out.Degraded { // then it is in the outbox
				r.parts[len(r.parts)-1].failure = p.failure
			}
			out.Remaining, out.Used = arithmetic.SaturatingAdd(out.Remaining, op.Cost), max(out.Used-op.Cost, 0)
		}
	}
	// A caller that has left, or leaves now, waits no longer. The refunds are made all the same.
	r.out = make([]entry.Outcome, len(r.ops))
	defer r.end(false)
	r.ask(func(i int) entry.Verb { return r.ops[i].Verb })
}
