// Package backend is the one decision that every verb and every storage goes
// through: an [Op] applied to a key's [Entry]. It also owns the stored forms of
// keys and entries. It has no locks, clocks or I/O.
package backend

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// These refuse a call without being an outage. The core exports and documents them.
var (
	ErrContended = errors.New("ratelimiter: lost too many races for the key")
	ErrCorrupt   = errors.New("ratelimiter: stored state is unreadable")
	ErrFull      = errors.New("ratelimiter: storage is full")
	ErrClosed    = errors.New("ratelimiter: closed")
)

// A Verb is what an [Op] does. The numbers are stored.
type Verb uint8

// Look is a Take that charges nothing.
const (
	Take Verb = iota + 1
	Settle
	Block
	Look
	Reset
)

// An Op is one request about one key.
type Op struct {
	Verb  Verb
	Cost  int64 // for Settle, the difference; for Block, nanoseconds
	Quota algorithms.Quota

	// At is, for Settle, the time of the take. For a Take in process it may be
	// the past moment as of which to decide.
	At int64
}

// An Outcome answers an [Op]. The op was allowed if RetryAfter is 0.
type Outcome struct {
	algorithms.Verdict
	At      int64 // the time of the decision
	Blocked bool
}

// Keys decides for the keys of one [Space].
type Keys interface {
	Decide(ctx context.Context, key string, op Op) (Outcome, error)
}

// Capacity is the most that can be spent at once under a [Normal] quota.
func Capacity(q algorithms.Quota) int {
	if q.Burst != 0 {
		return q.Burst
	}
	return q.Limit
}

// Normal drops the burst from q if the algorithm has no use for one.
func Normal(a algorithms.Algorithm, q algorithms.Quota) algorithms.Quota {
	if q.Burst <= 0 || a == nil { // a negative one is left for Validate to refuse
		return q
	}
	switch a.Name() { // by name, to know one behind a pointer or a wrapper too
	case algorithms.FixedWindow{}.Name(), algorithms.SlidingWindowLog{}.Name(), algorithms.SlidingWindowCounter{}.Name():
		q.Burst = 0
	}
	return q
}

// Refill is the time in which the whole capacity of q comes back.
func Refill(q algorithms.Quota) time.Duration {
	if q.Burst == 0 || q.Burst == q.Limit {
		return q.Per
	}
	_, v := algorithms.TokenBucket{}.Decide(algorithms.State{}, q, algorithms.Request{Cost: int64(q.Burst)})
	return v.ResetAfter
}

// Later returns t+d for a d that is not negative, or the end of time.
func Later[T int64 | time.Duration](t T, d time.Duration) T {
	if t > T(algorithms.Never-d) {
		return T(algorithms.Never)
	}
	return t + T(d)
}
