package table

import (
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Clone is a key's own copy of a hand-written limiter. Nobody knows how much
// of it is used, so it stays until it has been idle for long enough.
type Clone struct {
	expiry // guarded by the shard's lock

	sync.Mutex // guards Limiter, which the first caller fills in
	Limiter    interface{ Allow() bool }
}

func (*Clone) entry(algorithms.Algorithm, int64) (backend.Entry, error) {
	return backend.Entry{}, backend.ErrCorrupt
}

// Clone returns the key's clone, and keeps it for another stretch of idle.
func (k *Keys) Clone(key string, idle time.Duration) (c *Clone, err error) {
	err = k.t.put(k.digest(key), k.space.Report, func(s *shard, sl *slot, now int64) value {
		until := expiry(backend.Later(now, idle))
		if known, ok := s.value(sl).(*Clone); ok {
			c, known.expiry = known, max(known.expiry, until)
			return nil
		}
		c = &Clone{expiry: until}
		return c
	})
	return c, err
}
