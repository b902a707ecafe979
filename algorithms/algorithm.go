// Package algorithms holds the arithmetic of rate limiting: six algorithms,
// and the [Algorithm] interface for your own.
//
//   - [TokenBucket] refills steadily and allows bursts.
//   - [FixedWindow] gives the whole allowance back at once.
//   - [SlidingWindowLog] is the hard cap: no span of time holds more than the limit.
//   - [SlidingWindowCounter] estimates that cap from two counters.
//   - [CalendarWindow] gives it back at midnight, or on a billing day.
//   - [InFlight] limits work that is under way, rather than a rate.
//
// A [Limiter] pairs an algorithm with a [Quota]. It works by itself, and as the
// template of a keyed limiter. All arithmetic is in integers, so nothing drifts.
package algorithms

import (
	"fmt"
	"math"
	"time"
)

// Never is the duration that is reported when waiting will not help.
const Never = time.Duration(math.MaxInt64)

// A Quota is how much may be spent in how long.
type Quota struct {
	Limit int           // how much comes back in each Per; 0 never refills
	Per   time.Duration // must be positive
	Burst int           // the algorithm's to interpret: a token bucket's size, where 0 means Limit. The windows ignore it

	// Anchor is where a [CalendarWindow]'s windows start, and gives their zone. In a key's
	// own quota, zero means the template's anchor. A keyed limiter passes it to no other algorithm.
	Anchor time.Time `json:",omitzero"`
}

// Validate says what is wrong with q, if anything.
func (q Quota) Validate() error {
	switch {
	case q.Limit < 0:
		return fmt.Errorf("ratelimiter: limit must not be negative, got %d", q.Limit)
	case q.Per <= 0:
		return fmt.Errorf("ratelimiter: per must be a positive duration, got %v", q.Per)
	case q.Burst < 0:
		return fmt.Errorf("ratelimiter: burst must not be negative, got %d", q.Burst)
	}
	return nil
}

// An Algorithm is a pure function over one key's [State]. Locking, clocks,
// storage, blocking, waiting and the checking of costs are all done for it.
//
// Under a quota with a Burst, its capacity is the Remaining that it reports for a
// new key. Under any other it is the Limit.
//
// If its State means something only under one quota, it can also have a Convert
// method like [TokenBucket.Convert].
type Algorithm interface {
	// Name is part of every stored key. Change it whenever Decide changes.
	Name() string

	// Decide adds r.Cost to s if it fits or if r is a settlement, and describes
	// the state that it returns. A cost that does not fit gets a positive
	// RetryAfter, and a cost of 0 only looks; neither is stored.
	//
	// The answer must depend on the arguments alone, because other processes
	// replay the same requests and must agree.
	Decide(s State, q Quota, r Request) (State, Verdict)
}

// A Request is what an [Algorithm] is asked. Times are Unix nanoseconds.
type Request struct {
	Now int64 // never before State.At

	// Cost is between 0 and the quota's capacity, except in a settlement.
	Cost int64

	// Settles, unless 0, is the time of an earlier take, and Cost is what to
	// add to it: negative for a refund. A settlement is never denied, and a
	// refund for use that no longer counts should change nothing.
	Settles int64
}

// A Verdict is an [Algorithm]'s answer.
type Verdict struct {
	Remaining  int64         // what could still be taken now
	RetryAfter time.Duration // 0 if allowed; else the exact wait until the same cost fits
	ResetAfter time.Duration // when the state is as good as new, and may be forgotten

	// Used is what counts against the key, which may be more than its capacity. If an algorithm
	// leaves it 0, the limiter works it out from the Remaining under a larger quota.
	Used int64
}

// Capacity is the most that can be spent at once under a valid quota: the burst of a
// token bucket, and the limit of a window.
func Capacity(a Algorithm, q Quota) int {
	if q.Burst == 0 {
		return q.Limit
	}
	_, v := a.Decide(State{}, q, Request{Now: int64(q.Per)})
	return int(min(max(v.Remaining, 0), math.MaxInt))
}

// add returns a+b, kept between 0 and the largest int64. a is not negative.
func add[T int64 | time.Duration](a, b T) T {
	if b > math.MaxInt64-a {
		return math.MaxInt64
	}
	return max(a+b, 0)
}
