package shared

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// An attempt is the context in which a storage carries out a batch. It has the values of one
// caller's context, and ends when the batch times out. The functions below reach it through any
// context made from it, and are harmless on any other.
type attempt struct {
	context.Context
	cancel context.CancelFunc

	timeout     time.Duration
	lockTimeout time.Duration
	inline      bool

	state   atomic.Int32
	heardAt atomic.Int64
}

// The states of an attempt.
const (
	unsent   = iota
	sent     // the storage may have got a write
	timedOut // it is too late to send one
)

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

func attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

// BeginWrite must come before a write leaves, as late as can be, and reports whether it still may.
// The ops of a batch that times out before it go to the outbox. Later, they are presumed to have arrived.
func BeginWrite(ctx context.Context) bool {
	a := attemptOf(ctx)
	return a == nil || a.state.CompareAndSwap(unsent, sent) || a.state.Load() == sent
}

// writeFailed follows BeginWrite if it is certain that the storage has changed nothing.
func (a *attempt) writeFailed() { a.state.CompareAndSwap(sent, unsent) }

// Heard notes that the server has answered a step on the way, so the timeout starts again.
func Heard(ctx context.Context) {
	if a := attemptOf(ctx); a != nil {
		a.heardAt.Store(clock.Now())
	}
}

// InlineTimeout is 0 unless the batch is on its caller's goroutine. The storage must then return
// within that long of the server's last answer.
func InlineTimeout(ctx context.Context) time.Duration {
	if a := attemptOf(ctx); a != nil && a.inline {
		return a.timeout
	}
	return 0
}

// LockTimeout is how long an Update may wait for a lock before it returns a [LockedError], or 0 if it must not.
func LockTimeout(ctx context.Context) time.Duration {
	if a := attemptOf(ctx); a != nil {
		return a.lockTimeout
	}
	return 0
}

// Within gives a deadline to a call that takes none, and leaves it to run on.
// In a batch it just makes the call, since the watchdog lets the callers go.
func Within(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if ctx.Done() == nil || attemptOf(ctx) != nil {
		return call()
	}
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
