package remote

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

func (r *remote) newCall(ctx context.Context, op *backend.Op) *Call {
	c := &Call{Op: *op, Key: r.ns.StoredKey(op.Key), Context: ctx, remote: r}
	c.Server = r.transport.Server(c.Key)
	return c
}

// send makes one op, after anything that the key still has to write back.
func (r *remote) send(ctx context.Context, op *backend.Op) (out backend.Outcome) {
	c := r.newCall(ctx, op)
	if out.Err = r.prepare(ctx, c); out.Err != nil {
		return out
	}
	if !r.exchange(ctx, c) {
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

func (*remote) exchange(ctx context.Context, calls ...*Call) (completed bool) {
	return exchange(ctx, calls, nil)
}

// A completion is what a caller waits on. Making one costs as much as all else in a call.
type completion struct {
	done  chan struct{} // gets a signal when a call is over; it may be an earlier user's
	timer *time.Timer
}

// exchange sends the calls, of any backends, and returns when all are over. If ctx ends
// first it returns false, and goes on waiting in the background: or else callers with
// short deadlines would hide an outage for ever. It then calls afterwards, unless nil.
func exchange(ctx context.Context, calls []*Call, afterwards func([]*Call)) (completed bool) {
	pool := &calls[0].remote.completions
	w, _ := pool.Get().(*completion)
	if w == nil {
		w = &completion{make(chan struct{}, 1), time.NewTimer(time.Hour)}
	}
	p := patience{last: backend.Now()}
	for _, c := range calls {
		c.done, c.made = w.done, p.last
		c.remote.transport.Submit(c)
	}
	if p.await(ctx.Done(), w, pool, calls) {
		return true
	}
	left, rest := slices.Clone(calls), p
	go func() {
		rest.await(nil, w, pool, left)
		if afterwards != nil {
			afterwards(left)
		}
	}()
	return false
}

// A patience measures how long a server has been silent. It looks up in short steps,
// to notice when it was this process that was paused or starved of CPU.
type patience struct {
	last   int64
	waited time.Duration // in all, not counting such time
}

const (
	stepsPerTimeout = 10

	// A write that is lost on one connection of a working server gets so many timeouts.
	// It may only be waiting for a new connection's handshake.
	timeoutsInFlight = 8

	// A call is given up as contended only after so many lost races, however far the server is.
	leastLosses = 8
)

func (p *patience) await(cancelled <-chan struct{}, w *completion, pool *sync.Pool, calls []*Call) (completed bool) {
	step := p.nextStep(calls)
	w.timer.Reset(step)
	for _, c := range calls {
		for !c.over.Load() {
			select {
			case <-w.done:
			case <-w.timer.C:
				p.judge(calls, step)
				step = p.nextStep(calls)
				w.timer.Reset(step)
			case <-cancelled:
				return false
			}
		}
	}
	w.timer.Stop()
	pool.Put(w)
	for _, c := range calls {
		c.remote.record(c)
	}
	return true
}

func (*patience) nextStep(calls []*Call) time.Duration {
	step := time.Hour
	for _, c := range calls {
		if timeout := c.remote.ns.Timeout; !c.over.Load() {
			step = min(step, timeout/stepsPerTimeout, timeout-c.silence)
		}
	}
	return max(step, 1)
}

// judge ends the calls whose server has been silent for their timeout.
func (p *patience) judge(calls []*Call, step time.Duration) {
	runtime.Gosched() // a goroutine that the network has woken queues for a CPU as this does
	now := backend.Now()
	elapsed := time.Duration(now - p.last)
	if elapsed > step+max(step, 5*time.Millisecond) {
		elapsed = (step + 2) / 3 // it must count a little, or a busy process would never see an outage
	}
	p.last, p.waited = now, p.waited+elapsed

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
		case losses >= leastLosses && p.waited >= timeout && !written:
			c.timeOut(backend.ErrContended)
		}
	}
}
