package clock

import (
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
