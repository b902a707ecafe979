package ratelimiter

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
)

// shortestSweepInterval keeps a tiny DeleteAfter from burning a core.
const shortestSweepInterval = 100 * time.Millisecond

// startJanitor has the storage, and whatever the backend keeps beside it, swept
// from time to time. It ends with a limiter that nobody closed, too.
func (l *BucketLimiter) startJanitor(interval time.Duration) {
	interval = max(interval, shortestSweepInterval)
	l.janitor = weaktimer.New(l, func(l *BucketLimiter) (again time.Duration) {
		began := time.Now()
		if s, ok := l.ns.Storage.(Sweeper); ok {
			ctx, cancel := context.WithTimeout(l.life, time.Minute)
			defer cancel()
			l.sweep(ctx, s)
		}
		if s, ok := l.ns.Backend.(Sweeper); ok {
			l.sweep(l.life, s)
		}
		return max(interval, min(4*time.Since(began), time.Minute))
	})
	l.janitor.Schedule(interval)
}

func (l *BucketLimiter) sweep(ctx context.Context, s Sweeper) {
	if err := s.Sweep(ctx); err != nil && !l.closed.Load() {
		l.ns.Report(fmt.Errorf("%w: sweeping: %w", ErrStorage, err))
	}
}
