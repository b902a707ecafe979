package table

import (
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A slot holds a key with the state of a fixed-size algorithm, and no pointer.
type slot struct {
	hi            uint64
	lo            uint32
	rule          uint16 // vacant, spilled, or a number in the table's rules
	group         uint16 // a number in the table's groups; a Durable keeps two flags in it too
	at, used, aux int64  // if spilled, used is an index into shard.spill
}

// These are below firstNumber.
const (
	vacant = iota
	spilled
)

func (sl *slot) state() algorithms.State {
	return algorithms.State{At: sl.at, Used: sl.used, Aux: sl.aux}
}

// A shard is an open-addressed table with linear probing. Its methods need mu
// held, and a *slot is good only until the next insert, remove or resize.
type shard struct {
	shardFields
	_ [128 - unsafe.Sizeof(shardFields{})]byte // shards share no cache line
}

type shardFields struct {
	lockOrder uint64 // among the shards of all tables; never changes

	mu    sync.Mutex
	slots []slot // never full
	count int

	// lastRemoval is the earliest time at which an absent key is known to be
	// fresh. A caller that read the clock before it is moved up to it.
	lastRemoval int64
	nextExpiry  int64  // a sweep before then would find nothing here
	takes       uint32 // counts receipts, and wraps around
	denials     uint8  // likewise
	index       uint8  // in its table; never changes

	spill []value // what does not fit in a slot
	holes []int64 // the nil places in spill
}

func (s *shard) home(hi uint64) int { return int(hi >> 32 * uint64(len(s.slots)) >> 32) }

func (s *shard) next(i int) int {
	i++
	if i == len(s.slots) {
		return 0
	}
	return i
}

func (s *shard) find(d digest) *slot {
	for i := s.home(d.hi); i < len(s.slots); i = s.next(i) {
		sl := &s.slots[i]
		if sl.rule == vacant {
			break
		}
		if sl.hi == d.hi && sl.lo == uint32(d.lo) {
			return sl
		}
	}
	return nil
}

func (s *shard) vacancy(hi uint64) *slot {
	i := s.home(hi)
	for s.slots[i].rule != vacant {
		i = s.next(i)
	}
	return &s.slots[i]
}

// insert returns a slot for an absent key. The caller must give it a rule.
func (s *shard) insert(d digest) *slot {
	s.count++
	if !fits(s.count, len(s.slots)) {
		s.resize()
	}
	sl := s.vacancy(d.hi)
	sl.hi, sl.lo = d.hi, uint32(d.lo)
	return sl
}

// remove closes the gap with later slots, so that no probe ends too soon.
func (s *shard) remove(sl *slot) {
	s.release(sl)
	gap := s.home(sl.hi)
	for &s.slots[gap] != sl {
		gap = s.next(gap)
	}
	for i := s.next(gap); s.slots[i].rule != vacant; i = s.next(i) {
		if s.distance(s.home(s.slots[i].hi), i) >= s.distance(gap, i) {
			s.slots[gap], gap = s.slots[i], i
		}
	}
	s.slots[gap] = slot{}
	s.count--
}

func (s *shard) distance(from, to int) int {
	if to < from {
		to += len(s.slots)
	}
	return to - from
}

// value returns what a slot has spilled, if anything.
func (s *shard) value(sl *slot) value {
	if sl == nil || sl.rule != spilled {
		return nil
	}
	return s.spill[sl.used]
}

func (s *shard) setValue(sl *slot, v value) {
	s.release(sl)
	sl.rule = spilled
	if n := len(s.holes); n > 0 {
		sl.used, s.holes = s.holes[n-1], s.holes[:n-1]
		s.spill[sl.used] = v
		return
	}
	sl.used, s.spill = int64(len(s.spill)), append(s.spill, v)
}

func (s *shard) release(sl *slot) {
	if sl.rule == spilled {
		s.spill[sl.used], s.holes = nil, append(s.holes, sl.used)
	}
}

const slotSize = int(unsafe.Sizeof(slot{}))

// A shard with fewer slots than this is small, and its memory is no matter.
const denseSlots = 512

// fits keeps a small shard sparse: a key that is in its first slot spares a wrong
// guess at a branch.
func fits(keys, slots int) bool { return keys*4 <= slots || slots >= denseSlots && keys*16 <= slots*13 }

// slotsFor grows a small shard fast. It grows a large one in steps of at most a
// quarter, through sizes that the allocator does not round up. With fits, that
// keeps a key under 64 bytes.
func slotsFor(keys int) int {
	if keys == 0 {
		return 0
	}
	size := 8 * slotSize
	for !fits(keys, size/slotSize) {
		if size < denseSlots*slotSize {
			size *= 2
		} else {
			size += 1 << (bits.Len(uint(size)) - 3)
		}
	}
	return size / slotSize
}

// shrink gives back the memory of removed keys.
func (s *shard) shrink() {
	if s.count*64 < len(s.slots)*slotSize && slotsFor(s.count) < len(s.slots) || 2*len(s.holes) > len(s.spill) {
		s.resize()
	}
}

func (s *shard) resize() {
	slots, spill := s.slots, s.spill
	s.slots = make([]slot, slotsFor(s.count))
	s.spill, s.holes = make([]value, 0, len(spill)-len(s.holes)), nil
	for _, sl := range slots {
		if sl.rule == spilled {
			sl.used, s.spill = int64(len(s.spill)), append(s.spill, spill[sl.used])
		}
		if sl.rule != vacant {
			*s.vacancy(sl.hi) = sl
		}
	}
}

// A shardSet is shards of any tables, in the one order in which all calls lock them.
type shardSet []*shard

func (set shardSet) with(s *shard) shardSet {
	if slices.Contains(set, s) {
		return set
	}
	set = append(set, s)
	for i := len(set) - 1; i > 0 && set[i-1].lockOrder > s.lockOrder; i-- {
		set[i-1], set[i] = s, set[i-1]
	}
	return set
}

func (set shardSet) lock() {
	for _, s := range set {
		s.mu.Lock()
	}
}

func (set shardSet) unlock() {
	for _, s := range set {
		s.mu.Unlock()
	}
}
