package table

import (
	"math"
	"sync/atomic"
)

// A group is the keys of one limiter, or of one rule of a rule file. In a full
// table, a group that floods it gives way to the others.
type group struct {
	name   digest
	number uint16
	keys   atomic.Int64

	// pressure grows with each new key that took one of the table's last places,
	// or that found it full. It tells a flood from a group that is merely large.
	// Each sweep of a table that has room again halves it.
	pressure atomic.Int64

	// failedSearches counts the searches in a row that found no key here free to drop.
	failedSearches atomic.Uint32

	lockouts atomic.Pointer[lockouts] // nil until a pinned key has been evicted
}

// Keys that fill the last eighth of a table weigh as much as the whole of it.
const pressureWeight = 8

func (g *group) demand() int64 { return g.keys.Load() + g.pressure.Load() }

func (g *group) heavierThan(other *group) bool {
	return g != other && g.demand() > 2*other.demand()
}

func (t *Table) addPressure(g *group) {
	if g.pressure.Load()/4 < t.maxKeys { // so that a later flood can catch up
		g.pressure.Add(pressureWeight)
	}
	if top := t.heaviest.Load(); top != g && (top == nil || g.demand() > top.demand()) {
		t.heaviest.Store(g)
	}
}

func (t *Table) nearlyFull(keys int64) bool { return keys >= t.maxKeys-t.maxKeys/pressureWeight }

// isSmall reports whether a sample of the table is likely to miss the group.
func (t *Table) isSmall(g *group) bool { return g.keys.Load()*32 < t.maxKeys }

// group returns the group with the given name. Once the numbers have run out,
// new groups share old ones.
func (t *Table) group(name digest) *group {
	if t.durable != nil {
		name.lo = 0 // it is saved with every key, so it is kept short
	}
	last := t.lastGroup()
	number, ok := t.groups.number(name, last, func(number uint16) *group { return &group{name: name, number: number} })
	if !ok {
		number = max(uint16(name.hi)&last, firstNumber)
	}
	return *t.groups.get(number)
}

// lastGroup is the highest number of a group, and the mask of that number in a slot. So a table
// tells 65,534 groups apart, or 16,382 if it is saved.
func (t *Table) lastGroup() uint16 {
	if t.durable != nil {
		return flagSaved - 1
	}
	return math.MaxUint16
}

func (t *Table) groupOf(sl *slot) *group { return *t.groups.get(sl.group & t.lastGroup()) }

// lockouts keeps an exhausted or blocked key refused after it was evicted for
// another group's sake. It holds a time for each class of digests, before which
// the group can add no key of that class. So forgetting such a key never admits it.
type lockouts []atomic.Int64

func (l lockouts) of(hi uint64) *atomic.Int64 { return &l[hi%uint64(len(l))] }

// lockOut and lockedOutUntil are both called under the lock of the key's shard.
func (t *Table) lockOut(g *group, hi uint64, until int64) {
	if g.lockouts.Load() == nil {
		g.lockouts.CompareAndSwap(nil, new(make(lockouts, max(t.maxKeys/2, 4096))))
	}
	class := g.lockouts.Load().of(hi)
	for old := class.Load(); old < until && !class.CompareAndSwap(old, until); {
		old = class.Load()
	}
	if t.durable != nil {
		t.durable.noteLockout(g, hi)
	}
}

func (g *group) lockedOutUntil(hi uint64) int64 {
	if l := g.lockouts.Load(); l != nil {
		return l.of(hi).Load()
	}
	return 0
}
