package algorithms

import (
	"time"

	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// These periods make a [CalendarWindow] follow the calendar. Month and Year are the
// mean Gregorian ones, so they differ from 30 and 365 days.
const (
	Day   time.Duration = calendar.Day
	Week  time.Duration = calendar.Week
	Month time.Duration = calendar.Month
	Year  time.Duration = calendar.Year
)

// Window returns the [CalendarWindow] that holds t, in the anchor's zone: start is in it, and end
// is not. Both are zero if Per is not positive. t must be in the range of [time.Time.UnixNano].
func (q Quota) Window(t time.Time) (start, end time.Time) {
	if q.Per <= 0 {
		return start, end
	}
	from, to := (&calendar.Schedule{Anchor: q.Anchor, Per: q.Per}).Bounds(t.UnixNano())
	return time.Unix(0, from).In(q.Anchor.Location()), time.Unix(0, to).In(q.Anchor.Location())
}

// CalendarWindow allows Limit in each of a row of windows that start at the quota's
// Anchor and repeat, before and after it, in the anchor's zone. Debt ends with its window.
//
// A Per of [Day] or [Week] keeps the anchor's wall-clock time through clock changes.
// [Month] and [Year] keep its date too, or else take the month's last day: 31 January, the
// end of February, 31 March. Any other Per is a fixed length. The zero Anchor gives
// midnight UTC, Mondays and the 1st.
//
// A window that has been charged runs to its end, even if its key gets another anchor. What is
// then left of a window of the new anchor is joined to the next, so no change grants an extra allowance.
type CalendarWindow struct{}

// Name implements [Algorithm].
func (CalendarWindow) Name() string { return "calendar-window" }

// Decide implements [Algorithm].
func (CalendarWindow) Decide(s State, q Quota, r Request) (State, Verdict) {
	// Aux is when the window ends.
	w, fits := calendar.Window{Used: s.Used, End: s.Aux}.Spend(&calendar.Schedule{Anchor: q.Anchor, Per: q.Per}, int64(q.Limit), r.Now, r.Cost, r.Settles)
	s.Used, s.Aux = w.Used, w.End
	var v Verdict
	v.Used, v.Remaining, v.RetryAfter, v.ResetAfter = w.Describe(int64(q.Limit), r.Now, fits)
	return s, v
}
