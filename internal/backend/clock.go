package backend

import (
	"math"
	"time"
)

var (
	epoch     = time.Now()
	epochUnix = epoch.UnixNano()
)

// Now is this process's monotonic clock, counted as Unix nanoseconds. In a
// synctest bubble it is the bubble's clock.
func Now() int64 { return epochUnix + int64(time.Since(epoch)) }

// A Clock is the time of limiters that replay the past. The nil Clock is this process's.
// Whoever has one runs a single call at a time, and moves Time between them.
type Clock struct {
	Time int64

	// Sleep returns once signal has been received from, or else once Time has reached until.
	Sleep func(until int64, signal <-chan struct{}) (timeUp bool)
}

// Now returns the time.
func (c *Clock) Now() int64 {
	if c != nil {
		return c.Time
	}
	return Now()
}

// SaturatingAdd returns a+b for a b that is not negative, or the largest value.
func SaturatingAdd[A, B int64 | time.Duration](a A, b B) A {
	if a > math.MaxInt64-A(b) {
		return math.MaxInt64
	}
	return a + A(b)
}

// Forever is the life beyond which a key is given no expiry, lest anyone's sum overflow.
const Forever = 100 * 365 * 24 * time.Hour

// TTL turns a life into what a storage is asked for: whole milliseconds, at
// least one, or 0 for ever.
func TTL(life time.Duration) time.Duration {
	if life > Forever {
		return 0
	}
	return (max(life, 1) + time.Millisecond - 1).Truncate(time.Millisecond)
}
