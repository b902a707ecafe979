package table

import (
	"math/rand/v2"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A View is one limiter's part of a table. It implements backend.Backend.
type View struct {
	t       *Table
	ns      *backend.Namespace
	salt    digest
	ownSalt bool // it is random, so no stored key leads to the same slots

	// algorithm is the namespace's, as it must be called with this table's times.
	algorithm algorithms.Algorithm

	group     *group // of its keys, unless they name their own
	rule      uint16 // the template's
	numbered  bool   // whether the algorithm's rules can have numbers
	fixedSize bool   // whether the algorithm is one of those that decideInSlot calls

	// plainTokenBucket says that Allow can spend tokens itself, with no advisor to tell.
	plainTokenBucket bool
	capacity         int64 // the template's
	template         algorithms.Quota

	inFlight bool
	holder   uint32 // of its leases
}

// newView returns a view that, unless private, has the keys of all with its prefix.
func newView(t *Table, ns *backend.Namespace, a algorithms.Algorithm, private bool) *View {
	v := &View{t: t, ns: ns, algorithm: a, salt: t.salt(ns.Prefix), ownSalt: private, rule: spilled, numbered: hashable(ns.Algorithm)}
	switch ns.Algorithm.(type) {
	case algorithms.TokenBucket, algorithms.FixedWindow, algorithms.SlidingWindowCounter, algorithms.CalendarWindow:
		v.fixedSize = true
	}
	if private {
		v.salt = digest{rand.Uint64(), rand.Uint64()}
	}
	if v.numbered {
		v.rule = t.ruleNumber(a, ns.Quota)
	}
	v.plainTokenBucket = t.advisor == nil && v.fixedSize && v.rule != spilled && ns.Algorithm == algorithms.TokenBucket{}
	v.template, v.inFlight = ns.Quota.Plain(), entry.IsInFlight(ns.Algorithm)
	v.template.Anchor = ns.Anchor
	v.capacity = int64(entry.Capacity(ns.Algorithm, v.template))
	v.group = t.group(v.salt)
	return v
}

// attach makes v the backend of its limiter.
func (v *View) attach() {
	v.ns.ID = v.salt.hi ^ v.t.shards[0].lockOrder // copies of a saved table have equal salts
	v.ns.Private = v.ownSalt
	if v.inFlight {
		v.holder = holders.Add(1)
		v.algorithm = entry.HeldInProcess{Holder: v.holder}
	}
	if entry.IsCalendar(v.ns.Algorithm) {
		clock.SystemClock().Watch()
	}
}

// Atomic implements backend.Backend.
func (*View) Atomic() bool { return true }

// Close implements backend.Backend. Other limiters may share its keys, so its leases begin to run out.
func (v *View) Close() {
	if d := v.t.durable; d != nil {
		v.ns.ReleasePrefix()
		d.unsubscribe(v.ns)
	}
	if !v.inFlight || v.ownSalt {
		return
	}
	for i := range v.t.shards {
		s := &v.t.shards[i]
		s.mu.Lock()
		for _, spilled := range s.spill {
			if e, ok := spilled.(*largeEntry); ok && e.Leases != nil {
				e.Abandon(v.holder, clock.Now())
				s.nextExpiry = 0
			}
		}
		s.mu.Unlock()
	}
}

// Owner implements backend.Backend.
func (v *View) Owner(name string) uint32 {
	if !v.ownSalt {
		return v.ns.SharedOwner(name)
	}
	return privateOwner(v.digest(name))
}

// privateOwner needs no checksum, since no other process can have the key.
func privateOwner(d digest) uint32 { return max(uint32(d.hi), 1) }

func (v *View) receiptLocked(s *shard, name string, d digest, at int64) entry.Receipt {
	s.takes++
	r := entry.Receipt{At: at, ID: s.takes + uint32(d.lo), Owner: privateOwner(d)}
	if !v.ownSalt {
		r.Owner = v.ns.SharedOwner(name)
	}
	return r
}

// digest agrees with the one that Load finds for the same key in its stored
// form. Nobody can name a private view's keys, so those are taken as they are.
func (v *View) digest(name string) digest {
	if !v.ownSalt {
		name = backend.Storable(name, new(backend.KeyBuffer))
	}
	return v.t.digest(name).salted(v.salt)
}

// locate fills in a zero key.
func (v *View) locate(k *key, name string, d digest) {
	k.t, k.view, k.name, k.digest, k.shard = v.t, v, name, d, v.t.shard(d)
}

func (v *View) groupOf(name string) *group {
	if n := v.ns.GroupPrefix; n > 0 && n <= len(name) {
		return v.t.group(v.t.digest(name[:n]).salted(v.salt))
	}
	return v.group
}

func (v *View) ruleNumber(q entry.Quota) uint16 {
	switch {
	case q == v.ns.Quota:
		return v.rule
	case v.numbered:
		return v.t.ruleNumber(v.algorithm, q)
	}
	return spilled
}

// entryLocked returns the entry in sl, which is nil for a new key. One that is
// not held as an entry is unpacked into scratch.
func (k *key) entryLocked(sl *slot, now int64, scratch *entry.Entry) (_ *entry.Entry, err error) {
	switch v := k.shard.value(sl).(type) {
	case nil:
		if sl != nil {
			scratch.State, scratch.Quota = sl.state(), k.t.rules.get(sl.rule).quota
		}
	case *largeEntry:
		return &v.Entry, nil
	case *record:
		*scratch, err = v.entry(k.view.algorithm, now)
	default:
		err = entry.ErrDamaged
	}
	return scratch, err
}

// applyLocked carries out any op. If the key is new and has no place, nothing has changed.
func (k *key) applyLocked(op *backend.Op, now int64, out *entry.Outcome) (hadRoom bool) {
	t, s, a := k.t, k.shard, k.view.algorithm
	sl := s.find(k.digest)
	if sl == nil {
		if t.closed() {
			*out = entry.Outcome{Err: backend.ErrClosed}
			return true
		}
		now = max(now, s.lastRemoval)
	}
	e, err := k.entryLocked(sl, now, new(entry.Entry))
	if err != nil && op.Verb != entry.Reset {
		*out = entry.Outcome{Err: err}
		return true
	}
	sameQuota := e.Quota == op.Quota && len(e.More) == 0
	if k.view.inFlight && op.Verb == entry.Take {
		op.Receipt = k.view.receiptLocked(s, k.name, k.digest, now)
	}
	changed := e.Apply(a, &op.Op, now, out)
	if op.Verb.Takes() && out.Allowed && !k.view.inFlight {
		out.Receipt = k.view.receiptLocked(s, k.name, k.digest, out.At)
	}
	if !changed {
		return true
	}

	k.exempt = op.Verb == entry.Reset || op.Verb == entry.Block
	switch {
	case op.Verb == entry.Reset:
		return k.resetLocked(sl, now)
	case (op.Verb == entry.Settle || op.Verb == entry.Cancel) && e.Life(a, now) == 0:
		if sl != nil {
			t.removeLocked(s, sl, now)
		}
		return true
	case op.Verb == entry.Block && sl == nil: // it may have been evicted under a longer one
		e.BlockedUntil = max(e.BlockedUntil, k.lockedOutUntilLocked())
	}
	if sl == nil {
		if !k.claimPlaceLocked(now) {
			return false
		}
		sl = k.insertLocked()
	}
	if !op.Verb.Takes() || !sameQuota {
		t.invalidateLocked(s, sl)
	}
	k.storeLocked(sl, e, now)
	t.noteChangeLocked(s, sl)
	return true
}

// resetLocked removes the key. If its absence would mean that it is locked out,
// it holds an empty record instead.
func (k *key) resetLocked(sl *slot, now int64) (hadRoom bool) {
	until := k.lockedOutUntilLocked()
	if until <= now {
		if sl != nil {
			k.t.removeLocked(k.shard, sl, now)
		}
		return true
	}
	if sl == nil {
		if !k.claimPlaceLocked(now) {
			return false
		}
		sl = k.insertLocked()
	}
	k.shard.setValue(sl, &record{expiry: expiry(until)})
	k.t.invalidateLocked(k.shard, sl)
	return true
}

// storeLocked puts e in the slot itself if it fits there, and spills it if not.
func (k *key) storeLocked(sl *slot, e *entry.Entry, now int64) {
	s, number := k.shard, uint16(spilled)
	if !e.HasLog() && e.BlockedUntil <= now && len(e.More) == 0 {
		number = sl.rule
		if number < firstNumber || k.t.rules.get(number).quota != e.Quota {
			number = k.view.ruleNumber(e.Quota)
		}
	}
	if number != spilled {
		s.release(sl)
		sl.rule, sl.at, sl.used, sl.aux = number, e.State.At, e.State.Used, e.State.Aux
	} else if _, changedInPlace := s.value(sl).(*largeEntry); !changedInPlace {
		s.setValue(sl, &largeEntry{*e, k.view.algorithm})
	}
}
