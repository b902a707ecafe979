package table

import (
	"hash/maphash"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// This file is the short cut for speed. A key whose slot holds one usage, under
// the op's own quota and with no block, needs nothing that Entry.Apply would add
// to the algorithm. So the algorithm is called on the slot itself.

// decideInSlot charges sl if the request fits. The algorithm must be of fixed size.
func (v *View) decideInSlot(sl *slot, q *algorithms.Quota, r algorithms.Request) (verdict algorithms.Verdict) {
	state := sl.state()
	switch a := v.ns.Algorithm.(type) { // direct calls copy less
	case algorithms.TokenBucket:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.FixedWindow:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.SlidingWindowCounter:
		state, verdict = a.Decide(state, *q, r)
	}
	if verdict.RetryAfter == 0 {
		sl.at, sl.used, sl.aux = r.Now, state.Used, state.Aux
	}
	return verdict
}

func (v *View) canDecideInSlot(sl *slot, q backend.Quota) bool {
	return sl != nil && v.fixedSize && sl.rule != spilled && v.t.rules.get(sl.rule).quota == q
}

// Take is Apply, as of now, for one take of a valid, positive cost; a nil quota
// is the template's. The answer comes in pieces so that it stays in registers.
func (v *View) Take(name string, custom *algorithms.Quota, cost int64) (_ algorithms.Verdict, at int64, blocked bool, _ error) {
	t, hashed := v.t, name
	if !v.private {
		hashed = backend.Storable(name, new(backend.KeyBuffer))
	}
	d := digest{maphash.Comparable(t.seeds[0], hashed), maphash.Comparable(t.seeds[1], hashed)}.salted(v.salt) // v.digest, inlined
	if err := t.notice(d); err != nil {
		return algorithms.Verdict{}, 0, false, err
	}
	now, q := backend.Now(), custom
	if custom == nil {
		q = &v.ns.Quota.Quota
		if t.denial.hi.Load() == d.hi && cost == 1 {
			if verdict, ok := t.denial.recall(d, v.rule, now); ok {
				return verdict, now, false, nil
			}
		}
	}

	s := t.shard(d)
	s.mu.Lock()
	sl := s.find(d)
	usual := custom == nil && v.fixedSize && v.rule != spilled
	if sl == nil && usual {
		var err error
		if sl, err = v.addLocked(name, d, cost, now); err != nil {
			s.mu.Unlock()
			return algorithms.Verdict{}, 0, false, err
		}
	}
	if !(usual && sl.rule == v.rule || custom != nil && v.canDecideInSlot(sl, backend.Quota{Quota: *custom})) {
		s.mu.Unlock()
		return v.takeByApply(name, d, custom, cost, now)
	}
	now = max(now, sl.at)
	verdict := v.decideInSlot(sl, q, algorithms.Request{Now: now, Cost: cost})
	if verdict.RetryAfter > 0 {
		if s.denials++; s.denials == 0 && cost == 1 {
			t.denial.publish(sl, verdict, now)
		}
	}
	s.mu.Unlock()
	return verdict, now, false, nil
}

// addLocked returns the slot of a key that was absent, under the template's rule
// unless another call has added it first. It unlocks the shard to make room.
func (v *View) addLocked(name string, d digest, cost, now int64) (*slot, error) {
	k := v.key(name, d)
	for !k.claimPlaceLocked(now) {
		k.shard.mu.Unlock()
		err := k.makeRoom(cost, now)
		k.shard.mu.Lock()
		if sl := k.shard.find(d); sl != nil {
			k.releasePlace()
			return sl, nil
		}
		if err != nil {
			k.releasePlace()
			return nil, err
		}
	}
	sl := k.insertLocked()
	sl.rule, sl.at = v.rule, k.shard.lastRemoval
	return sl, nil
}

func (v *View) takeByApply(name string, d digest, custom *algorithms.Quota, cost, now int64) (_ algorithms.Verdict, at int64, blocked bool, _ error) {
	ops := [1]backend.Op{{Verb: backend.Take, Cost: cost, Quota: v.ns.Quota}}
	if custom != nil {
		ops[0].Quota = backend.Quota{Quota: *custom}
	}
	var out [1]backend.Outcome
	apply([]key{v.key(name, d)}, now, ops[:], out[:])
	return out[0].Verdict, out[0].At, out[0].Blocked, out[0].Err
}

// applyInSlotsLocked carries out a batch of takes or a settlement, if every op
// can be decided in its slot and is allowed. Otherwise it changes nothing.
func applyInSlotsLocked(keys []key, now int64, ops []backend.Op, out []backend.Outcome) bool {
	var slots [usualBatch]*slot
	var before [usualBatch]slot
	for i := range keys {
		k, op := &keys[i], &ops[i]
		// A key that is in the batch twice has something reserved the second time.
		if i == usualBatch || op.Verb > backend.Settle || op.Cost == 0 || op.Reserved > 0 {
			return false
		}
		if slots[i] = k.shard.find(k.digest); !k.view.canDecideInSlot(slots[i], op.Quota) {
			return false
		}
	}
	for i := range keys {
		k, op, sl := &keys[i], &ops[i], slots[i]
		before[i] = *sl
		at := max(now, sl.at)
		verdict := k.view.decideInSlot(sl, &op.Quota.Quota, algorithms.Request{Now: at, Cost: op.Cost, Settles: op.Receipt.At})
		if verdict.RetryAfter > 0 {
			for j := range i {
				*slots[j] = before[j]
			}
			return false
		}
		if op.Verb == backend.Settle {
			k.t.invalidateLocked(k.shard, sl)
		}
		out[i] = backend.Outcome{Verdict: verdict, At: at, Allowed: true}
	}
	return true
}
