package table

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
)

// A Durable is a table that notes its changes, so that its owner can save them and load them
// into a later one. It does no I/O. It is a type apart because the storages embed a Table, and
// would export its methods.
//
// Load, Close and the Append methods must be called by one goroutine at a time.
type Durable struct {
	Table *Table

	secret   [16]byte
	onChange func()
	closed   atomic.Bool
	changes  [maxShards]shardChanges // each guarded by its shard's lock

	lockouts lockouts

	mu       sync.Mutex
	limiters map[weak.Pointer[backend.Namespace]]struct{} // weak, so that a limiter needs no closing
}

// These are the top bits of a slot's group.
const (
	flagSaved   = 1 << 14 // some state of the key has been saved, so every later change must be too
	flagChanged = 1 << 15 // the key is in its shard's list of changes
)

// shardChanges is what has happened in a shard since it was last saved.
type shardChanges struct {
	changed []digest // may also hold repeats, and keys that are gone
	removed []digest // only keys that had been saved
}

// NewDurable returns an empty table, whose digests are those of any other with the same secret.
// onChange is called when there is something new to save. It runs under a shard's lock.
func NewDurable(maxKeys int, secret [16]byte, onChange func()) *Durable {
	d := &Durable{Table: New(Options{MaxKeys: maxKeys}), secret: secret, onChange: onChange, limiters: map[weak.Pointer[backend.Namespace]]struct{}{}}
	d.lockouts.onChange = onChange
	d.Table.clock.followSystem()
	d.Table.durable = d
	d.Table.lastShard = maxShards - 1 // a slot lacks the bits that chose its shard, so it could never move to another
	return d
}

// Open returns the backend of a limiter that has an algorithm. An unnamed one goes by its
// prefix too, since nothing else would find its keys after a restart.
func (d *Durable) Open(ns *backend.Namespace) (backend.Backend, error) {
	if err := ns.ClaimPrefix(); err != nil {
		return nil, err
	}
	return d.Table.open(ns, false), nil
}

// Subscribe has [Durable.Report] tell a limiter, until its view is closed or it is collected.
func (d *Durable) Subscribe(ns *backend.Namespace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.limiters, func(p weak.Pointer[backend.Namespace], _ struct{}) bool { return p.Value() == nil })
	d.limiters[weak.Make(ns)] = struct{}{}
}

func (d *Durable) unsubscribe(ns *backend.Namespace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.limiters, weak.Make(ns))
}

// Report tells the limiters of err. It holds no lock meanwhile.
func (d *Durable) Report(err error) {
	d.mu.Lock()
	limiters := slices.Collect(maps.Keys(d.limiters))
	d.mu.Unlock()
	for _, p := range limiters {
		if ns := p.Value(); ns != nil {
			ns.Report(err)
		}
	}
}

func (d *Durable) digest(s string) digest {
	input := make([]byte, 0, len(d.secret)+128) // room on the stack for any storable key
	sum := sha256.Sum256(append(append(input, d.secret[:]...), s...))
	return digest{binary.BigEndian.Uint64(sum[:]), binary.BigEndian.Uint64(sum[8:])}
}

// closed is checked only where a key is absent. That is enough, as [Durable.Close] empties each
// shard in the step that saves it, and so no call is both answered and lost.
func (t *Table) closed() bool { return t.durable != nil && t.durable.closed.Load() }

// digestOf returns all of a slot's digest that the table goes by.
func (s *shard) digestOf(sl *slot) digest { return digest{sl.hi, uint64(s.index)<<32 | uint64(sl.lo)} }

// noteChangeLocked is small enough to be inlined in a take.
func (t *Table) noteChangeLocked(s *shard, sl *slot) {
	if t.durable != nil && sl.group&flagChanged == 0 {
		t.durable.addChangeLocked(s, sl)
	}
}

func (d *Durable) addChangeLocked(s *shard, sl *slot) {
	c := &d.changes[s.index]
	if len(c.changed) > 2*s.count+64 { // while nothing can be saved, keys that come and go must not pile up
		c.changed = c.changed[:0]
		for i := range s.slots {
			if s.slots[i].group&flagChanged != 0 {
				c.changed = append(c.changed, s.digestOf(&s.slots[i]))
			}
		}
	}
	if len(c.changed) == 0 {
		d.onChange()
	}
	sl.group |= flagChanged
	c.changed = append(c.changed, s.digestOf(sl))
}

func (d *Durable) noteRemovalLocked(s *shard, sl *slot) {
	if sl.group&flagSaved != 0 {
		c := &d.changes[s.index]
		c.removed = append(c.removed, s.digestOf(sl))
		d.onChange()
	}
}
