package calendar

import (
	"math"
	"time"
)

// A Window is a key's use. Since it holds its own end, a decision within it needs no
// calendar, and the first process to charge it decides when it ends for all.
type Window struct {
	Used int64
	End  int64 // means nothing unless Used is positive
}

// zoneSlack is more than two versions of a zone's data differ by, and far less than a day.
const zoneSlack = 3 * time.Hour

// Linger is how long past its end a shared storage must keep a window. A process whose
// clock or zone data is behind would otherwise find the key new, and grant that window again.
func Linger(per time.Duration) time.Duration {
	if followsCalendar(per) {
		return zoneSlack
	}
	return min(per, time.Minute)
}

// Spend adds cost to the window that holds now, if it fits the limit or settles an earlier take.
func (w Window) Spend(s *Schedule, limit, now, cost, settles int64) (_ Window, fits bool) {
	if w.Used == 0 || now >= w.End {
		if w.Used == 0 && cost <= 0 {
			return Window{}, true
		}
		if end := s.end(now); s.same(w.End, end) {
			w.End = end
		} else {
			w = Window{End: end}
		}
	}
	switch {
	case settles == 0 && cost > limit-w.Used:
		return w, false
	case cost >= 0:
		w.Used += min(cost, math.MaxInt64-w.Used)
	case s.stillCounts(settles, now, w.End):
		w.Used = max(w.Used+cost, 0)
	}
	return w, true
}

// stillCounts reports whether a take belongs to the window that ends at end. That window
// may have been opened under an earlier anchor, and so outlast the take's by this schedule.
func (s *Schedule) stillCounts(taken, now, end int64) bool {
	own := s.end(taken)
	return now < own || s.same(own, end)
}

// same reports whether the window that ends at later is, by some process's reckoning,
// no later than the one that ends at end.
func (s *Schedule) same(end, later int64) bool {
	return later <= end || s.zoned() && later-end < int64(zoneSlack)
}

// Describe gives the verdict on what Spend returned.
func (w Window) Describe(limit, now int64, fits bool) (remaining int64, retryAfter, resetAfter time.Duration) {
	if !fits {
		retryAfter = time.Duration(w.End - now)
	}
	if w.Used > 0 {
		resetAfter = time.Duration(w.End - now)
	}
	return max(limit-w.Used, 0), retryAfter, resetAfter
}
