package table

import (
	"context"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// Apply implements backend.Backend. It holds the shards of all the keys at once,
// so several takes are atomic, also across tables.
func (v *View) Apply(_ context.Context, now int64, ops []backend.Op, out []entry.Outcome) {
	if len(ops) > 1 {
		applyAll(now, ops, out)
		return
	}
	var k key
	v.locate(&k, ops[0].Key, v.digest(ops[0].Key))
	if v.ns.Cloner != nil {
		allowed, err := k.callClone(now)
		out[0] = entry.Outcome{Allowed: allowed, Err: err}
	} else if err := v.t.notice(k.digest); err != nil {
		out[0] = entry.Outcome{Err: err}
	} else {
		k.apply(&ops[0].Op, now, &out[0])
	}
}

func (k *key) apply(op *entry.Op, now int64, out *entry.Outcome) {
	if err := k.update(op.Cost, now, func() bool { return k.applyLocked(op, now, out) }); err != nil {
		*out = entry.Outcome{Err: err}
	}
}

// applyLocked carries out any op, unless the key is new and needs room.
func (k *key) applyLocked(op *entry.Op, now int64, out *entry.Outcome) (needsRoom bool) {
	v, t, s := k.view, k.t, k.shard
	sl := s.find(k.digest)
	if sl == nil {
		now = max(now, s.lastRemoval)
	}
	at := v.timeAt(now)
	e, err := k.entryLocked(sl, now, new(entry.Entry))
	if err != nil && (op.Verb != entry.Reset || sl == nil) { // a reset clears what is corrupt
		*out = entry.Outcome{Err: err}
		return false
	}

	isLease := v.holder != 0 && op.Verb.HasReceipt() // which is stored under its receipt
	if isLease {
		op.Receipt = v.receiptLocked(s, k.name, k.digest, at)
	}
	changed := e.Apply(v.algorithm, op, at, out)
	if !isLease && (op.Verb.Takes() && out.Allowed || op.Verb == entry.Spend) {
		out.Receipt = v.receiptLocked(s, k.name, k.digest, out.At)
	}
	out.Skew = at - now
	if op.Verb == entry.Reset && t.hasLockouts() {
		t.durable.lockouts.lift(k.group(), k.digest)
	}

	switch {
	case !changed:
	case (op.Verb == entry.Reset || op.Cost < 0) && e.Life(v.algorithm, at) == 0:
		if sl != nil {
			t.removeLocked(s, sl, now)
		}
	default:
		if sl == nil {
			if sl = k.insertLocked(); sl == nil {
				return true
			}
		}
		s.setEntry(sl, e, v.algorithm, k.ruleFor(sl, e, at))
		t.invalidateLocked(s, sl)
	}
	return false
}

// entryLocked returns the entry in sl, which is nil for a new key. One that is
// not held as an entry is unpacked into scratch.
func (k *key) entryLocked(sl *slot, now int64, scratch *entry.Entry) (_ *entry.Entry, err error) {
	switch v := k.shard.value(sl).(type) {
	case nil:
		switch {
		case sl != nil:
			scratch.State, scratch.Quota = sl.state(), k.t.rules.get(sl.rule).quota
		case k.t.closed():
			err = backend.ErrClosed
		case k.t.hasLockouts():
			scratch.BlockedUntil = k.t.durable.lockouts.until(k.group(), k.digest)
		}
	case *largeEntry:
		return &v.Entry, nil
	case *record:
		*scratch, err = v.entry(k.view.algorithm, k.t.clock.at(now))
	default:
		err = entry.ErrDamaged
	}
	return scratch, err
}

// ruleFor returns the number under which sl can hold e, or spilled.
func (k *key) ruleFor(sl *slot, e *entry.Entry, at int64) uint16 {
	switch {
	case !fitsInSlot(e, at):
		return spilled
	case sl.rule >= firstNumber && k.t.rules.get(sl.rule).quota == e.Quota:
		return sl.rule
	}
	return k.view.ruleNumber(e.Quota)
}

// usualBatch is how many ops a batch can have before its keys are allocated.
const usualBatch = 4

func applyAll(now int64, ops []backend.Op, out []entry.Outcome) {
	keys := make([]key, usualBatch)
	if len(ops) > usualBatch {
		keys = make([]key, len(ops))
	}
	keys = keys[:len(ops)]
	for i := range ops {
		v := ops[i].Namespace.Backend.(*View) // no other backend is in process
		v.locate(&keys[i], ops[i].Key, v.digest(ops[i].Key))
		if err := v.t.notice(keys[i].digest); err != nil {
			for j := range out {
				out[j] = entry.Outcome{Err: err}
			}
			return
		}
	}
	for i := lockAndApplyAll(keys, now, ops, out); i >= 0; i = lockAndApplyAll(keys, now, ops, out) {
		if err := keys[i].makeRoom(ops[i].Cost, now); err != nil {
			out[i] = entry.Outcome{Err: err}
			break
		}
	}
	for i := range keys {
		keys[i].releasePlace()
	}
}

// lockAndApplyAll returns the index of a new key that needs room, in which case nothing has changed, or else -1.
func lockAndApplyAll(keys []key, now int64, ops []backend.Op, out []entry.Outcome) (needsRoom int) {
	shards := make(shardSet, 0, usualBatch)
	for i := range keys {
		shards = shards.with(keys[i].shard)
	}
	shards.lock()
	defer shards.unlock()

	verb := ops[0].Verb
	for i := range ops {
		ops[i].Verb = entry.Peek
		keys[i].applyLocked(&ops[i].Op, now, &out[i])
		ops[i].Verb = verb
	}
	if verb == entry.Peek || !entry.AllAllowed(out) {
		return -1
	}
	for i := range keys {
		k := &keys[i]
		if ops[i].Cost == 0 || k.shard.find(k.digest) != nil {
			continue
		}
		repeated := slices.ContainsFunc(keys[:i], func(earlier key) bool {
			return earlier.hasPlace && earlier.shard == k.shard && earlier.digest == k.digest
		})
		if !repeated && !k.claimPlace() {
			return i
		}
	}
	for i := range ops {
		ops[i].Reserved = 0 // it included the earlier takes of this key, which have now been made
		keys[i].applyLocked(&ops[i].Op, now, &out[i])
		if out[i].Allowed {
			continue
		}
		// What each peek allowed can still be too much together, as with a key's last free period.
		for j := range i {
			keys[j].applyLocked(new(ops[j].Refund(&out[j])), now, new(entry.Outcome))
		}
		break
	}
	return -1
}
