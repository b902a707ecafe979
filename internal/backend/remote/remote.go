// Package remote decides through storages that may be slow, or never answer.
// Their work is done on other goroutines, so a caller can always leave on time.
package remote

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// errTimeout is the outage of a storage that took too long. It is not
// context.DeadlineExceeded, which is kept for the caller's own deadline.
var errTimeout = errors.New("no answer within the timeout")

// Keys implements backend.Keys by handing calls to a storage and waiting.
type Keys struct {
	backend.Space

	// Submit must not block. It sees to it that the call is finished, unless abandoned.
	Submit func(*Call)

	bells sync.Pool // making one costs as much as all else in a call
}

// A bell is what a caller waits on.
type bell struct {
	done    chan struct{} // gets one signal, once the call's out and err are set
	timeout *time.Timer
}

// A Call is a decision on its way.
type Call struct {
	*Keys
	Context  context.Context // the caller's, for its values only
	Key      string          // in its stored form
	Op       backend.Op
	Deadline time.Time

	contended atomic.Bool
	state     atomic.Int32
	done      chan<- struct{}
	out       backend.Outcome
	err       error
}

const (
	waiting = iota
	finished
	timedOut
	cancelled
)

func (k *Keys) start(ctx context.Context, key string, op backend.Op, done chan<- struct{}) *Call {
	c := &Call{Keys: k, Context: ctx, Key: key, Op: op, Deadline: time.Now().Add(k.Timeout), done: done}
	k.Submit(c)
	return c
}

// Decide implements backend.Keys.
func (k *Keys) Decide(ctx context.Context, key string, op backend.Op) (backend.Outcome, error) {
	b, _ := k.bells.Get().(*bell)
	if b == nil {
		b = &bell{make(chan struct{}, 1), time.NewTimer(k.Timeout)}
	}
	defer k.bells.Put(b)
	b.timeout.Reset(k.Timeout)
	defer b.timeout.Stop()

	c := k.start(ctx, k.StoredKey(key), op, b.done)
	select {
	case <-b.done:
		return c.out, c.err
	case <-b.timeout.C:
		if c.state.CompareAndSwap(waiting, timedOut) {
			return backend.Outcome{}, c.lateness()
		}
	case <-ctx.Done():
		if c.state.CompareAndSwap(waiting, cancelled) {
			return backend.Outcome{}, ctx.Err()
		}
	}
	<-b.done // it finished at the same moment
	return c.out, c.err
}

// lateness tells a storage that is busy from one that is silent.
func (c *Call) lateness() error {
	if c.contended.Load() {
		return backend.ErrContended
	}
	return errTimeout
}

// Abandoned reports whether the caller has left, so that the call should not be sent.
func (c *Call) Abandoned() bool { return c.state.Load() != waiting }

// Reset finishes the call by deleting its key, which works on corrupt state too.
func (c *Call) Reset(s storage.Storage) {
	c.Finish(backend.Outcome{}, c.Guard(func(ctx context.Context) error { return s.Delete(ctx, c.Key) }))
}

// Finish answers the call, once. It may call Submit.
func (c *Call) Finish(out backend.Outcome, err error) {
	if errors.Is(err, context.DeadlineExceeded) {
		err = c.lateness()
	}
	if c.state.CompareAndSwap(waiting, finished) {
		c.out, c.err = out, redact(err)
		c.done <- struct{}{}
		return
	}
	// A caller that cancelled did not go ahead. One that timed out may have, by the failure policy.
	if c.state.Load() == cancelled && err == nil && c.Op.Verb == backend.Take && c.Op.Cost > 0 && out.RetryAfter == 0 {
		c.start(c.Context, c.Key, backend.Op{Verb: backend.Settle, Cost: -c.Op.Cost, Quota: c.Op.Quota, At: out.At}, make(chan struct{}, 1))
	}
}
