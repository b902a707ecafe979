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
		out[0] = k.callClone(now)
	} else if err := v.t.notice(k.digest); err != nil {
		out[0] = entry.Outcome{Err: err}
	} else {
		k.apply(&ops[0], now, &out[0])
	}
}

func (k *key) apply(op *backend.Op, now int64, out *entry.Outcome) {
	for !k.lockAndApply(op, now, out) {
		if err := k.makeRoom(op.Cost, now); err != nil {
			*out = entry.Outcome{Err: err}
			break
		}
	}
	k.releasePlace()
}

func (k *key) lockAndApply(op *backend.Op, now int64, out *entry.Outcome) (hadRoom bool) {
	k.shard.mu.Lock()
	defer k.shard.mu.Unlock() // a user's algorithm may panic
	return k.applyLocked(op, now, out)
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
		v := ops[i].Namespace.Backend.(*View) // no other backend is atomic
		v.locate(&keys[i], ops[i].Key, v.digest(ops[i].Key))
		if err := v.t.notice(keys[i].digest); err != nil {
			for j := range out {
				out[j] = entry.Outcome{Err: err}
			}
			return
		}
	}
	for {
		i := lockAndApplyAll(keys, now, ops, out)
		if i == len(keys) {
			break
		}
		if err := keys[i].makeRoom(ops[i].Cost, now); err != nil {
			out[i] = entry.Outcome{Err: err}
			break
		}
	}
	for i := range keys {
		keys[i].releasePlace()
	}
}

// lockAndApplyAll returns the index of a new key that needs room, in which case
// nothing has changed, or else len(keys).
func lockAndApplyAll(keys []key, now int64, ops []backend.Op, out []entry.Outcome) (needsRoom int) {
	shards := make(shardSet, 0, usualBatch)
	for i := range keys {
		shards = shards.with(keys[i].shard)
	}
	shards.lock()
	defer shards.unlock()

	for i, op := range ops {
		op.Verb = entry.Peek
		keys[i].applyLocked(&op, now, &out[i])
	}
	if ops[0].Verb == entry.Peek || !entry.AllAllowed(out) {
		return len(keys)
	}
	for i := range keys {
		k := &keys[i]
		if ops[i].Cost == 0 || k.shard.find(k.digest) != nil {
			continue
		}
		repeated := slices.ContainsFunc(keys[:i], func(earlier key) bool {
			return earlier.hasPlace && earlier.shard == k.shard && earlier.digest == k.digest
		})
		if !repeated && !k.claimPlaceLocked(now) {
			return i
		}
	}
	for i, op := range ops {
		op.Reserved = 0 // it included the earlier takes of this key, which have now been made
		keys[i].applyLocked(&op, now, &out[i])
		if out[i].Allowed {
			continue
		}
		// What each peek allowed can still be too much together, as with a key's last free period.
		for j := range i {
			keys[j].applyLocked(&backend.Op{Op: ops[j].Refund(&out[j])}, now, new(entry.Outcome))
		}
		break
	}
	return len(keys)
}
