package entry

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// IsCalendar reports whether a's quotas have anchors.
func IsCalendar(a algorithms.Algorithm) bool {
	_, is := a.(algorithms.CalendarWindow)
	return is
}

// HasAnchor reports whether q has an anchor of its own. The zero time in a zone is one.
func HasAnchor(q *algorithms.Quota) bool {
	return q.Anchor.Location() != time.UTC || !q.Anchor.IsZero()
}

// calendarWithEnds is CalendarWindow for a [JournalOp].
type calendarWithEnds struct{ ends *calendar.Ends }

func (calendarWithEnds) Name() string { return algorithms.CalendarWindow{}.Name() }

func (c calendarWithEnds) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (_ algorithms.State, v algorithms.Verdict) {
	w, fits := calendar.Window{Used: s.Used, End: s.Aux}.Spend(&calendar.Schedule{Per: q.Per, Ends: c.ends}, int64(q.Limit), r.Now, r.Cost, r.Settles)
	s.Used, s.Aux = w.Used, w.End
	v.Used, v.Remaining, v.RetryAfter, v.ResetAfter = w.Describe(int64(q.Limit), r.Now, fits)
	return s, v
}
