// Package calendar is the arithmetic of windows that repeat from an anchor.
package calendar

import (
	"math"
	"time"
)

// The periods that follow the calendar. They are documented in package algorithms.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Year  = 31_556_952 * time.Second
	Month = Year / 12
)

// A Schedule says when windows end. Times are Unix nanoseconds.
type Schedule struct {
	Anchor time.Time
	Per    time.Duration

	// Ends, unless nil, takes the place of Anchor.
	Ends *Ends
}

// Ends is a stretch of a schedule, worked out by one process so that others need not
// have its zone data to agree with it.
type Ends struct {
	At    [3]int64 // of the window before some moment, of its own, and of the next
	Zoned bool
}

// Around returns the ends of the windows about t.
func (s *Schedule) Around(t int64) *Ends {
	start, end := s.Bounds(t)
	return &Ends{[3]int64{start, end, s.end(end)}, s.zoned()}
}

// Bounds returns the start and the end of the window that holds t.
func (s *Schedule) Bounds(t int64) (start, end int64) {
	if s.Ends == nil {
		return s.boundsByAnchor(t)
	}
	// Beyond the stretch this is exact for a fixed length. A clock is never off by a day.
	at, per := &s.Ends.At, int64(s.Per)
	switch {
	case t < at[0]:
		end = at[0] - (at[0]-1-t)/per*per
		return end - per, end
	case t < at[1]:
		return at[0], at[1]
	case t < at[2]:
		return at[1], at[2]
	}
	start = t - (t-at[2])%per
	return start, start + min(per, math.MaxInt64-start)
}

func (s *Schedule) end(t int64) int64 {
	_, end := s.Bounds(t)
	return end
}

func followsCalendar(per time.Duration) bool {
	return per == Day || per == Week || per == Month || per == Year
}

// zoned reports whether the windows depend on zone data.
func (s *Schedule) zoned() bool {
	if s.Ends != nil {
		return s.Ends.Zoned
	}
	return followsCalendar(s.Per) && s.Anchor.Location() != time.UTC
}

func (s *Schedule) boundsByAnchor(t int64) (start, end int64) {
	if !followsCalendar(s.Per) {
		sinceBoundary := func(t time.Time) time.Duration { return t.Sub(t.Truncate(s.Per)) }
		elapsed := int64(sinceBoundary(time.Unix(0, t).Add(-sinceBoundary(s.Anchor))))
		return t - elapsed, t + min(int64(s.Per)-elapsed, math.MaxInt64-t)
	}
	// The mean length puts n within one of the window's number.
	now, first := time.Unix(0, t), wallClock(s.Anchor)
	n := int((now.Unix() - first.Unix()) / int64(s.Per/time.Second))
	from, to := s.start(first, n), s.start(first, n+1)
	for ; from.After(now); n-- {
		from, to = s.start(first, n-1), from
	}
	for ; !to.After(now); n++ {
		from, to = to, s.start(first, n+2)
	}
	return t - int64(now.Sub(from)), t + min(int64(to.Sub(now)), math.MaxInt64-t)
}

// wallClock returns, in UTC, what a clock in the anchor's zone shows at it. For the
// zero time that is midnight on a Monday, the 1st of January, in any zone.
func wallClock(anchor time.Time) time.Time {
	if anchor.IsZero() {
		return time.Time{}
	}
	_, offset := anchor.Zone()
	return anchor.UTC().Add(time.Duration(offset) * time.Second)
}

// start returns when window n begins, counted from the anchor, whose wall clock is first.
func (s *Schedule) start(first time.Time, n int) time.Time {
	if n == 0 && !s.Anchor.IsZero() {
		return s.Anchor
	}
	var wall time.Time
	switch s.Per {
	case Day, Week:
		wall = first.AddDate(0, 0, n*int(s.Per/Day))
	default:
		day := first.Day()
		month := first.AddDate(0, 0, 1-day).AddDate(0, n*int(s.Per/Month), 0)
		wall = month.AddDate(0, 0, min(day, month.AddDate(0, 1, -1).Day())-1)
	}
	return instant(wall, s.Anchor.Location())
}

// instant returns when the clocks of a zone show wall: the first time if they show it twice,
// and as much later as they jumped if they skip it. time.Date promises neither.
func instant(wall time.Time, zone *time.Location) time.Time {
	offsetAt := func(t time.Time) time.Duration {
		_, offset := t.In(zone).Zone()
		return time.Duration(offset) * time.Second
	}
	before, after := offsetAt(wall.Add(-Day)), offsetAt(wall.Add(Day))
	if before != after && offsetAt(wall.Add(-before)) != before && offsetAt(wall.Add(-after)) == after {
		return wall.Add(-after)
	}
	return wall.Add(-before)
}
