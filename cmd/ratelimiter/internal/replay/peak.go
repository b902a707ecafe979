package replay

import (
	"math"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A peakMeter finds a key's peak: the lowest limit under which none of its requests would
// have been refused or held. Under that limit all of them are charged, so one pass is enough.
type peakMeter struct {
	window algorithms.State
	points []point // a token bucket's hull, or the requests in flight
	total  int64   // of the costs that went into points
}

// A point is, in a hull, the total cost before a time. In flight it is a request's end and its cost.
type point struct{ at, cost int64 }

// measure returns a limit that a request needed, and for how long the request matters. The highest need is the peak.
func (m *peakMeter) measure(a algorithms.Algorithm, q *algorithms.Quota, d *demand) (need int64, life time.Duration) {
	switch a.(type) {
	case algorithms.TokenBucket:
		return m.measureBucket(q, d)
	case algorithms.InFlight:
		return m.measureInFlight(d)
	}

	// A window counts alike under any limit, so it is asked under one that is never reached.
	endless, request := algorithms.Quota{Limit: math.MaxInt, Per: q.Per, Anchor: q.Anchor}, algorithms.Request{Now: d.at}
	if d.counts {
		request.Cost = d.cost
	}
	state, v := a.Decide(m.window, endless, request)
	if request.Cost > 0 && v.RetryAfter == 0 {
		m.window, m.window.At = state, d.at
	}
	return arithmetic.SaturatingAdd(v.Used, d.cost-request.Cost), v.ResetAfter
}

// refillTime is how long the whole of a rule's allowance takes to come back.
func refillTime(q *algorithms.Quota) time.Duration {
	if q.Burst == 0 {
		return q.Per
	}
	return time.Duration(max(arithmetic.Mul(int64(q.Burst), int64(q.Per)).Div(int64(q.Limit)), 1))
}

// measureBucket keeps the burst in proportion to the limit, so that under every limit the bucket
// refills in the same time. The costs from a time s to now then fit a limit L if
//
//	costs <= L * (now - s + refill) / Per
//
// So the need is the steepest slope from an earlier request to the point (now + refill, total). That
// request lies on the lower convex hull of them all, and one that the steepest slope has passed
// will never give a higher peak.
func (m *peakMeter) measureBucket(q *algorithms.Quota, d *demand) (need int64, refill time.Duration) {
	refill = refillTime(q)
	hull := m.points
	if len(hull) > 0 && d.at-hull[len(hull)-1].at >= int64(refill) { // every bucket is full again
		hull, m.total = hull[:0], 0
	}
	if start := (point{d.at, m.total}); len(hull) == 0 || hull[len(hull)-1].at < d.at {
		for n := len(hull); n > 1 && !steeper(hull[n-1], start, hull[n-2], hull[n-1]); n-- {
			hull = hull[:n-1]
		}
		hull = append(hull, start)
	}
	end := point{arithmetic.SaturatingAdd(d.at, refill), arithmetic.SaturatingAdd(m.total, d.cost)}
	passed := 0
	for passed+1 < len(hull) && !steeper(hull[passed], end, hull[passed+1], end) {
		passed++
	}
	m.points = slices.Delete(hull, 0, passed)
	if d.counts {
		m.total = end.cost
	}
	from := m.points[0]
	return arithmetic.Mul(end.cost-from.cost, int64(q.Per)).DivUp(end.at - from.at), refill
}

// steeper reports whether the line from a to b rises faster than that from c to d.
func steeper(a, b, c, d point) bool {
	return !arithmetic.Mul(b.cost-a.cost, d.at-c.at).Minus(arithmetic.Mul(d.cost-c.cost, b.at-a.at)).IsZero()
}

func (m *peakMeter) measureInFlight(d *demand) (need int64, life time.Duration) {
	for len(m.points) > 0 && m.points[0].at <= d.at {
		m.total, m.points = m.total-m.points[0].cost, m.points[1:]
	}
	life = max(d.duration, 0)
	request := point{arithmetic.SaturatingAdd(d.at, life), min(d.cost, math.MaxInt64-m.total)}
	i := len(m.points)
	for i > 0 && m.points[i-1].at > request.at {
		i--
	}
	m.points, m.total = slices.Insert(m.points, i, request), m.total+request.cost
	return m.total, life
}
