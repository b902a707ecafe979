package algorithms

import (
	"errors"
	"sync"
	"time"
)

// A Limiter is an algorithm with a quota. Its usual job is to be the template of a keyed
// limiter, which copies its settings and none of its usage. It can also limit one thing
// by itself, and is safe for concurrent use.
type Limiter struct {
	algorithm Algorithm
	quota     Quota

	mu    sync.Mutex
	epoch time.Time // the first call; the monotonic clock counts from it
	state State
}

// New returns a Limiter for any algorithm, yours included.
func New(a Algorithm, q Quota) (*Limiter, error) {
	if a = builtInByValue(a); a == nil {
		return nil, errors.New("ratelimiter: algorithm must not be nil")
	}
	if a.Name() == "" {
		return nil, errors.New("ratelimiter: algorithm must have a name")
	}
	if err := q.Validate(); err != nil {
		return nil, err
	}
	return &Limiter{algorithm: a, quota: q}, nil
}

// builtInByValue turns &InFlight{} into InFlight{}, since a built-in algorithm is known by its type.
func builtInByValue(a Algorithm) Algorithm {
	switch a.(type) {
	case *TokenBucket:
		return TokenBucket{}
	case *FixedWindow:
		return FixedWindow{}
	case *SlidingWindowLog:
		return SlidingWindowLog{}
	case *SlidingWindowCounter:
		return SlidingWindowCounter{}
	case *CalendarWindow:
		return CalendarWindow{}
	case *InFlight:
		return InFlight{}
	}
	return a
}

// NewTokenBucket returns a [TokenBucket]. It panics on a bad argument.
func NewTokenBucket(limit int, per time.Duration, burst int) *Limiter {
	return must(New(TokenBucket{}, Quota{Limit: limit, Per: per, Burst: burst}))
}

// NewFixedWindow returns a [FixedWindow]. It panics on a bad argument.
func NewFixedWindow(limit int, per time.Duration) *Limiter {
	return must(New(FixedWindow{}, Quota{Limit: limit, Per: per}))
}

// NewSlidingWindowLog returns a [SlidingWindowLog]. It panics on a bad argument.
func NewSlidingWindowLog(limit int, per time.Duration) *Limiter {
	return must(New(SlidingWindowLog{}, Quota{Limit: limit, Per: per}))
}

// NewSlidingWindowCounter returns a [SlidingWindowCounter]. It panics on a bad argument.
func NewSlidingWindowCounter(limit int, per time.Duration) *Limiter {
	return must(New(SlidingWindowCounter{}, Quota{Limit: limit, Per: per}))
}

// NewCalendarWindow returns a [CalendarWindow]. It panics on a bad argument.
func NewCalendarWindow(limit int, per time.Duration, anchor time.Time) *Limiter {
	return must(New(CalendarWindow{}, Quota{Limit: limit, Per: per, Anchor: anchor}))
}

// NewInFlight returns an [InFlight] limit. It panics on a bad argument.
func NewInFlight(limit int, lease time.Duration) *Limiter {
	return must(New(InFlight{}, Quota{Limit: limit, Per: lease}))
}

func must(l *Limiter, err error) *Limiter {
	if err != nil {
		panic(err)
	}
	return l
}

// Algorithm returns the limiter's algorithm.
func (l *Limiter) Algorithm() Algorithm { return l.algorithm }

// Quota returns the limiter's quota.
func (l *Limiter) Quota() Quota { return l.quota }

// Allow takes 1 if it fits, and reports whether it did. An [InFlight] limit
// refuses, since that place could never be released.
func (l *Limiter) Allow() bool {
	if _, inFlight := l.algorithm.(InFlight); inFlight {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if _, v := l.algorithm.Decide(l.state, l.quota, Request{Now: now}); v.Remaining < 1 {
		return false
	}
	l.state, _ = l.algorithm.Decide(l.state, l.quota, Request{Now: now, Cost: 1})
	l.state.At = now
	return true
}

// nowLocked reads the monotonic clock, except for a calendar window. That must end at
// midnight even after the machine was suspended or its clock was set.
func (l *Limiter) nowLocked() int64 {
	if _, calendar := l.algorithm.(CalendarWindow); calendar {
		return max(time.Now().UnixNano(), l.state.At)
	}
	if l.epoch.IsZero() {
		l.epoch = time.Now()
	}
	return l.epoch.UnixNano() + int64(time.Since(l.epoch))
}
