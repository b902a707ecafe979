package table

import (
	"context"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// Sweep implements storage.Sweeper. It drops the keys that are as good as new,
// locking one shard at a time.
func (t *Table) Sweep(ctx context.Context) error {
	t.sweep(ctx)
	return ctx.Err()
}

// sweepRecords is how the table sweeps itself. A limiter that calls Store has it
// behind a wrapper, which may hide Sweep from the janitor.
func (t *Table) sweepRecords() (again time.Duration) {
	if next := t.sweep(context.Background()); next != math.MaxInt64 {
		return max(time.Duration(next-t.clock.Now()), time.Minute)
	}
	return 0
}

// sweep returns when the next key expires.
func (t *Table) sweep(ctx context.Context) (next int64) {
	next = math.MaxInt64
	at := t.clock.read()
	for i := 0; i <= int(t.lastShard) && ctx.Err() == nil; i++ {
		expiry, examined := t.sweepShard(&t.shards[i], at)
		next = min(next, expiry)
		if examined > 100 {
			runtime.Gosched() // a caller woken by the unlock is queued behind this goroutine
			at = t.clock.read()
		}
	}
	return next
}

func (t *Table) sweepShard(s *shard, at moment) (nextExpiry int64, examined int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.now < s.nextExpiry && s.count > 0 {
		return s.nextExpiry, 0
	}
	nextExpiry, examined = math.MaxInt64, s.count
	// Going backwards from a vacancy, a removal moves only keys that have been seen.
	vacancy := max(slices.IndexFunc(s.slots, func(sl slot) bool { return sl.rule == vacant }), 0)
	for _, part := range [...][]slot{s.slots[:vacancy], s.slots[vacancy:]} {
		for i := len(part) - 1; i >= 0; i-- {
			sl := &part[i]
			if sl.rule == vacant {
				continue
			}
			if life := t.life(s, sl, at); life > 0 {
				nextExpiry = min(nextExpiry, arithmetic.SaturatingAdd(at.now, life))
			} else {
				t.removeLocked(s, sl, at.now)
			}
		}
	}
	s.shrink()
	s.nextExpiry = nextExpiry
	return nextExpiry, examined
}
