package table

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A cachedDenial lets a key that is being hammered be denied without a lock. Each
// shard publishes one denial in 256, so the busiest key is the one usually here.
//
// Until its time is up, only a change by the common path can alter the answer.
// Both that change and publish are made under the lock of the key's shard.
type cachedDenial struct {
	hi, tag atomic.Uint64
	resetAt atomic.Int64
	until   atomic.Int64 // 0 while the rest is being written
	writer  sync.Mutex
}

func tag(lo uint32, rule uint16) uint64 { return uint64(lo)<<32 | uint64(rule) }

// holds reports whether a take of 1 is known to be denied.
func (c *cachedDenial) holds(d digest, rule uint16, now int64) bool {
	until := c.until.Load()
	return now < until && c.hi.Load() == d.hi && c.tag.Load() == tag(uint32(d.lo), rule) && c.until.Load() == until
}

// recall is holds for a take that must be described.
func (c *cachedDenial) recall(d digest, rule uint16, now int64, out *entry.Outcome) bool {
	until, resetAt := c.until.Load(), c.resetAt.Load()
	if !c.holds(d, rule, now) || c.until.Load() != until {
		return false
	}
	out.RetryAfter, out.ResetAfter = between(now, until), between(now, resetAt)
	return true
}

func between(now, then int64) time.Duration {
	if then == int64(algorithms.Never) {
		return algorithms.Never
	}
	return time.Duration(then - now)
}

func (c *cachedDenial) publish(sl *slot, v *entry.Outcome, now int64) {
	if !c.writer.TryLock() {
		return
	}
	c.until.Store(0)
	c.hi.Store(sl.hi)
	c.tag.Store(tag(sl.lo, sl.rule))
	c.resetAt.Store(arithmetic.SaturatingAdd(now, v.ResetAfter))
	c.until.Store(arithmetic.SaturatingAdd(now, v.RetryAfter))
	c.writer.Unlock()
}

func (c *cachedDenial) withdraw(sl *slot) {
	if c.hi.Load() == sl.hi {
		c.until.Store(0)
	}
}
