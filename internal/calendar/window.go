package calendar

import (
	"math"
	"time"
)

// A Window is a key's use. Since it holds its own end, a decision within it needs no
// calendar, and the first process to charge it decides when it ends for all.
type Window struct {
	Used int64
	End  int64 // 0 if the key has had no window
}

// zoneSlack is more than two versions of a zone's data differ by, and far less than a day.
const zoneSlack = 3 * time.Hour

// Linger is how long past its end a window must be kept: as long as the next one can last. Until then
// a new anchor could find a part of a window left over, or a process with a slow clock could open it again.
func Linger(per time.Duration) time.Duration {
	return per + min(per/16, math.MaxInt64-per) // a day can have 25 hours
}

// Spend adds cost to the window that holds now, if it fits the limit or settles an earlier take.
func (w Window) Spend(s *Schedule, limit, now, cost, settles int64) (_ Window, fits bool) {
	if w.End == 0 && cost <= 0 {
		return w, true
	}
	if now >= w.End {
		next := w.next(s, now)
		if next.Used == 0 && cost <= 0 { // only a charge opens a window
			return w, true
		}
		w = next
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

// next returns the window that holds now, given that w has ended.
func (w Window) next(s *Schedule, now int64) Window {
	start, end := s.Bounds(now)
	// A database that rounds an anchor has not moved it.
	rounding := int64(min(s.Per/1000, time.Second))
	switch {
	case w.End == 0:
		return Window{End: end}
	case s.same(w.End, end):
		return Window{Used: w.Used, End: end}
	case !s.same(start, w.End-rounding): // w has covered a part of it, so the anchor has moved
		return Window{End: s.end(end)}
	}
	return Window{End: end}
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
func (w Window) Describe(limit, now int64, fits bool) (used, remaining int64, retryAfter, resetAfter time.Duration) {
	if now >= w.End {
		return 0, limit, 0, 0
	}
	if !fits {
		retryAfter = time.Duration(w.End - now)
	}
	if w.Used > 0 {
		resetAfter = time.Duration(w.End - now)
	}
	return w.Used, max(limit-w.Used, 0), retryAfter, resetAfter
}
