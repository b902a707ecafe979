package table

import (
	"context"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Cache is a table of its own that holds what a shared storage last showed of
// each key. All its times are by that storage's clock.
type Cache struct {
	*View
}

// NewCache returns an empty cache of a namespace. When it is full it forgets the
// keys that have used least, and tells nobody.
func NewCache(ns *backend.Namespace, maxKeys int) Cache {
	quiet := *ns
	quiet.Report = func(error) {}
	return Cache{newView(New(maxKeys, nil), &quiet, ns.Algorithm, true)}
}

// Peek tells how a take would fare, and whether anything is known of the key.
func (m Cache) Peek(op *backend.Op, now int64, out *backend.Outcome) (known bool) {
	var k key
	m.locate(&k, op.Key, m.digest(op.Key))
	k.shard.mu.Lock()
	defer k.shard.mu.Unlock()
	sl := k.shard.find(k.digest)
	e, _ := k.entryLocked(sl, now, new(backend.Entry)) // only a stored record can be unreadable
	e.Apply(m.ns.Algorithm, &backend.Op{Verb: backend.Peek, Quota: op.Quota, Anchor: op.Anchor, Cost: op.Cost, Reserved: op.Reserved}, now, out)
	return sl != nil
}

// Recall sets e, which is zero, to a copy of the key's entry.
func (m Cache) Recall(name string, e *backend.Entry) {
	var k key
	m.locate(&k, name, m.digest(name))
	k.shard.mu.Lock()
	defer k.shard.mu.Unlock()
	if held, _ := k.entryLocked(k.shard.find(k.digest), 0, e); held != e {
		*e = held.Clone()
	}
}

// Remember takes over e, unless the cache has a later reading or no room.
func (m Cache) Remember(name string, e *backend.Entry) {
	var k key
	m.locate(&k, name, m.digest(name))
	k.exempt = true
	for !k.tryRemember(e) {
		if k.makeRoom(1, e.Source.ReadAt) != nil {
			break
		}
	}
	k.releasePlace()
}

func (k *key) tryRemember(e *backend.Entry) (hadRoom bool) {
	s, now := k.shard, e.Source.ReadAt
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.find(k.digest)
	large, _ := s.value(sl).(*largeEntry)
	switch {
	case large != nil && large.Source.ReadAt > now, sl != nil && sl.rule != spilled && sl.at > max(now, e.LastCharged()):
		return true
	case e.Quota.Per == 0 && e.BlockedUntil <= now:
		if sl != nil {
			k.t.removeLocked(s, sl, now)
		}
		return true
	case sl == nil && !k.claimPlaceLocked(now):
		return false
	case sl == nil:
		sl = k.insertLocked()
	case large != nil:
		large.Entry = *e
	}
	k.t.invalidateLocked(s, sl)
	k.storeLocked(sl, e, now)
	return true
}

// RememberClone takes over a key's clone.
func (m Cache) RememberClone(name string, clone backend.Clone, now int64) {
	var k key
	m.locate(&k, name, m.digest(name))
	_ = k.put(now, func(*slot) value { // with no room it is forgotten
		return &liveClone{expiry: expiry(backend.SaturatingAdd(now, m.ns.Cloner.Idle)), clone: clone}
	})
}

// Sweep drops the keys that are as good as new, by a clock that is skew ahead of this process's.
func (m Cache) Sweep(ctx context.Context, skew int64) { m.t.sweep(ctx, skew) }
