package table

import "github.com/ratelimiter/ratelimiter/internal/core/backend"

// A key is one key's location in a table, for the length of a call.
//
// Adding it takes a place. Making room locks other shards, so a call that finds
// the table full unlocks, calls makeRoom, and starts again.
type key struct {
	t      *Table
	view   *View // nil for a call of the Storage methods
	name   string
	digest digest
	shard  *shard

	group     *group // looked up when first needed
	hasPlace  bool
	lockedOut bool
	exempt    bool // the op says what becomes of the key, whatever it was before it was evicted
}

// claimPlaceLocked reports whether the key, which is absent, can be inserted.
func (k *key) claimPlaceLocked(now int64) bool {
	if k.t.closed() {
		return false
	}
	k.lockedOut = now < k.lockedOutUntilLocked() && !k.exempt
	if k.lockedOut {
		return false
	}
	k.hasPlace = k.hasPlace || k.t.claimPlace(k.group)
	return k.hasPlace
}

func (k *key) lockedOutUntilLocked() int64 {
	if k.group == nil {
		k.group = k.findGroup()
	}
	return k.group.lockedOutUntil(k.digest.hi)
}

func (k *key) findGroup() *group {
	if k.view == nil {
		prefix, _ := splitStoredKey(k.name)
		return k.t.group(k.t.salt(prefix))
	}
	return k.view.groupOf(k.name)
}

// makeRoom follows a claimPlaceLocked that failed.
func (k *key) makeRoom(cost, now int64) error {
	if k.t.closed() {
		return backend.ErrClosed
	}
	report := func(error) {} // behind a wrapper there is no limiter to tell
	if k.view != nil {
		report = k.view.ns.Report
	}
	if k.lockedOut {
		return k.t.refuse(errLockedOut, report)
	}
	err := k.t.makeRoom(k.digest, k.group, cost, now, report)
	k.hasPlace = err == nil
	return err
}

func (k *key) insertLocked() *slot {
	k.hasPlace = false
	return k.t.insertLocked(k.shard, k.digest, k.group)
}

// releasePlace gives back a place that was claimed and not needed.
func (k *key) releasePlace() {
	if k.hasPlace {
		k.hasPlace = false
		k.t.releasePlace()
	}
}
