package shared

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// An exchange is some calls that are sent together, and waited for together.
type exchange struct {
	limiter *limiter        // whose pool it is from
	ctx     context.Context // the caller's
	calls   []call
	atomic  bool  // the calls are takes that one transaction charges all or none
	sentAt  int64 // by clock.Now

	unanswered atomic.Int64
	done       chan struct{} // gets a token when that reaches 0
	flush      *flush        // unless nil, is ended then instead
}

// A call is an op on its way to a server.
type call struct {
	exchange    *exchange
	limiter     *limiter
	key         *key
	userKey     string // as the caller gave it; empty if there is no caller
	op          entry.Op
	seed        []byte // unless nil, what the key starts from if it is as good as new
	isProbe     bool
	changesRate bool // it is a Spend under another rate than its key has, which a journal cannot say

	// These belong to whoever has the call in hand: its sender, its queue or its batch.
	queue   *queue
	outage  error // unless nil, the server is known to be down: the call only reads, and fails unless it is denied
	resends int

	// These are guarded by the key's lock until the exchange is done.
	claimed  int64 // its part of the key's claim
	answered bool
	out      entry.Outcome
}

func (l *limiter) newExchange(ctx context.Context) *exchange {
	x, _ := l.exchanges.Get().(*exchange)
	if x == nil {
		x = &exchange{limiter: l, done: make(chan struct{}, 1)}
	}
	x.ctx = ctx
	return x
}

// release is for an exchange that is done, or was never sent.
func (x *exchange) release() {
	const largestPooled = 16
	if len(x.calls) <= largestPooled {
		clear(x.calls)
		x.ctx, x.calls, x.atomic, x.flush = nil, x.calls[:0], false, nil
		x.limiter.exchanges.Put(x)
	}
}

// add returns the call, which is valid until the next add.
func (x *exchange) add(l *limiter, k *key, op *entry.Op) *call {
	x.calls = append(x.calls, call{})
	c := &x.calls[len(x.calls)-1]
	c.exchange, c.limiter, c.key, c.op = x, l, k, *op
	return c
}

// callOnce sends a call for which no caller waits, and returns its error.
func (l *limiter) callOnce(c call) error {
	x := l.newExchange(context.Background())
	defer x.release()
	c.exchange, c.limiter = x, l
	x.calls = append(x.calls, c)
	x.run()
	return x.calls[0].out.Err
}

// run sends the calls and waits until all are over. It returns false if the caller's
// context has ended or its answer is due before that. The calls then go on.
func (x *exchange) run() (done bool) {
	if len(x.calls) == 0 {
		return true
	}
	x.send(x.canWaitForTimeout())
	return await(x.ctx, x.done)
}

func (x *exchange) send(mayRunInline bool) {
	x.sentAt = clock.Now()
	x.unanswered.Store(int64(len(x.calls)))
	calls := make([]*call, 0, 4)
	for i := range x.calls {
		calls = append(calls, &x.calls[i])
	}
	send(calls, mayRunInline)
}

func await(ctx context.Context, done <-chan struct{}) bool {
	cancelled, due := ctx.Done(), backend.DueOf(ctx)
	if cancelled == nil && due == 0 {
		<-done
		return true
	}
	select {
	case <-done: // so that no timer is made for what is over already
		return true
	default:
	}
	var late <-chan time.Time
	if due != 0 {
		late = time.After(time.Duration(due - clock.Now()))
	}
	select {
	case <-done:
		return true
	case <-cancelled:
	case <-late:
	}
	return false
}

// canWaitForTimeout reports whether the caller could carry out a batch itself. It cannot leave
// that, so if the server then falls silent, a cancellation is noticed only at the timeout.
func (x *exchange) canWaitForTimeout() bool {
	const longestUnnoticed = 250 * time.Millisecond
	timeout := x.calls[0].limiter.Timeout
	if backend.DueOf(x.ctx) != 0 {
		return false
	}
	if x.ctx.Done() == nil {
		return true
	}
	deadline, ok := x.ctx.Deadline()
	return timeout <= longestUnnoticed && (!ok || time.Until(deadline) > timeout)
}

// send hands each run of calls that have the same queue to it in one step.
func send(calls []*call, mayRunInline bool) {
	for i, c := range calls {
		if i > 0 && c.exchange.atomic && c.exchange == calls[i-1].exchange { // their limiters' timeouts may differ
			c.queue = calls[i-1].queue
		} else {
			c.queue = c.limiter.queueOf(c.key)
		}
	}
	for total := len(calls); len(calls) > 0; {
		n := 1
		for n < len(calls) && calls[n].queue == calls[0].queue {
			n++
		}
		run := calls[:n]
		calls = calls[n:]
		run[0].queue.add(run, mayRunInline && n == total)
	}
}

// lockedSince is that of the call's key, or of any that is charged with it.
func (c *call) lockedSince() (since int64) {
	if !c.exchange.atomic {
		return c.key.lockedSince.Load()
	}
	for i := range c.exchange.calls {
		since = max(since, c.exchange.calls[i].key.lockedSince.Load())
	}
	return since
}

// failUnsent ends a call that was not sent, because of an outage that others have met and reported.
func (c *call) failUnsent(outage error) {
	c.outage = outage
	c.end(entry.Outcome{Err: outage})
}

func (c *call) end(out entry.Outcome) {
	c.key.shard.mu.Lock()
	c.out, c.answered = out, true
	c.key.unlock()
	c.signal()
}

// signal must be the last use of a call that is over.
func (c *call) signal() {
	switch x := c.exchange; {
	case x.unanswered.Add(-1) > 0:
	case x.flush != nil:
		x.flush.finish(x.calls)
		x.release()
	default:
		x.done <- struct{}{}
	}
}

// releaseClaim needs the key's lock.
func (c *call) releaseClaim() {
	c.key.addClaim(c.op.Quota.Per, -c.claimed)
	c.claimed = 0
}

func (c *call) charged() bool {
	return c.op.Verb.Takes() && c.out.Err == nil && c.out.Allowed && !c.out.Uncharged
}

// report tells the limiter of an error that the call has met itself.
func (c *call) report() {
	if c.out.Err != nil && c.outage == nil && !c.limiter.closed.Load() {
		c.limiter.Report(c.out.Err)
	}
}

// reconcileLater follows an exchange whose caller has left, and was told that its takes were admitted
// or that they were not. Once the calls are over, it makes the storage agree with that.
func (x *exchange) reconcileLater(admitted bool) {
	l := x.limiter
	l.background.Add(1)
	go func() {
		defer l.background.Add(-1)
		<-x.done
		for i := range x.calls {
			c := &x.calls[i]
			c.report()
			if err := c.reconcile(admitted); err != nil {
				c.limiter.Report(err)
			}
			if c.charged() && !admitted && c.op.Cost > 0 {
				refund := backend.Op{Op: c.op.Refund(&c.out), Namespace: c.limiter.Namespace, Key: c.userKey}
				c.limiter.Apply(backend.WithDue(context.WithoutCancel(x.ctx), 0), clock.Now(), []backend.Op{refund}, make([]entry.Outcome, 1))
			}
		}
		x.release()
	}()
}

// reconcile keeps what the caller counts on, if the storage has not taken it.
func (c *call) reconcile(admitted bool) (err error) {
	if c.op.Verb == entry.Reset {
		return nil
	}
	k := c.key.lock()
	defer k.unlock()
	defer recoverAlgorithm(&err)
	c.releaseClaim()
	missing := isOutage(c.out.Err)
	if c.op.Verb.Takes() {
		missing = admitted && !c.charged() && (missing || c.out.Err == nil) && c.limiter.OnFailure == backend.FailLocal
	}
	if forced, ok := c.op.Forced(k.algorithm); missing && ok {
		k.applyHere(c.limiter, &forced, c.out.Uncertain, k.storageTime(clock.Now()), new(entry.Outcome))
	}
	return nil
}
