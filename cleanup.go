package ratelimiter

import (
	"context"
	"fmt"
	"sync"
	"time"
	"weak"
)

// shortestSweepInterval keeps a tiny DeleteAfter from burning a core.
const shortestSweepInterval = 100 * time.Millisecond

// startJanitor has the storage, and the failure policy's own, swept from time to time.
func (l *BucketLimiter) startJanitor(s Storage, interval time.Duration) {
	interval = max(interval, shortestSweepInterval)
	l.sweeper, _ = s.(Sweeper)
	l.janitor = newChore(l, func(l *BucketLimiter) time.Duration {
		began := time.Now()
		l.sweep(l.sweeper)
		if l.remote != nil {
			l.sweep(l.remote.sweeper())
		}
		return max(interval, 4*time.Since(began))
	})
	l.janitor.schedule(interval)
}

func (l *BucketLimiter) sweep(s Sweeper) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(l.life, time.Minute)
	defer cancel()
	if err := s.Sweep(ctx); err != nil && !l.closed.Load() {
		l.space.Report(fmt.Errorf("%w: sweeping: %w", ErrStorage, err))
	}
}

// A chore is a limiter's background work. It has a goroutine only while it runs
// and holds the limiter only then, so it ends with a limiter that nobody closed.
type chore struct {
	owner weak.Pointer[BucketLimiter]
	run   func(*BucketLimiter) (again time.Duration) // 0: not until scheduled anew

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

func newChore(l *BucketLimiter, run func(*BucketLimiter) time.Duration) *chore {
	return &chore{owner: weak.Make(l), run: run}
}

func (c *chore) schedule(after time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	c.timer = time.AfterFunc(after, func() {
		if l := c.owner.Value(); l != nil && !l.closed.Load() {
			if again := c.run(l); again > 0 {
				c.schedule(again)
			}
		}
	})
}

// stop does not wait for a run under way, which may itself be calling Close
// through OnError. The limiter's context tells that run to end.
func (c *chore) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped = true; c.timer != nil {
		c.timer.Stop()
	}
}
