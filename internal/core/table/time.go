package table

import (
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A tableClock turns the time of a table's limiters, which is called now throughout, into
// the time that its keys hold. In memory the two are the same, and measure only durations.
//
// The next run of a saved table starts from the system's clock. So the clock of such a table
// follows that forward, as after a suspend, but never back. Its times are saved as they are.
type tableClock struct {
	clock.Clock
	system       *clock.SystemClock
	followsAhead bool
	lead         atomic.Int64 // on the limiters' time
}

func (c *tableClock) init(own clock.Clock) {
	c.Clock, c.system = own, clock.System
	if own.Source != nil {
		c.system = new(clock.SystemClock) // which is never watched: a user's clock is the only one
	}
}

func (c *tableClock) watchSystem() {
	if c.Source == nil {
		c.system.Watch()
	}
}

// followSystem is for a table that is saved, before it is used.
func (c *tableClock) followSystem() {
	c.watchSystem()
	c.followsAhead = true
	c.lead.Store(c.system.Offset())
}

// advance sees to it that the table's time is at least so far ahead of the limiters'.
func (c *tableClock) advance(lead int64) {
	for old := c.lead.Load(); old < lead && !c.lead.CompareAndSwap(old, lead); {
		old = c.lead.Load()
	}
}

// A moment is one reading of a table's clock.
type moment struct{ now, table, system int64 }

func (c *tableClock) read() moment { return c.at(c.Now()) }

func (c *tableClock) at(now int64) moment {
	offset := c.system.Offset()
	if c.followsAhead {
		c.advance(offset)
	}
	return moment{now, now + c.lead.Load(), now + offset}
}

// of returns the time that an algorithm's keys go by. Midnight is a time of the system's clock.
func (m moment) of(a algorithms.Algorithm) int64 {
	if entry.IsCalendar(a) {
		return m.system
	}
	return m.table
}
