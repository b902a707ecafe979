package table

import (
	"context"
	"math"
	"runtime"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/decide"
)

// Sweep implements storage.Sweeper. It drops the keys that are as good as new,
// locking one shard at a time.
func (t *Table) Sweep(ctx context.Context) error {
	if t.during(t.noneExpired.Load(), t.now()) {
		return nil
	}
	next := lull{t.loosened.Load(), math.MaxInt64}
	for i := range t.shards {
		if err := ctx.Err(); err != nil {
			return err
		}
		until, keys := t.sweep(&t.shards[i])
		next.until = min(next.until, until)
		if keys > 100 {
			runtime.Gosched() // a caller woken by the unlock is queued behind this goroutine
		}
	}
	t.noneExpired.Store(&next)
	return nil
}

// sweep returns when the shard's next key expires, and how many it looked at.
func (t *Table) sweep(s *shard) (next int64, keys int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, keys = math.MaxInt64, s.count
	if len(s.slots) == 0 {
		return next, keys
	}
	now := t.now()
	// Going backwards from a vacancy, a removal moves only keys that have been seen.
	vacancy := slices.IndexFunc(s.slots, func(sl slot) bool { return sl.rule == vacant })
	for _, part := range [...][]slot{s.slots[:vacancy], s.slots[vacancy:]} {
		for i := len(part) - 1; i >= 0; i-- {
			sl := &part[i]
			if sl.rule == vacant {
				continue
			}
			if life := t.life(s, sl, now); life > 0 {
				next = min(next, decide.Later(now, life))
			} else {
				t.removeLocked(s, sl, now)
			}
		}
	}
	s.shrink()
	return next, keys
}
