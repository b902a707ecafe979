package replay

import "time"

const maxSteps = 240

// stepLengths are in seconds. Each is a multiple of the one before, so that counts can be merged.
// After the last they double.
var stepLengths = []int64{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

// An axis divides the time of the log into steps. They grow longer as the log does.
type axis struct {
	from, seconds int64 // from is in Unix seconds, and a multiple of seconds
	widenings     int
	end           int64 // of the last step that there is room for, in nanoseconds
}

func (a *axis) step(at int64) int { return int((at/int64(time.Second) - a.from) / a.seconds) }

// extendTo makes room for a time, which is never before the first.
func (a *axis) extendTo(at int64, tallies []tally) {
	if at < a.end {
		return
	}
	if a.seconds == 0 {
		a.from, a.seconds = at/int64(time.Second), stepLengths[0]
	}
	for a.step(at) >= maxSteps {
		old := *a
		a.widenings++
		if a.widenings < len(stepLengths) {
			a.seconds = stepLengths[a.widenings]
		} else {
			a.seconds *= 2
		}
		a.from -= a.from % a.seconds
		for i := range tallies {
			tallies[i].matched.merge(&old, a)
			tallies[i].refused.merge(&old, a)
		}
	}
	a.end = (a.from + maxSteps*a.seconds) * int64(time.Second) // if that overflows, each call merely checks again
}

// A series counts requests in each step of the axis.
type series struct {
	total  int
	counts []int // up to the last step that has any
}

func (s *series) add(step int) {
	for len(s.counts) <= step {
		s.counts = append(s.counts, 0)
	}
	s.counts[step]++
	s.total++
}

func (s *series) merge(old, wider *axis) {
	merged := s.counts[:0] // in place, since no count moves to a later step
	for i, n := range s.counts {
		if step := int((old.from + int64(i)*old.seconds - wider.from) / wider.seconds); step < len(merged) {
			merged[step] += n
		} else {
			merged = append(merged, n)
		}
	}
	s.counts = merged
}

func (s *series) padded(steps int) []int {
	counts := make([]int, steps)
	copy(counts, s.counts)
	return counts
}
