package table

import (
	"cmp"
	"context"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// usualBatch is how many ops a batch can have before its keys are allocated.
const usualBatch = 4

// Apply implements backend.Backend. It holds the shards of all the keys at once,
// so several takes are atomic, also across tables.
func (v *View) Apply(_ context.Context, now int64, ops []backend.Op, out []backend.Outcome) {
	keys := make([]key, 0, usualBatch)
	for i := range ops {
		view, ok := ops[i].Namespace.Backend.(*View)
		if !ok { // v stands in for that backend in an outage
			view = v
		}
		keys = append(keys, view.key(ops[i].Key, view.digest(ops[i].Key)))
	}
	if v.ns.Cloner != nil {
		out[0] = keys[0].callClone(now)
		return
	}
	for i := range keys {
		if err := keys[i].t.notice(keys[i].digest); err != nil {
			fail(out, i, err)
			return
		}
	}
	apply(keys, now, ops, out)
}

// fail refuses a batch for the sake of one of its ops.
func fail(out []backend.Outcome, i int, err error) {
	for j := range out {
		out[j] = backend.Outcome{Allowed: true}
	}
	out[i] = backend.Outcome{Err: err}
}

func apply(keys []key, now int64, ops []backend.Op, out []backend.Outcome) {
	for {
		i := lockAndApply(keys, now, ops, out)
		if i == len(keys) {
			break
		}
		if err := keys[i].makeRoom(ops[i].Cost, now); err != nil {
			out[i] = backend.Outcome{Err: err}
			break
		}
	}
	for i := range keys {
		keys[i].releasePlace()
	}
}

// lockAndApply returns the index of a new key that needs room, in which case
// nothing has changed, or else len(keys).
func lockAndApply(keys []key, now int64, ops []backend.Op, out []backend.Outcome) (needsRoom int) {
	// Every call locks in the same order, so none deadlocks.
	type lock struct {
		order uint64
		shard *shard
	}
	locks := make([]lock, 0, usualBatch)
	for i := range keys {
		locks = append(locks, lock{keys[i].lockOrder(), keys[i].shard})
	}
	if len(locks) > 1 {
		slices.SortFunc(locks, func(a, b lock) int { return cmp.Compare(a.order, b.order) })
		locks = slices.Compact(locks)
	}
	for _, l := range locks {
		l.shard.mu.Lock()
	}
	defer func() { // a user's algorithm may panic
		for _, l := range locks {
			l.shard.mu.Unlock()
		}
	}()

	switch {
	case applyInSlotsLocked(keys, now, ops, out):
		return len(keys)
	case len(keys) > 1:
		return takeAllLocked(keys, now, ops, out)
	}
	var hadRoom bool
	if out[0], hadRoom = keys[0].applyLocked(&ops[0], now); !hadRoom {
		return 0
	}
	return 1
}

// takeAllLocked peeks at every key, and charges them only if all fit.
func takeAllLocked(keys []key, now int64, ops []backend.Op, out []backend.Outcome) (needsRoom int) {
	for i, op := range ops {
		op.Verb = backend.Peek
		out[i], _ = keys[i].applyLocked(&op, now) // a peek needs no room
	}
	if ops[0].Verb == backend.Peek || !backend.AllAllowed(out) {
		return len(keys)
	}
	for i := range keys {
		if k := &keys[i]; ops[i].Cost > 0 && k.shard.find(k.digest) == nil && !k.claimPlaceLocked(now) {
			return i
		}
	}
	for i, op := range ops {
		op.Reserved = 0 // it included the earlier takes of this key, which have now been made
		if out[i], _ = keys[i].applyLocked(&op, now); out[i].Allowed {
			continue
		}
		// What each peek allowed can still be too much together, as with a key's last free period.
		for j := range i {
			refund := ops[j].Refund(&out[j])
			keys[j].applyLocked(&refund, now)
		}
		break
	}
	return len(keys)
}
