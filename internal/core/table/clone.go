package table

import (
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A liveClone is a key's own copy of a hand-written limiter. Nobody knows how
// much of it is used, so it stays until it has been idle for long enough.
type liveClone struct {
	expiry // guarded by the shard's lock

	mu    sync.Mutex // guards clone, which the first caller fills in
	clone entry.Clone
}

// callClone calls the key's clone, and keeps it for another stretch of idle.
func (k *key) callClone(now int64) (allowed bool, err error) {
	var c *liveClone
	cloner, at := k.view.ns.Cloner, k.t.clock.at(now)
	until := expiry(arithmetic.SaturatingAdd(at.table, cloner.Idle))
	err = k.put(at, func(sl *slot) value {
		if known, ok := k.shard.value(sl).(*liveClone); ok {
			c, known.expiry = known, max(known.expiry, until)
			return nil
		}
		c = &liveClone{expiry: until}
		return c
	})
	if err != nil {
		return false, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clone == nil {
		if c.clone, err = cloner.Clone(); err != nil {
			return false, err
		}
	}
	return c.clone.Allow(), nil
}
