package remote

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// errTimeout is the outage of a storage that took too long. It is not
// context.DeadlineExceeded, which is kept for the caller's own deadline.
var errTimeout = fmt.Errorf("%w: no answer within the timeout", backend.ErrStorage)

// A client hands ops to a storage, and waits no longer than the timeout.
type client struct {
	ns          *backend.Namespace
	submit      func(*Call)
	completions sync.Pool // making one costs as much as all else in a call
}

// A completion is what a caller waits on.
type completion struct {
	done    chan struct{} // gets a signal when a call has finished; it may be an earlier user's
	timeout *time.Timer
}

// A Call is an op on its way.
type Call struct {
	Op       backend.Op
	Key      string          // in its stored form
	Context  context.Context // the caller's, for its values only
	Deadline time.Time

	client *client
	done   chan<- struct{}

	mu        sync.Mutex
	state     callState
	written   bool // the storage may have applied the op
	contended bool
	out       backend.Outcome
}

type callState uint8

const (
	waiting callState = iota
	finished
	timedOut
	cancelled
)

func (c *client) start(ctx context.Context, op *backend.Op, done chan<- struct{}) *Call {
	call := &Call{Op: *op, Key: c.ns.StoredKey(op.Key), Context: ctx, Deadline: time.Now().Add(c.ns.Timeout), client: c, done: done}
	c.submit(call)
	return call
}

// apply carries out each op by itself, all at the same time.
func (c *client) apply(ctx context.Context, ops []backend.Op, out []backend.Outcome) {
	w, _ := c.completions.Get().(*completion)
	if w == nil {
		w = &completion{make(chan struct{}, 1), time.NewTimer(c.ns.Timeout)}
	}
	defer c.completions.Put(w)
	w.timeout.Reset(c.ns.Timeout)
	defer w.timeout.Stop()

	calls := make([]*Call, 0, 4)
	for i := range ops {
		calls = append(calls, c.start(ctx, &ops[i], w.done))
	}
	leaving := waiting
	for i, call := range calls {
		for leaving == waiting && !call.Over() {
			select {
			case <-w.done:
			case <-w.timeout.C:
				leaving = timedOut
			case <-ctx.Done():
				leaving = cancelled
			}
		}
		out[i] = call.collect(leaving)
	}
}

// collect returns the call's outcome, and abandons it if it has none yet.
func (c *Call) collect(leaving callState) backend.Outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == waiting {
		c.state = leaving
		c.out = backend.Outcome{Err: c.latenessLocked(), Uncertain: c.written}
		if leaving == cancelled {
			c.out.Err = c.Context.Err()
		}
	}
	return c.out
}

// latenessLocked tells a storage that is busy from one that is silent.
func (c *Call) latenessLocked() error {
	if c.contended {
		return backend.ErrContended
	}
	return errTimeout
}

// Over reports whether the call is finished or its caller has left.
func (c *Call) Over() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state != waiting
}

// BeginWrite must come before the op is sent, and reports whether it still may be.
// A caller that has left was told that it never would.
func (c *Call) BeginWrite() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written = c.state == waiting
	return c.written
}

// NotWritten follows BeginWrite if it is certain that the storage did not apply the op.
func (c *Call) NotWritten() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.written && c.state != waiting && c.Op.Verb == backend.Settle {
		c.client.ns.Unsettled(c.Op.Receipt)
	}
	c.written = false
}

// LostRace is NotWritten for a call that will be tried again. If it then times out, that is no outage.
func (c *Call) LostRace() {
	c.NotWritten()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.contended = true
}

// Reset finishes the call by deleting its key, which works on corrupt state too.
func (c *Call) Reset() {
	if err := c.Guard(func(ctx context.Context) error { return c.client.ns.Storage.Delete(ctx, c.Key) }); err != nil {
		c.Fail(err)
		return
	}
	c.Finish(backend.Outcome{})
}

// Fail finishes the call with an error from the storage.
func (c *Call) Fail(err error) {
	c.mu.Lock()
	out := backend.Outcome{Err: redact(err), Uncertain: c.written}
	if errors.Is(err, context.DeadlineExceeded) {
		out.Err = c.latenessLocked()
	} else if isOutage(err) {
		out.Err = fmt.Errorf("%w: %w", backend.ErrStorage, out.Err)
	}
	c.mu.Unlock()
	c.Finish(out)
}

func isOutage(err error) bool {
	for _, refusal := range [...]error{backend.ErrContended, backend.ErrCorrupt, backend.ErrFull, backend.ErrClosed} {
		if errors.Is(err, refusal) {
			return false
		}
	}
	return true
}

// Finish answers the call, once. It may submit another.
func (c *Call) Finish(out backend.Outcome) {
	if out.At != 0 {
		out.Skew, out.ID, out.Owner = out.At-backend.Now(), rand.Uint32(), c.client.ns.SharedOwner(c.Op.Key)
	}
	c.mu.Lock()
	before := c.state
	if before == waiting {
		c.state, c.out = finished, out
	}
	c.mu.Unlock()

	switch {
	case before == waiting:
		select {
		case c.done <- struct{}{}:
		default: // the caller has a signal to wake it already
		}
	case before == cancelled && out.Allowed && out.At != 0 && c.Op.Verb == backend.Take && c.Op.Cost > 0:
		// A caller that cancelled did not go ahead. One that timed out may have, by the failure policy.
		c.client.start(c.Context, new(c.Op.Refund(&out)), nil)
	}
}
