package table

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/backend"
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

// An alarm has the table sweep itself. A limiter that calls Store has it behind
// a wrapper, which may hide Sweep from the janitor.
type alarm struct {
	mu    sync.Mutex
	timer *time.Timer
	due   int64
}

// sweepBy sees to a sweep at the given time, but no sooner than in a minute.
func (t *Table) sweepBy(at int64) {
	a, now := &t.alarm, t.now()
	at = max(at, now+int64(time.Minute))
	a.mu.Lock()
	defer a.mu.Unlock()
	if at == math.MaxInt64 || a.due > now && a.due <= at {
		return
	}
	if a.due = at; a.timer != nil {
		a.timer.Reset(time.Duration(at - now))
		return
	}
	owner := weak.Make(t)
	a.timer = time.AfterFunc(time.Duration(at-now), func() {
		if t := owner.Value(); t != nil && t.Sweep(context.Background()) == nil {
			t.sweepBy(t.noneExpired.Load().until)
		}
	})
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
				next = min(next, backend.Later(now, life))
			} else {
				t.removeLocked(s, sl, now)
			}
		}
	}
	s.shrink()
	return next, keys
}
