package table

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// Keys is one limiter's view of a table.
type Keys struct {
	t         *Table
	space     backend.Space
	within    digest
	fixedSize bool   // whether the algorithm is one of the three that Take calls by name
	canFlat   bool   // whether the algorithm's rules can have numbers
	rule      uint32 // the number of the template's
}

// Open implements storage.Decider. The result is a *Keys.
func (t *Table) Open(space backend.Space) backend.Keys {
	k := &Keys{t: t, space: space, within: t.space(space.Prefix), canFlat: hashable(space.Algorithm), rule: spilled}
	switch space.Algorithm.(type) {
	case algorithms.TokenBucket, algorithms.FixedWindow, algorithms.SlidingWindowCounter:
		k.fixedSize = true
	}
	if space.Private {
		k.within = digest{rand.Uint64(), rand.Uint64()}
	}
	if k.canFlat {
		k.rule = t.rules.number(rule{space.Algorithm, space.Quota})
	}
	return k
}

// Now is the clock by which k decides.
func (k *Keys) Now() int64 { return k.t.now() }

// digest agrees with the one that Load finds for the same key in its stored
// form. Nobody can name a private space's keys, so those are taken as they are.
func (k *Keys) digest(key string) digest {
	if !k.space.Private {
		key = backend.Storable(key, new(backend.KeyBuffer))
	}
	return k.t.digest(key).within(k.within)
}

// errNoRoom asks for makeRoom, which cannot be called under a shard's lock.
var errNoRoom = errors.New("no room")

// Decide implements backend.Keys.
func (k *Keys) Decide(_ context.Context, key string, op backend.Op) (out backend.Outcome, err error) {
	err = k.Apply(key, &op, &out)
	return out, err
}

// Apply is Decide without the copying.
func (k *Keys) Apply(key string, op *backend.Op, out *backend.Outcome) error {
	d := k.digest(key)
	if err := k.t.notice(d); err != nil {
		return err
	}
	now := op.At
	if now == 0 || op.Verb != backend.Take {
		now = k.t.now()
	}
	return k.decide(d, op, now, out)
}

func (k *Keys) decide(d digest, op *backend.Op, now int64, out *backend.Outcome) error {
	for {
		if err := k.apply(d, op, now, out); err != errNoRoom { //nolint:errorlint // never wrapped
			return err
		}
		if err := k.t.makeRoom(d, op.Cost, k.space.Report); err != nil {
			return err
		}
	}
}

func (k *Keys) apply(d digest, op *backend.Op, now int64, out *backend.Outcome) error {
	t, a := k.t, k.space.Algorithm
	s := &t.shards[d.shard()]
	s.mu.Lock()
	defer s.mu.Unlock() // a user's algorithm may panic

	var e backend.Entry
	sl := s.find(d)
	switch {
	case sl == nil:
		now = max(now, s.lastRemoval)
	case sl.rule != spilled:
		e.State.At, e.State.Used, e.State.Aux = sl.at, sl.used, sl.aux
		e.Quota = t.rules.get(sl.rule).quota
	case op.Verb != backend.Reset:
		var err error
		if e, err = s.value(sl).entry(a, now); err != nil {
			return err
		}
	}
	sameQuota := e.Quota == op.Quota
	if !e.Apply(a, op, now, out) {
		return nil
	}

	if op.Verb != backend.Take && e.Life(a, now) == 0 {
		if sl != nil {
			t.removeLocked(s, sl, now)
		}
		return nil
	}
	if sl == nil {
		if sl = t.insertLocked(s, d); sl == nil {
			return errNoRoom
		}
	}
	if op.Verb != backend.Take || !sameQuota {
		t.loosenLocked(s, sl)
	}
	flat := e.BlockedUntil <= now && e.State == algorithms.State{At: e.State.At, Used: e.State.Used, Aux: e.State.Aux}
	if !flat || !sameQuota || sl.rule == spilled {
		k.place(s, sl, &e, flat)
	}
	if sl.rule != spilled {
		sl.at, sl.used, sl.aux = e.State.At, e.State.Used, e.State.Aux
	}
	return nil
}

// place gives the slot the number of e's rule or, failing that, spills e.
func (k *Keys) place(s *shard, sl *slot, e *backend.Entry, flat bool) {
	number := uint32(spilled)
	if flat && e.Quota == k.space.Quota {
		number = k.rule
	} else if flat && k.canFlat {
		number = k.t.rules.number(rule{k.space.Algorithm, e.Quota})
	}
	if number != spilled {
		s.release(sl)
		sl.rule = number
	} else if large, ok := s.value(sl).(*largeEntry); ok {
		large.Entry = *e
	} else {
		s.setValue(sl, &largeEntry{*e, k.space.Algorithm})
	}
}
