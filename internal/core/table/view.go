package table

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A View is one limiter's part of a table. It implements backend.Backend.
type View struct {
	t       *Table
	ns      *backend.Namespace
	salt    digest
	private bool // its salt is random, so no stored key leads to the same slots

	algorithm  algorithms.Algorithm
	group      *group // of its keys, unless they name their own
	rule       uint16 // the template's
	numbered   bool   // whether the algorithm's rules can have numbers
	isCalendar bool
	holder     uint32 // of its leases; 0 unless it is an in-flight limit

	// The rest is for the fast path.
	decidesInSlot  bool // the algorithm is one of those that decideInSlot calls
	spendsInSlot   bool // Allow can spend tokens itself
	onProcessClock bool // its keys hold the limiter's own time
	capacity       int64
	template       algorithms.Quota
}

var holders atomic.Uint32

// open returns a view that, unless private, has the keys of all with its prefix.
func (t *Table) open(ns *backend.Namespace, private bool) *View {
	a := ns.Algorithm
	v := &View{t: t, ns: ns, algorithm: a, salt: t.salt(ns.Prefix), private: private, rule: spilled, numbered: hashable(a)}
	if private {
		v.salt = digest{rand.Uint64(), rand.Uint64()}
	}
	v.group = t.group(v.salt)
	if v.numbered {
		v.rule = t.ruleNumber(a, ns.Quota)
	}
	if entry.IsInFlight(a) {
		v.holder = holders.Add(1)
		v.algorithm = entry.HeldInProcess{Holder: v.holder}
	}
	if v.isCalendar = entry.IsCalendar(a); v.isCalendar {
		t.clock.watchSystem()
	}
	v.prepareFastPath()

	ns.ID = v.salt.hi ^ t.shards[0].lockOrder // copies of a saved table have equal salts
	ns.Private, ns.InProcess, ns.Clock = private, true, t.clock.Clock
	return v
}

// Close implements backend.Backend. Other limiters may share its keys, so its leases begin to run out.
func (v *View) Close() {
	if d := v.t.durable; d != nil {
		v.ns.ReleasePrefix()
		d.unsubscribe(v.ns)
	}
	if v.holder == 0 || v.private {
		return
	}
	now := v.t.clock.read().table
	for i := range v.t.shards {
		s := &v.t.shards[i]
		s.mu.Lock()
		for _, spilled := range s.spill {
			if e, ok := spilled.(*largeEntry); ok && e.Leases != nil {
				e.Abandon(v.holder, now)
				s.nextExpiry = 0
			}
		}
		s.mu.Unlock()
	}
}

// Owner implements backend.Backend.
func (v *View) Owner(name string) uint32 {
	if !v.private {
		return v.ns.SharedOwner(name)
	}
	return privateOwner(v.digest(name))
}

// privateOwner needs no checksum, since no other process can have the key.
func privateOwner(d digest) uint32 { return max(uint32(d.hi), 1) }

func (v *View) receiptLocked(s *shard, name string, d digest, at int64) entry.Receipt {
	s.takes++
	r := entry.Receipt{At: at, ID: s.takes + uint32(d.lo), Owner: privateOwner(d)}
	if !v.private {
		r.Owner = v.ns.SharedOwner(name)
	}
	return r
}

// digest agrees with the one that Load finds for the same key in its stored
// form. Nobody can name a private view's keys, so those are taken as they are.
func (v *View) digest(name string) digest {
	if !v.private {
		name = backend.Storable(name, new(backend.KeyBuffer))
	}
	return v.t.digest(name).salted(v.salt)
}

// locate fills in a zero key.
func (v *View) locate(k *key, name string, d digest) {
	k.t, k.view, k.name, k.digest, k.shard = v.t, v, name, d, v.t.shard(d)
}

// timeAt returns the time that the view's keys go by.
func (v *View) timeAt(now int64) int64 {
	if v.onProcessClock {
		return now
	}
	return now + v.offset()
}

func (v *View) offset() int64 {
	if v.isCalendar {
		return v.t.clock.system.Offset()
	}
	return v.t.clock.at(0).table
}

func (v *View) groupOf(name string) *group {
	if v.ns.KeyGroup == nil {
		return v.group
	}
	return v.t.group(v.t.digest(v.ns.KeyGroup(name)).salted(v.salt))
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
