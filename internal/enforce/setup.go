package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/waitqueue"
)

// This file serves the options that httplimit and grpclimit have in common, and its errors use their names.

// NewLimit returns l with its default name, and fitted to the algorithm of limiter.
func NewLimit(limiter *ratelimiter.BucketLimiter, l Limit) *Limit {
	l.Name = cmp.Or(l.Name, "default")
	l.InFlight = backend.IsInFlight(limiter.Algorithm())
	if l.InFlight {
		l.Counts = nil // a place is held to the end, whatever the outcome
	}
	return &l
}

// CheckLimit says what is wrong with a limit that follows those on the earlier limiters, if anything.
func CheckLimit(limiter *ratelimiter.BucketLimiter, block time.Duration, earlier []*ratelimiter.BucketLimiter) error {
	switch {
	case limiter == nil:
		return errors.New("the limiter must not be nil, nor that of a Limit in Also")
	case slices.Contains(earlier, limiter):
		return fmt.Errorf("the Limiter of Also[%d] is already in use; each limit needs its own, or their keys would mix", len(earlier)-1)
	case block < 0:
		return fmt.Errorf("the Block must not be negative, got %v", block)
	}
	return nil
}

// CheckWait says what is wrong with the arguments of [NewBounds], if anything.
func CheckWait(maxWait time.Duration, maxWaiting int) error {
	switch {
	case maxWait < 0 || maxWaiting < 0:
		return fmt.Errorf("MaxWait and MaxWaiting must not be negative, got %v and %d", maxWait, maxWaiting)
	case maxWaiting > 0 && maxWait == 0:
		return errors.New("MaxWaiting needs MaxWait, the time for which to hold a request")
	}
	return nil
}

// NewBounds returns a [Limit.Wait], which is nil if requests are not held.
func NewBounds(maxWait time.Duration, maxWaiting int) *waitqueue.Bounds {
	if maxWait == 0 {
		return nil
	}
	return &waitqueue.Bounds{MaxWait: maxWait, MaxWaiting: cmp.Or(maxWaiting, MaxWaiting)}
}
