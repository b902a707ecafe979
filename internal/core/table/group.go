package table

import (
	"math"
	"sync/atomic"
)

// A group is the keys of one limiter, or those to which its KeyGroup gives one name.
type group struct {
	name   digest
	number uint16
	keys   atomic.Int64
}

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

func (t *Table) isHeldMostlyBy(g *group) bool { return g.keys.Load() > t.keys.Load()/2 }
