package table

import (
	"hash/maphash"
	"math"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// This file is the short cut for speed. A key whose slot holds one usage, under
// the op's own quota and with no block, needs nothing that Entry.Apply would add
// to the algorithm. So the algorithm is called on the slot itself.
//
// Here a cost is valid and positive, and a nil quota is the template's.

// holdsInSlot reports whether decideInSlot can be used. sl may be nil.
func (v *View) holdsInSlot(sl *slot, custom *algorithms.Quota) bool {
	switch {
	case sl == nil || !v.fixedSize || sl.rule == spilled:
		return false
	case custom == nil:
		return sl.rule == v.rule
	}
	held := &v.t.rules.get(sl.rule).quota
	return held.Per == custom.Per && held.Limit == custom.Limit && held.Burst == custom.Burst && !held.FromRate
}

// decideInSlot charges sl if the request fits.
func (v *View) decideInSlot(sl *slot, q *algorithms.Quota, r algorithms.Request) (verdict algorithms.Verdict) {
	if q == nil {
		q = &v.template
	}
	state := sl.state()
	switch a := v.ns.Algorithm.(type) { // direct calls copy less
	case algorithms.TokenBucket:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.FixedWindow:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.SlidingWindowCounter:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.CalendarWindow:
		state, verdict = a.Decide(state, *q, r)
	}
	if verdict.RetryAfter == 0 && r.Cost != 0 {
		sl.at, sl.used, sl.aux = r.Now, state.Used, state.Aux
	}
	return verdict
}

// Allow is Take of 1 under the template's quota. Since it describes nothing, a
// token bucket needs no division.
func (v *View) Allow(name string) bool {
	t := v.t
	var d digest
	if v.ownSalt {
		d = digest{maphash.Comparable(t.seeds[0], name), maphash.Comparable(t.seeds[1], name)}.salted(v.salt) // v.digest, inlined
	} else {
		d = v.digest(name)
	}
	now := clock.Now()
	if v.plainTokenBucket {
		if t.denial.hi.Load() == d.hi && t.denial.holds(d, v.rule, now) {
			return false
		}
		s := t.shard(d)
		s.mu.Lock()
		sl := s.find(d)
		if sl == nil {
			sl, _ = v.addLocked(name, d, 1, now)
			if sl == nil {
				s.mu.Unlock()
				return false
			}
		}
		if sl.rule == v.rule && s.denials != math.MaxUint8 { // take caches every 256th denial
			q := &v.ns.Quota
			now = max(now, sl.at)
			b, _, over := arithmetic.Tokens{Used: sl.used, Full: sl.aux}.Spend(int64(q.Limit), int64(q.Per), v.capacity, now, 1, false)
			if over.IsZero() {
				sl.at, sl.used, sl.aux = now, b.Used, b.Full
				t.noteChangeLocked(s, sl)
			} else {
				s.denials++
			}
			s.mu.Unlock()
			return over.IsZero()
		}
		s.mu.Unlock()
	}
	verdict, _, _, err := v.take(name, d, nil, 1, now)
	return err == nil && verdict.RetryAfter == 0
}

// Take is Apply, as of now, for one take. The answer comes in pieces so that it
// stays in registers.
func (v *View) Take(name string, custom *algorithms.Quota, cost int64) (_ algorithms.Verdict, _ entry.Receipt, blocked bool, _ error) {
	return v.take(name, v.digest(name), custom, cost, clock.Now())
}

func (v *View) take(name string, d digest, custom *algorithms.Quota, cost, now int64) (verdict algorithms.Verdict, receipt entry.Receipt, blocked bool, err error) {
	t := v.t
	if err := t.notice(d); err != nil {
		return verdict, receipt, false, err
	}
	if t.denial.hi.Load() == d.hi && cost == 1 && custom == nil {
		if verdict, ok := t.denial.recall(d, v.rule, now); ok {
			return verdict, receipt, false, nil
		}
	}

	s := t.shard(d)
	s.mu.Lock()
	sl := s.find(d)
	if sl == nil && custom == nil && v.fixedSize && v.rule != spilled {
		if sl, err = v.addLocked(name, d, cost, now); err != nil {
			s.mu.Unlock()
			return verdict, receipt, false, err
		}
	}
	if !v.holdsInSlot(sl, custom) {
		s.mu.Unlock()
		return v.byApply(entry.Take, name, d, custom, cost, now)
	}
	now = max(now, sl.at)
	verdict = v.decideInSlot(sl, custom, algorithms.Request{Now: now, Cost: cost})
	if verdict.RetryAfter == 0 {
		t.noteChangeLocked(s, sl)
		receipt = v.receiptLocked(s, name, d, now)
		s.denials = min(s.denials, math.MaxUint8-1) // or Allow would keep coming here
	} else {
		s.denials++
		if s.denials == 0 && cost == 1 {
			t.denial.publish(sl, verdict, now)
		}
	}
	s.mu.Unlock()
	return verdict, receipt, false, nil
}

// addLocked returns the slot of a key that was absent, under the template's rule
// unless another call has added it first. It unlocks the shard to make room.
func (v *View) addLocked(name string, d digest, cost, now int64) (*slot, error) {
	var k key
	v.locate(&k, name, d)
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

// Peek is Take for a peek. It has no short cut in the table, but needs no batch.
func (v *View) Peek(name string, custom *algorithms.Quota) (_ algorithms.Verdict, _ entry.Receipt, blocked bool, _ error) {
	d := v.digest(name)
	if err := v.t.notice(d); err != nil {
		return algorithms.Verdict{}, entry.Receipt{}, false, err
	}
	return v.byApply(entry.Peek, name, d, custom, 1, clock.Now())
}

func (v *View) byApply(verb entry.Verb, name string, d digest, custom *algorithms.Quota, cost, now int64) (_ algorithms.Verdict, _ entry.Receipt, blocked bool, _ error) {
	var op backend.Op
	op.Verb, op.Cost, op.Quota, op.Anchor = verb, cost, v.ns.Quota, v.ns.Anchor
	if custom != nil {
		op.Quota, op.Anchor = entry.QuotaOf(custom), custom.Anchor
	}
	var k key
	var out entry.Outcome
	v.locate(&k, name, d)
	k.apply(&op, now, &out)
	return out.Verdict, out.Receipt, out.Blocked, out.Err
}

// Settle is Apply, as of now, for a settlement that can be decided in its slot.
// With any other it does nothing and returns false.
func (v *View) Settle(name string, custom *algorithms.Quota, difference, takenAt int64) (done bool) {
	d, now := v.digest(name), clock.Now()
	if v.t.notice(d) != nil {
		return false
	}
	s := v.t.shard(d)
	s.mu.Lock()
	sl := s.find(d)
	done = v.holdsInSlot(sl, custom)
	if done {
		v.decideInSlot(sl, custom, algorithms.Request{Now: max(now, sl.at), Cost: difference, Settles: takenAt})
		v.t.invalidateLocked(s, sl)
	}
	s.mu.Unlock()
	return done
}

// Release is Apply for the release of a take. It needs no batch, and no clock: a lease in
// this process does not run out while its limiter is open.
func (v *View) Release(name string, q *algorithms.Quota, take entry.Receipt) {
	var op backend.Op
	op.Verb, op.Quota, op.Receipt = entry.Release, entry.QuotaOf(q), take
	var k key
	v.locate(&k, name, v.digest(name))
	k.apply(&op, take.At, new(entry.Outcome))
}

// MaxCharges is how many takes TakeAll accepts.
const MaxCharges = 4

// A Charge is one part of a [TakeAll], and then its answer.
type Charge struct {
	View   *View
	Key    string
	Custom algorithms.Quota // zero for the template's
	Cost   int64

	algorithms.Verdict
	Receipt entry.Receipt // zero unless all were charged

	digest  digest
	slot    *slot
	charged slot // what slot becomes if all are allowed
}

func (t *Charge) custom() *algorithms.Quota {
	if t.Custom.Per == 0 {
		return nil
	}
	return &t.Custom
}

// TakeAll is Apply, as of now, for a few takes of different keys that can all be
// decided in their slots. With any others it does nothing and returns false.
func TakeAll(takes []Charge) (done bool) {
	shards := make(shardSet, 0, MaxCharges)
	for i := range takes {
		t := &takes[i]
		t.digest = t.View.digest(t.Key)
		if t.View.t.notice(t.digest) != nil {
			return false
		}
		shards = shards.with(t.View.t.shard(t.digest))
	}
	now := clock.Now()
	shards.lock()
	done = takeAllLocked(takes, now)
	shards.unlock()
	return done
}

func takeAllLocked(takes []Charge, now int64) (done bool) {
	for i := range takes { // in a loop of their own, the lookups miss the cache together
		t := &takes[i]
		t.slot = t.View.t.shard(t.digest).find(t.digest)
	}
	allowed := true
	for i := range takes {
		t := &takes[i]
		if !t.View.holdsInSlot(t.slot, t.custom()) {
			return false
		}
		for j := range i {
			if takes[j].slot == t.slot {
				return false
			}
		}
		t.charged.used, t.charged.aux = t.slot.used, t.slot.aux
		t.charged.at = t.slot.at
		t.Verdict = t.View.decideInSlot(&t.charged, t.custom(), algorithms.Request{Now: max(now, t.slot.at), Cost: t.Cost})
		allowed = allowed && t.RetryAfter == 0
	}
	for i := range takes {
		switch t := &takes[i]; {
		case allowed:
			t.slot.at, t.slot.used, t.slot.aux = t.charged.at, t.charged.used, t.charged.aux
			s := t.View.t.shard(t.digest)
			t.View.t.noteChangeLocked(s, t.slot)
			t.Receipt = t.View.receiptLocked(s, t.Key, t.digest, t.charged.at)
		case t.RetryAfter == 0: // describe it without the charge
			t.Verdict = t.View.decideInSlot(t.slot, t.custom(), algorithms.Request{Now: t.charged.at})
		}
	}
	return true
}
