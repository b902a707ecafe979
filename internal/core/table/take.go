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

// This file is the fast path. A key whose slot holds one usage, under the take's own quota and
// with no block, needs nothing that Entry.Apply would add to the algorithm. So the algorithm is
// called on the slot itself. Any other key goes on to the common path.
//
// Here a cost is valid and positive, a nil quota is the template's, and the clock is this process's.

func (v *View) prepareFastPath() {
	t, a := v.t, v.ns.Algorithm
	switch a.(type) {
	case algorithms.TokenBucket, algorithms.FixedWindow, algorithms.SlidingWindowCounter, algorithms.CalendarWindow:
		v.decidesInSlot = v.rule != spilled && !t.hasLockouts()
	}
	v.onProcessClock = t.durable == nil && !v.isCalendar
	v.spendsInSlot = v.decidesInSlot && v.onProcessClock && t.advisor == nil && a == algorithms.TokenBucket{}
	v.template = v.ns.Quota.Plain()
	v.template.Anchor = v.ns.Anchor
	v.capacity = int64(algorithms.Capacity(a, v.template))
}

// Allow is Take of 1 under the template's quota. Since it describes nothing, a
// token bucket needs no division.
func (v *View) Allow(name string) bool {
	t := v.t
	var d digest
	if v.private {
		d = digest{maphash.Comparable(t.seeds[0], name), maphash.Comparable(t.seeds[1], name)}.salted(v.salt) // v.digest, inlined
	} else {
		d = v.digest(name)
	}
	now := clock.Now()
	if v.spendsInSlot {
		if t.denial.hi.Load() == d.hi && t.denial.holds(d, v.rule, now) {
			return false
		}
		s := t.shard(d)
		s.mu.Lock()
		sl := s.find(d)
		if sl == nil {
			if sl, _ = v.addLocked(s, name, d, 1, now); sl == nil {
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
			} else {
				s.denials++
			}
			s.mu.Unlock()
			return over.IsZero()
		}
		s.mu.Unlock()
	}
	var out entry.Outcome
	v.take(name, d, nil, 1, now, &out)
	return out.Allowed
}

// Take is Apply, as of now, for one take. out must be zero.
func (v *View) Take(name string, custom *algorithms.Quota, cost int64, out *entry.Outcome) {
	v.take(name, v.digest(name), custom, cost, clock.Now(), out)
}

func (v *View) take(name string, d digest, custom *algorithms.Quota, cost, now int64, out *entry.Outcome) {
	t := v.t
	if err := t.notice(d); err != nil {
		out.Err = err
		return
	}
	if !v.decidesInSlot {
		v.takeByApply(name, d, custom, cost, now, out)
		return
	}
	at := v.timeAt(now)
	if t.denial.hi.Load() == d.hi && cost == 1 && custom == nil && t.denial.recall(d, v.rule, at, out) {
		out.Used = v.capacity
		return
	}

	s := t.shard(d)
	s.mu.Lock()
	sl := s.find(d)
	if sl == nil && custom == nil {
		if sl, out.Err = v.addLocked(s, name, d, cost, now); sl == nil {
			s.mu.Unlock()
			return
		}
	}
	if !v.holdsInSlot(sl, custom) {
		s.mu.Unlock()
		v.takeByApply(name, d, custom, cost, now, out)
		return
	}
	at = max(at, sl.at)
	v.decideInSlot(sl, custom, algorithms.Request{Now: at, Cost: cost}, out)
	if out.Allowed {
		t.noteChangeLocked(s, sl)
		out.Receipt = v.receiptLocked(s, name, d, at)
		s.denials = min(s.denials, math.MaxUint8-1) // or Allow would keep coming here
	} else if s.denials++; s.denials == 0 && cost == 1 && out.Used == v.capacity { // a debt shrinks, and so cannot be cached
		t.denial.publish(sl, out, at)
	}
	s.mu.Unlock()
}

// A Take is one of those that [TakeAll] makes. Its caller fills in the first four fields.
type Take struct {
	View   *View
	Name   string
	Custom algorithms.Quota // a Per of 0 means the template's
	Cost   int64
	Out    entry.Outcome

	digest  digest
	shard   *shard
	slot    *slot
	charged slot
}

// TakeAll makes all the takes if each is of another key that is held in its slot, and fits.
// Otherwise it changes nothing, and leaves them to the common path.
func TakeAll(takes []Take) (done bool) {
	shards := make(shardSet, 0, usualBatch)
	for i := range takes {
		k := &takes[i]
		if !k.View.decidesInSlot || k.View.t.advisor != nil {
			return false
		}
		k.digest = k.View.digest(k.Name)
		k.shard = k.View.t.shard(k.digest)
		shards = shards.with(k.shard)
	}
	now := clock.Now()
	shards.lock()
	defer shards.unlock()
	for i := range takes {
		k, custom := &takes[i], (*algorithms.Quota)(nil)
		if k.Custom.Per != 0 {
			custom = &k.Custom
		}
		k.slot = k.shard.find(k.digest)
		for j := range i {
			if takes[j].slot == k.slot {
				return false
			}
		}
		if !k.View.holdsInSlot(k.slot, custom) {
			return false
		}
		k.charged = *k.slot
		if k.View.decideInSlot(&k.charged, custom, algorithms.Request{Now: max(k.View.timeAt(now), k.slot.at), Cost: k.Cost}, &k.Out); !k.Out.Allowed {
			return false
		}
	}
	for i := range takes {
		k := &takes[i]
		*k.slot = k.charged
		k.View.t.noteChangeLocked(k.shard, k.slot)
		k.Out.Receipt = k.View.receiptLocked(k.shard, k.Name, k.digest, k.slot.at)
	}
	return true
}

func (v *View) takeByApply(name string, d digest, custom *algorithms.Quota, cost, now int64, out *entry.Outcome) {
	var op entry.Op
	op.Verb, op.Cost, op.Quota, op.Anchor = entry.Take, cost, v.ns.Quota, v.ns.Anchor
	if custom != nil {
		op.Quota, op.Anchor = entry.QuotaOf(custom), custom.Anchor
	}
	var k key
	v.locate(&k, name, d)
	k.apply(&op, now, out)
}

// holdsInSlot reports whether decideInSlot can be used. sl may be nil.
func (v *View) holdsInSlot(sl *slot, custom *algorithms.Quota) bool {
	switch {
	case sl == nil || sl.rule == spilled:
		return false
	case custom == nil:
		return sl.rule == v.rule
	}
	held := &v.t.rules.get(sl.rule).quota
	return held.Per == custom.Per && held.Limit == custom.Limit && held.Burst == custom.Burst && !held.FromRate
}

// decideInSlot charges sl if the request fits.
func (v *View) decideInSlot(sl *slot, q *algorithms.Quota, r algorithms.Request, out *entry.Outcome) {
	if q == nil {
		q = &v.template
	}
	state := sl.state()
	var verdict algorithms.Verdict
	switch a := v.algorithm.(type) { // direct calls copy less
	case algorithms.TokenBucket:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.FixedWindow:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.SlidingWindowCounter:
		state, verdict = a.Decide(state, *q, r)
	case algorithms.CalendarWindow:
		state, verdict = a.Decide(state, *q, r)
	}
	out.Verdict, out.Allowed = verdict, verdict.RetryAfter == 0
	if out.Allowed {
		sl.at, sl.used, sl.aux = r.Now, state.Used, state.Aux
	}
}

// addLocked returns the slot of a key that was absent, under the template's rule
// unless another call has added it first. It may unlock the shard meanwhile.
func (v *View) addLocked(s *shard, name string, d digest, cost, now int64) (*slot, error) {
	t, g := v.t, v.group
	if v.ns.KeyGroup != nil || !t.claimPlace(g) {
		s.mu.Unlock()
		g = v.groupOf(name)
		err := t.makeRoom(d, g, cost, now, v.ns.Report)
		s.mu.Lock()
		if sl := s.find(d); sl != nil {
			if err == nil {
				t.releasePlace()
			}
			return sl, nil
		}
		if err != nil {
			return nil, err
		}
	}
	if t.closed() {
		t.releasePlace()
		return nil, backend.ErrClosed
	}
	sl := t.insertLocked(s, d, g)
	sl.rule, sl.at = v.rule, v.timeAt(s.lastRemoval)
	return sl, nil
}
