package rulefile

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
	"sort"
)

// A rangeIndex finds the narrowest of many ranges, all of one address family, that has an
// address. It is flat, since a large trie misses the processor's cache at every level.
type rangeIndex struct {
	ranges []indexedRange // by first address, and then the widest first

	// The addresses from the first range to the last are cut into equal buckets, about one for
	// each range. starts has the position in ranges at which each begins, and at which the last ends.
	starts []int32
	base   uint64
	shift  int
}

type indexedRange struct {
	prefix netip.Prefix
	value  int32
	parent int32 // the position of the narrowest range around it, or -1
}

// newRangeIndex takes masked ranges, and returns nil if none is of the family.
func newRangeIndex(values map[netip.Prefix]int, inFamily func(netip.Addr) bool) *rangeIndex {
	x := new(rangeIndex)
	for prefix, value := range values {
		if inFamily(prefix.Addr()) {
			x.ranges = append(x.ranges, indexedRange{prefix: prefix, value: int32(value)})
		}
	}
	if x.ranges == nil {
		return nil
	}
	slices.SortFunc(x.ranges, func(a, b indexedRange) int { return a.prefix.Compare(b.prefix) })
	x.base = leadingBits(x.ranges[0].prefix.Addr())
	width := leadingBits(x.ranges[len(x.ranges)-1].prefix.Addr()) - x.base
	x.shift = max(bits.Len64(width)-bits.Len(uint(len(x.ranges))), 0)
	for i := range int32(len(x.ranges)) {
		first := x.ranges[i].prefix.Addr()
		x.ranges[i].parent = x.around(first, i-1)
		for uint64(len(x.starts)) <= x.bucket(first) {
			x.starts = append(x.starts, i)
		}
	}
	x.starts = append(x.starts, int32(len(x.ranges)))
	return x
}

func leadingBits(addr netip.Addr) uint64 {
	bytes := addr.As16()
	if addr.Is4() {
		return uint64(binary.BigEndian.Uint32(bytes[12:]))
	}
	return binary.BigEndian.Uint64(bytes[:])
}

func (x *rangeIndex) bucket(addr netip.Addr) uint64 {
	return (max(leadingBits(addr), x.base) - x.base) >> x.shift
}

// around returns the position of the narrowest range that has addr, or -1. Ranges nest and never
// cross, so that is last, the last to begin at or before addr, or else one of those around last.
func (x *rangeIndex) around(addr netip.Addr, last int32) int32 {
	for last >= 0 && !x.ranges[last].prefix.Contains(addr) {
		last = x.ranges[last].parent
	}
	return last
}

func (x *rangeIndex) find(addr netip.Addr) (value int, found bool) {
	if x == nil {
		return 0, false
	}
	bucket := min(x.bucket(addr), uint64(len(x.starts)-2))
	near := x.ranges[x.starts[bucket]:x.starts[bucket+1]]
	begun := sort.Search(len(near), func(i int) bool { return addr.Less(near[i].prefix.Addr()) })
	i := x.around(addr, x.starts[bucket]+int32(begun)-1)
	if i < 0 {
		return 0, false
	}
	return int(x.ranges[i].value), true
}
