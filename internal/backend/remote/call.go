package remote

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// errTimeout is the outage of a server that was silent. It is not
// context.DeadlineExceeded, which is kept for the caller's own deadline.
var errTimeout = fmt.Errorf("%w: no answer within the timeout", backend.ErrStorage)

// errUnsent ends a call whose caller left before it was sent.
var errUnsent = errors.New("the call was withdrawn")

// A Call is an op on its way to a server.
type Call struct {
	Op      backend.Op
	Key     string // in its stored form
	Server  *Server
	Context context.Context // the caller's, for its values only

	// AsOf, unless 0, is the past time, by the storage's clock, to which a settlement is dated.
	AsOf int64

	remote *remote
	group  *group // nil unless it must go in one transaction with others
	made   int64
	done   chan<- struct{}
	over   atomic.Bool // it has finished or timed out

	silence, inFlight time.Duration // kept by the goroutine that waits

	mu        sync.Mutex
	watcher   Watcher
	out       backend.Outcome
	written   bool // the storage may have applied the op
	losses    int  // races with other processes
	timedOut  bool
	unwanted  bool             // the caller did not go ahead, so a take must not stay charged
	lateReply *backend.Outcome // one that came after the timeout
	onDenial  func()           // unless nil, is called if that is a denial
	answered  bool             // the server replied, if only to refuse the write
}

// A Watcher is the part of a transport that has a call in hand.
type Watcher interface {
	// LastHeard is when the server last answered something on this call's way, or 0.
	LastHeard(*Call) int64

	// TimedOut lets it give up on the server's answer.
	TimedOut(*Call)
}

// IsProbe reports whether the op changes nothing, and is only there to be written.
func (c *Call) IsProbe() bool { return c.Op.Verb == backend.Settle && c.Op.Cost == 0 }

// Watch names the call's watcher.
func (c *Call) Watch(w Watcher) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watcher = w
}

// Dropped reports whether the call should no longer be sent. If so it is over.
func (c *Call) Dropped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.droppedLocked()
}

func (c *Call) droppedLocked() bool {
	if c.unwanted && !c.written {
		c.finishLocked(&backend.Outcome{Err: errUnsent})
	}
	return c.over.Load()
}

// BeginWrite must come before the op is sent, and reports whether it still may be.
// A caller that has left was told that it never would.
func (c *Call) BeginWrite() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written = !c.droppedLocked()
	return c.written
}

// NotWritten follows BeginWrite if it is certain that the storage did not apply the op.
func (c *Call) NotWritten() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.written && (c.timedOut || c.unwanted) && c.Op.Verb == backend.Settle && !c.Op.Degraded {
		c.remote.ns.Unsettled(c.Op.Receipt)
	}
	c.written = false
}

// LostRace is NotWritten for a call that another process has made try again.
func (c *Call) LostRace() {
	c.NotWritten()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.losses++
}

// Fail ends the call with an error from the storage.
func (c *Call) Fail(err error) { c.fail(err, false) }

// Refused is Fail for a write that the server itself turned down, as a full one
// does. Asking it costs no wait and still shows the key, so callers go on asking.
func (c *Call) Refused(err error) { c.fail(err, true) }

func (c *Call) fail(err error, answered bool) {
	out := backend.Outcome{Err: redact(err)}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		out.Err, answered = errTimeout, false
	} else if isOutage(err) {
		out.Err = fmt.Errorf("%w: %w", backend.ErrStorage, out.Err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.over.Load() {
		out.Uncertain, c.answered = c.written, answered
		c.finishLocked(&out)
	}
}

// A storage that can never work says so with errors.ErrUnsupported.
func isOutage(err error) bool {
	for _, refusal := range [...]error{backend.ErrContended, backend.ErrCorrupt, backend.ErrFull, backend.ErrClosed, errors.ErrUnsupported} {
		if errors.Is(err, refusal) {
			return false
		}
	}
	return true
}

// Finish answers the call.
func (c *Call) Finish(out *backend.Outcome) {
	c.mu.Lock()
	if c.timedOut && c.lateReply == nil {
		c.lateReply = new(*out)
		refund, onDenial := c.unwanted, c.onDenial
		c.mu.Unlock()
		if refund {
			c.refund(c.lateReply)
		} else if onDenial != nil && c.isDenial(out) {
			onDenial()
		}
		return
	}
	c.finishLocked(out)
	c.mu.Unlock()
}

func (c *Call) finishLocked(out *backend.Outcome) {
	if c.over.Load() {
		return
	}
	c.out = *out
	c.over.Store(true)
	notify(c.done)
}

// outcome is that of a call that is over.
func (c *Call) outcome(out *backend.Outcome) {
	*out = c.out
	if out.At != 0 {
		out.Skew = c.remote.clock.skew.Load()
		if c.remote.held == nil { // a lease was named before it was sent
			out.ID, out.Owner = rand.Uint32(), c.remote.ns.SharedOwner(c.Op.Key)
		}
	}
}

// timeOut ends the call, unless it has just finished.
func (c *Call) timeOut(err error) {
	c.mu.Lock()
	watcher := c.watcher
	c.timedOut = !c.over.Load()
	c.finishLocked(&backend.Outcome{Err: err, Uncertain: c.written})
	silent := c.timedOut && errors.Is(err, errTimeout)
	c.mu.Unlock()
	if silent && watcher != nil {
		watcher.TimedOut(c)
	}
}

// ifUncertain returns c if, by its outcome, the storage may have applied the op.
func (c *Call) ifUncertain(out *backend.Outcome) *Call {
	if out.Uncertain {
		return c
	}
	return nil
}

// lateCharge says what has become of a charge that got no answer in time, if that is known.
// It returns nil unless the storage has it.
func (c *Call) lateCharge() (charged *backend.Outcome, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	late := c.lateReply
	if late != nil && !c.isDenial(late) {
		return late, true
	}
	return nil, late != nil || !c.written
}

func (c *Call) isDenial(out *backend.Outcome) bool {
	return out.Err != nil || c.Op.Verb == backend.Take && !isCharge(out)
}

// isCharge reports whether a take with this outcome was charged.
func isCharge(out *backend.Outcome) bool { return out.Allowed && !out.Uncharged }

// whenDeniedLate calls f if a late answer says, or has said, that nothing was charged.
func (c *Call) whenDeniedLate(f func()) {
	c.mu.Lock()
	late := c.lateReply
	c.onDenial = f
	c.mu.Unlock()
	if late != nil && c.isDenial(late) {
		f()
	}
}

// withdraw says that the caller is not going ahead. The op is not sent if it has not
// been, and a take that lands after the timeout is refunded.
func (c *Call) withdraw() (uncertain bool) {
	c.mu.Lock()
	late, again := c.lateReply, c.unwanted
	c.unwanted, uncertain = true, c.written
	c.mu.Unlock()
	if late != nil && !again {
		c.refund(late)
	}
	return uncertain
}

func (c *Call) refund(taken *backend.Outcome) {
	if c.Op.Verb == backend.Take && c.Op.Cost > 0 && isCharge(taken) && taken.At != 0 {
		go c.remote.newCall(c.Context, new(c.Op.Refund(taken))).run()
	}
}

// Delete ends a reset by deleting the key, which works on corrupt state too.
func (c *Call) Delete(from func(ctx context.Context, key string) error) {
	if err := c.Guard(func(ctx context.Context) error { return from(ctx, c.Key) }); err != nil {
		c.Fail(err)
	} else {
		c.Finish(new(backend.Outcome))
	}
}
