package entry

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A Quota is an op's limit, as it is stored. A key's use is kept for each Per. It has no
// anchor, so any number of keys with anchors of their own have one Quota.
type Quota struct {
	Limit int
	Per   time.Duration
	Burst int

	// FromRate marks a template's quota that may have come from a rate.Limiter. Its
	// Per is then only the denominator of a fraction, and changes with the rate.
	// So that a changed rate keeps past use, all such quotas count as one period.
	FromRate bool
}

// QuotaOf returns q as the quota of one op.
func QuotaOf(q *algorithms.Quota) Quota { return Quota{Limit: q.Limit, Per: q.Per, Burst: q.Burst} }

// TemplateQuota returns q as the quota of a limiter's template.
func TemplateQuota(q algorithms.Quota) Quota { return Quota{q.Limit, q.Per, q.Burst, hasFormOfRate(q)} }

// Plain returns q as an algorithm takes it.
func (q Quota) Plain() algorithms.Quota {
	return algorithms.Quota{Limit: q.Limit, Per: q.Per, Burst: q.Burst}
}

func (q Quota) sameLimit(other Quota) bool {
	return q.Limit == other.Limit && q.Per == other.Per && q.Burst == other.Burst
}

// hasFormOfRate reports whether q has a burst and is a fraction in lowest terms.
func hasFormOfRate(q algorithms.Quota) bool {
	if q.Burst == 0 || q.Limit != 1 && q.Per%time.Second != 0 {
		return false
	}
	divisor, rest := int64(q.Limit), int64(q.Per/time.Second)
	for rest != 0 {
		divisor, rest = rest, divisor%rest
	}
	return divisor == 1
}

// Normalize drops the burst from the quota of a built-in window algorithm, as
// format 1 requires of stored keys and values.
func Normalize(a algorithms.Algorithm, q algorithms.Quota) algorithms.Quota {
	if q.Burst <= 0 || a == nil { // a negative one is left for Validate to refuse
		return q
	}
	switch a.Name() {
	case algorithms.FixedWindow{}.Name(), algorithms.SlidingWindowLog{}.Name(), algorithms.SlidingWindowCounter{}.Name(),
		algorithms.CalendarWindow{}.Name(), algorithms.InFlight{}.Name():
		q.Burst = 0
	}
	return q
}

// Refill is the time in which a quota's capacity comes back. It asks about a new
// key at the start of a period, where an aligned window has longest to run.
func Refill(a algorithms.Algorithm, q algorithms.Quota, capacity int) time.Duration {
	if capacity == q.Limit {
		return q.Per
	}
	_, v := a.Decide(algorithms.State{}, q, algorithms.Request{Now: int64(q.Per), Cost: int64(capacity)})
	return v.ResetAfter
}

// TimeToRegain is how long a key that has spent its capacity takes to have room for cost.
func TimeToRegain(a algorithms.Algorithm, q algorithms.Quota, cost int64) time.Duration {
	r := algorithms.Request{Now: int64(q.Per), Cost: int64(algorithms.Capacity(a, q))}
	spent, _ := a.Decide(algorithms.State{}, q, r)
	spent.At, r.Cost = r.Now, cost
	_, v := a.Decide(spent, q, r)
	return v.RetryAfter
}
