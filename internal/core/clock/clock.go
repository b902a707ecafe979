// Package clock tells the time, in Unix nanoseconds.
package clock

import "time"

var (
	epoch     = time.Now()
	epochUnix = epoch.UnixNano()
)

// Now is this process's monotonic clock. In a synctest bubble it is the bubble's clock.
func Now() int64 { return epochUnix + int64(time.Since(epoch)) }

// InBubble reports whether the caller runs under testing/synctest, where a time has no monotonic reading.
func InBubble() bool {
	t := time.Now()
	return t == t.Round(0) //nolint:staticcheck // == tells whether t has that reading
}

// A Source is a user's clock. Package memory exports and documents it.
type Source interface {
	Now() time.Time
	Sleep(until time.Time, wake <-chan struct{})
}

// A Clock is the time of a limiter. The zero Clock is this process's.
type Clock struct{ Source Source }

// Now returns the time.
func (c Clock) Now() int64 {
	if c.Source != nil {
		return c.Source.Now().UnixNano()
	}
	return Now()
}

// Wall returns the time that a calendar goes by.
func (c Clock) Wall() time.Time {
	if c.Source != nil {
		return c.Source.Now()
	}
	return time.Now()
}
