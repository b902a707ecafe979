package remote

import (
	"context"
	"fmt"
	"regexp"
	"time"
)

// Guard runs part of the call's work, and cancels it if the call times out.
func (c *Call) Guard(f func(context.Context) error) error {
	ctx, cancel := c.workContext()
	defer cancel()
	c.mu.Lock()
	c.watcher = cancelling{cancel, c.watcher}
	c.mu.Unlock()
	return guard(ctx, f)
}

// workContext has a deadline only as a last resort, since time in which this process
// was starved must not count.
func (c *Call) workContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(c.Context), min(c.remote.ns.Timeout, time.Hour)*40)
}

type cancelling struct {
	cancel context.CancelFunc
	server Watcher // may be nil
}

func (w cancelling) TimedOut(*Call) { w.cancel() }

func (w cancelling) LastHeard(c *Call) int64 {
	if w.server == nil {
		return 0
	}
	return w.server.LastHeard(c)
}

// guard runs what may be a user's code on a goroutine of ours, where a panic would end the process.
func guard(ctx context.Context, f func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return f(context.WithValue(ctx, detached{}, true))
}

func guardUntil(ctx context.Context, deadline time.Time, f func(context.Context) error) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return guard(ctx, f)
}

// detached marks the context of work on which no caller's goroutine waits.
type detached struct{}

// Within gives a deadline to a call that takes none, and leaves it to run on.
// Under a limiter it just makes the call, since the caller can leave anyway.
func Within(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if ctx.Done() == nil || ctx.Value(detached{}) != nil {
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

// storedKey matches from the hash in a stored key to its end. Servers quote keys
// in their errors, cut short or of other calls in a batch, and keys may be secrets.
var storedKey = regexp.MustCompile(`(\.[\w-]{16}:)\S+`)

func redact(err error) error {
	if err == nil || !storedKey.MatchString(err.Error()) {
		return err
	}
	return redacted{err, storedKey.ReplaceAllString(err.Error(), "$1...")}
}

type redacted struct {
	cause error
	text  string
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.cause }
