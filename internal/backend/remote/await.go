package remote

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

var spareCalls = sync.Pool{New: func() any { return new(Call) }}

// recycle is for a call that its transport has finished, and so no longer has.
func (c *Call) recycle() {
	c.mu.Lock()   // Finish may not have let go yet
	c.mu.Unlock() //nolint:staticcheck // that is all that it is for
	*c = Call{}
	spareCalls.Put(c)
}

func (r *remote) newCall(ctx context.Context, op *backend.Op) *Call {
	c := spareCalls.Get().(*Call)
	c.Op, c.Key, c.Context, c.remote = *op, r.ns.StoredKey(op.Key), ctx, r
	c.Server = r.transport.Server(c.Key)
	if r.fixesEnds && op.Quota.Per > 0 {
		c.Op.FixEnds(r.clock.now())
	}
	return c
}

// send makes one op, after anything that the key still has to write back.
func (r *remote) send(ctx context.Context, c *Call) (out backend.Outcome) {
	if out.Err = r.prepare(ctx, c); out.Err != nil {
		return out
	}
	if c.Op.Degraded {
		c.Op.Receipt.At = r.chargedAt(&c.Op)
	}
	if !exchange(ctx, []*Call{c}) {
		return backend.Outcome{Err: ctx.Err(), Uncertain: c.withdraw()}
	}
	c.outcome(&out)
	return out
}

// prepare says why a call cannot go to its server now, if it cannot.
func (r *remote) prepare(ctx context.Context, c *Call) error {
	if err := r.outage(c); err != nil {
		return err
	}
	return r.writeBack(ctx, c.Op.Key)
}

// run is exchange for one call that no caller can give up on.
func (c *Call) run() backend.Outcome {
	exchange(context.Background(), []*Call{c})
	return c.out
}

// A completion is what a caller waits on. They are pooled, and the timer is left
// running, since setting it costs as much as all else in a call. So a signal may be
// meant for an earlier user.
type completion struct {
	signal chan struct{}
	timer  *time.Timer
	due    int64 // when the timer fires
}

func newCompletion() *completion {
	signal := make(chan struct{}, 1)
	return &completion{signal: signal, timer: time.AfterFunc(time.Hour, func() { notify(signal) })}
}

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default: // it has one already
	}
}

// signalBy sees to a signal no later than the given time.
func (w *completion) signalBy(due, now int64) {
	if w.due <= now || w.due > due {
		w.due = due
		w.timer.Reset(time.Duration(due - now))
	}
}

// exchange sends the calls, of any backends, and returns when all are over. If ctx ends
// first it returns false, and goes on waiting in the background: or else callers with
// short deadlines would hide an outage for ever. It then refunds the takes that
// were charged after their caller had left.
func exchange(ctx context.Context, calls []*Call) (completed bool) {
	pool := &calls[0].remote.completions
	w, _ := pool.Get().(*completion)
	if w == nil {
		w = newCompletion()
	}
	t := silenceTimer{last: backend.Now(), due: backend.DueOf(ctx)}
	for _, c := range calls {
		c.done, c.made = w.signal, t.last
		c.remote.transport.Submit(c)
	}
	if t.await(ctx.Done(), w, pool, calls) {
		return true
	}
	left, rest := slices.Clone(calls), t
	go func() {
		rest.await(nil, w, pool, left)
		for _, c := range left {
			c.refund(&c.out)
		}
	}()
	return false
}

// A silenceTimer measures how long a server has been silent. It checks in short steps,
// to notice when it was this process that was paused or starved of CPU.
type silenceTimer struct {
	last   int64
	due    int64         // unless 0, when the calls end however well the server is
	waited time.Duration // in all, not counting such time
}

const (
	stepsPerTimeout = 10

	// A write that is lost on one connection of a working server gets so many timeouts.
	// It may only be waiting for a new connection's handshake.
	timeoutsInFlight = 8

	// A call is given up as contended only after so many lost races, however far the server is.
	minLostRaces = 8
)

func (t *silenceTimer) await(cancelled <-chan struct{}, w *completion, pool *sync.Pool, calls []*Call) (completed bool) {
	step, now := nextStep(calls), t.last
	for _, c := range calls {
		for !c.over.Load() {
			if now >= t.last+int64(step) {
				t.checkTimeouts(calls, step)
				step, now = nextStep(calls), t.last
				continue
			}
			if t.due != 0 && now >= t.due {
				c.timeOut(backend.ErrLate)
				continue
			}
			w.signalBy(min(t.last+int64(step), cmp.Or(t.due, math.MaxInt64)), now)
			if cancelled == nil {
				<-w.signal
			} else {
				select {
				case <-w.signal:
				case <-cancelled:
					return false
				}
			}
			if !c.over.Load() || len(calls) > 1 {
				now = backend.Now()
			}
		}
	}
	pool.Put(w)
	for _, c := range calls {
		c.remote.record(c)
	}
	return true
}

func nextStep(calls []*Call) time.Duration {
	step := time.Hour
	for _, c := range calls {
		if timeout := c.remote.ns.Timeout; !c.over.Load() {
			step = min(step, timeout/stepsPerTimeout, timeout-c.silence)
		}
	}
	return max(step, 1)
}

// checkTimeouts ends the calls whose server has been silent for their timeout.
func (t *silenceTimer) checkTimeouts(calls []*Call, step time.Duration) {
	runtime.Gosched() // a goroutine that the network has woken queues for a CPU as this does
	now := backend.Now()
	elapsed := time.Duration(now - t.last)
	if elapsed > step+max(step, 5*time.Millisecond) {
		elapsed = (step + 2) / 3 // it must count a little, or a busy process would never see an outage
	}
	t.last, t.waited = now, t.waited+elapsed

	for _, c := range calls {
		c.mu.Lock()
		watcher, losses, written := c.watcher, c.losses, c.written
		c.mu.Unlock()
		heard := c.Server.lastHeard(c.made)
		if watcher != nil {
			heard = max(heard, watcher.LastHeard(c))
		}
		c.silence = min(c.silence+elapsed, time.Duration(max(now-heard, 0)))
		if written {
			c.inFlight += elapsed
		}
		switch timeout := c.remote.ns.Timeout; {
		case c.silence >= timeout, c.inFlight/timeoutsInFlight >= timeout:
			c.timeOut(errTimeout)
		case losses >= minLostRaces && t.waited >= timeout && !written:
			c.timeOut(backend.ErrContended)
		}
	}
}
