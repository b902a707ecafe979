package table

import (
	"hash/maphash"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// Take is Apply for a take of a valid, positive cost; a nil quota is the
// template's. It has a short cut for the usual case: a known key, not blocked,
// under its own quota, with an algorithm that cannot panic. There Entry.Apply
// has nothing to add to the algorithm.
//
// The answer comes in pieces so that it stays in registers.
func (k *Keys) Take(key string, q *algorithms.Quota, cost int64) (v algorithms.Verdict, at int64, blocked bool, err error) {
	t := k.t
	if !k.space.Private {
		key = backend.Storable(key, new(backend.KeyBuffer))
	}
	d := digest{maphash.Comparable(t.seeds[0], key), maphash.Comparable(t.seeds[1], key)}.within(k.within)
	if t.advisor != nil {
		if err := t.advisor.Notice(d.hi); err != nil {
			return v, 0, false, err
		}
	}
	now := t.now()
	plain := q == nil
	if plain {
		q = &k.space.Quota
		if t.refusal.hi.Load() == d.hi && cost == 1 {
			if v, ok := t.refusal.recall(d, k.rule, now); ok {
				return v, now, false, nil
			}
		}
	}

	s := &t.shards[d.shard()]
	s.mu.Lock()
	sl := s.find(d)
	if sl == nil || !k.fixedSize || sl.rule == spilled || (!plain || sl.rule != k.rule) && t.rules.get(sl.rule).quota != *q {
		s.mu.Unlock()
		var out backend.Outcome
		err = k.decide(d, &backend.Op{Verb: backend.Take, Cost: cost, Quota: *q}, now, &out)
		return out.Verdict, out.At, out.Blocked, err
	}
	now = max(now, sl.at)
	state, r := algorithms.State{At: sl.at, Used: sl.used, Aux: sl.aux}, algorithms.Request{Now: now, Cost: cost}
	switch a := k.space.Algorithm.(type) { // direct calls copy less
	case algorithms.TokenBucket:
		state, v = a.Decide(state, *q, r)
	case algorithms.FixedWindow:
		state, v = a.Decide(state, *q, r)
	case algorithms.SlidingWindowCounter:
		state, v = a.Decide(state, *q, r)
	}
	if v.RetryAfter == 0 {
		sl.at, sl.used, sl.aux = now, state.Used, state.Aux
	} else if s.refusals++; s.refusals == 0 && cost == 1 {
		t.refusal.publish(sl, v, now)
	}
	s.mu.Unlock()
	return v, now, false, nil
}
