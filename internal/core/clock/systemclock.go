package clock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

var systemClock atomic.Pointer[ClockSteps]

func init() { SetSystemClock(new(ClockSteps)) }

// SystemClock returns this process's.
func SystemClock() *ClockSteps { return systemClock.Load() }

// SetSystemClock lets a test step a clock of its own, while the janitors of earlier tests may still run.
func SetSystemClock(c *ClockSteps) { systemClock.Store(c) }

// ClockSteps records how the system's clock has moved away from [Now]. The two part when the
// system's clock is set, and when the machine is suspended, since Now then stands still.
type ClockSteps struct {
	watching sync.Once
	steps    atomic.Pointer[[]clockStep] // oldest first; nil until there is one
}

type clockStep struct {
	at     int64 // by Now
	offset int64 // how far the system's clock is ahead of Now from then on
}

const (
	clockCheckInterval = time.Second
	rememberedSteps    = 64

	// A smaller difference may only be a pause between the readings of the two clocks.
	smallestStep = 250 * time.Millisecond
)

// Watch compares the two clocks now and from then on, so that no take has to read both.
func (c *ClockSteps) Watch() {
	if t := time.Now(); t == t.Round(0) { //nolint:staticcheck // == tells whether t has a monotonic reading
		return // a synctest bubble has only one clock
	}
	c.watching.Do(c.check)
}

func (c *ClockSteps) check() {
	t := time.Now()
	c.Observe(epochUnix+int64(t.Sub(epoch)), t.UnixNano())
	time.AfterFunc(clockCheckInterval, c.check)
}

// Observe notes what the system's clock showed at now. Calls must not overlap.
func (c *ClockSteps) Observe(now, systemTime int64) {
	if time.Duration(systemTime-c.At(now)).Abs() < smallestStep {
		return
	}
	var steps []clockStep
	if old := c.steps.Load(); old != nil {
		steps = slices.Clone((*old)[max(len(*old)-rememberedSteps+1, 0):])
	}
	steps = append(steps, clockStep{at: now, offset: systemTime - now})
	c.steps.Store(&steps)
}

// HasStepped reports whether the two clocks have ever differed.
func (c *ClockSteps) HasStepped() bool { return c.steps.Load() != nil }

// At returns what the system's clock showed at t, which is a time of [Now].
func (c *ClockSteps) At(t int64) int64 {
	if steps := c.steps.Load(); steps != nil {
		for _, step := range slices.Backward(*steps) {
			if step.at <= t {
				return t + step.offset
			}
		}
	}
	return t
}

// InProcess returns the algorithm that stands for a where requests are timed by [Now]. Only a calendar
// window differs: midnight is a time of the system's clock, while the others measure durations.
func InProcess(a algorithms.Algorithm) algorithms.Algorithm {
	if entry.IsCalendar(a) {
		return calendarOnSystemClock{}
	}
	return a
}

// calendarOnSystemClock is CalendarWindow with the window's end kept by the system's clock.
type calendarOnSystemClock struct{ algorithms.CalendarWindow }

func (c calendarOnSystemClock) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	r.Now = SystemClock().At(r.Now)
	if r.Settles != 0 {
		r.Settles = SystemClock().At(r.Settles)
	}
	return c.CalendarWindow.Decide(s, q, r)
}
