package table

import (
	"cmp"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
)

// A key is one key's location in a table, for the length of a call.
//
// Adding it takes a place. Making room locks other shards, so a call that finds
// the table full changes nothing, unlocks, calls makeRoom, and starts again.
type key struct {
	t      *Table
	view   *View // nil for a call of the Storage methods
	name   string
	digest digest
	shard  *shard

	knownGroup *group
	hasPlace   bool
}

// group is looked up only for a key that is absent.
func (k *key) group() *group {
	switch {
	case k.knownGroup != nil:
	case k.view == nil:
		prefix, _ := splitStoredKey(k.name)
		k.knownGroup = k.t.group(k.t.salt(prefix))
	default:
		k.knownGroup = k.view.groupOf(k.name)
	}
	return k.knownGroup
}

// update calls change under the key's lock, and again after making room for as long as it needs that.
func (k *key) update(cost, now int64, change func() (needsRoom bool)) (err error) {
	for err == nil && k.whileLocked(change) {
		err = k.makeRoom(cost, now)
	}
	k.releasePlace()
	return err
}

func (k *key) whileLocked(f func() bool) bool {
	k.shard.mu.Lock()
	defer k.shard.mu.Unlock() // a user's algorithm may panic
	return f()
}

// claimPlace reports whether the key, which is absent, can be inserted.
func (k *key) claimPlace() bool {
	k.hasPlace = k.hasPlace || k.t.claimPlace(k.group())
	return k.hasPlace
}

func (k *key) makeRoom(cost, now int64) error {
	report := func(error) {} // behind a wrapper there is no limiter to tell
	if k.view != nil {
		report = k.view.ns.Report
	}
	err := k.t.makeRoom(k.digest, k.group(), cost, now, report)
	k.hasPlace = err == nil
	return err
}

// insertLocked returns nil if the key needs room.
func (k *key) insertLocked() *slot {
	if !k.claimPlace() {
		return nil
	}
	k.hasPlace = false
	return k.t.insertLocked(k.shard, k.digest, k.group())
}

// releasePlace gives back a place that was claimed and not needed.
func (k *key) releasePlace() {
	if k.hasPlace {
		k.hasPlace = false
		k.t.releasePlace()
	}
}

// put sets the key's value to what update returns, unless that is nil. update runs under the
// shard's lock, perhaps more than once. Its slot is nil for a key that is absent or has expired.
func (k *key) put(at moment, update func(*slot) value) (err error) {
	t, s := k.t, k.shard
	if err := t.notice(k.digest); err != nil {
		return err
	}
	full := k.update(1, at.now, func() (needsRoom bool) {
		if t.closed() {
			err = backend.ErrClosed
			return false
		}
		sl := s.find(k.digest)
		if sl != nil && t.life(s, sl, at) == 0 {
			t.removeLocked(s, sl, at.now)
			sl = nil
		}
		v := update(sl)
		if v == nil {
			return false
		}
		if sl == nil {
			if sl = k.insertLocked(); sl == nil {
				return true
			}
		}
		s.setValue(sl, v)
		t.invalidateLocked(s, sl)
		return false
	})
	return cmp.Or(full, err)
}
