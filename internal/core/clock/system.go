package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

// System follows this machine's clock. A test may replace it before it makes a storage.
var System = new(SystemClock)

// A SystemClock knows how far the system's clock is ahead of [Now]. The two part when the
// system's clock is set, and when the machine is suspended, since Now then stands still.
type SystemClock struct {
	watching sync.Once
	offset   atomic.Int64
}

const (
	checkInterval = time.Second

	// A smaller difference may only be a pause between the readings of the two clocks.
	smallestStep = 250 * time.Millisecond
)

// Offset is 0 until the clock is watched.
func (c *SystemClock) Offset() int64 { return c.offset.Load() }

// SetOffset notes a step of the system's clock.
func (c *SystemClock) SetOffset(d time.Duration) { c.offset.Store(int64(d)) }

// Watch compares the two clocks now and from then on, so that no take has to read both.
func (c *SystemClock) Watch() {
	if InBubble() { // which has only one clock
		return
	}
	c.watching.Do(c.check)
}

func (c *SystemClock) check() {
	t := time.Now()
	offset := time.Duration(t.UnixNano()-epochUnix) - t.Sub(epoch)
	if (offset - time.Duration(c.Offset())).Abs() >= smallestStep {
		c.SetOffset(offset)
	}
	time.AfterFunc(checkInterval, c.check)
}
