package top

// A sketch counts the keys that are not listed, in a fixed space and without keeping them. Each
// cell holds a majority vote among the keys that hash to it: a refusal of its holder adds 1, and
// one of any other key takes 1 away. So a count is never too high, and a key gains ground as long
// as it has more than one in sketchCells of the refusals.
//
// Space-Saving, in which each newcomer takes the lowest place, would need one in maxRefused.
type sketch [sketchCells]cell

const sketchCells = 1 << 16

type cell struct {
	holder uint32
	count  float32
}

func (s *sketch) cellOf(hash uint64) (c *cell, holder uint32) {
	return &s[hash%sketchCells], uint32(hash >> 32)
}

// add counts a refusal, and returns how many the key is known to have had.
func (s *sketch) add(hash uint64) float64 {
	switch c, holder := s.cellOf(hash); {
	case c.holder == holder:
		c.count++
		return float64(c.count)
	case c.count > 1:
		c.count--
	default:
		*c = cell{holder, 1}
	}
	return 1
}

// restore takes back the count of a key that has lost its place in a list.
func (s *sketch) restore(hash uint64, count float64) {
	if c, holder := s.cellOf(hash); float32(count) > c.count {
		*c = cell{holder, float32(count)}
	}
}

func (s *sketch) remove(hash uint64) {
	if c, holder := s.cellOf(hash); c.holder == holder {
		*c = cell{}
	}
}

func (s *sketch) decay(factor float64) {
	for i := range s {
		c := &s[i]
		c.count *= float32(factor)
		if c.count < minCount {
			*c = cell{}
		}
	}
}
