package shared

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A transaction takes the ops of one caller to their outcomes. Its slices run in parallel.
type transaction struct {
	ctx   context.Context
	now   int64
	ops   []backend.Op
	out   []entry.Outcome
	parts []part

	left *exchange // one that the caller did not wait for to the end
}

type part struct {
	limiter *limiter // nil for an op on a storage in this process
	key     *key

	// failure is why the storage is asked no more about this op. For an outage, the failure policy answers.
	failure error

	// The rest is for takes.
	claimed int64 // of the key, until a call takes that over
	room    int64 // what the view has left after this take and the other claims
	ample   bool
	charged bool
}

var transactions = sync.Pool{New: func() any { return new(transaction) }}

// Apply implements backend.Backend.
func (*limiter) Apply(ctx context.Context, now int64, ops []backend.Op, out []entry.Outcome) {
	t := transactions.Get().(*transaction)
	t.ctx, t.now, t.ops, t.out = ctx, now, ops, out
	t.parts = append(t.parts, make([]part, len(ops))...)
	for i := range ops {
		t.parts[i].limiter, _ = ops[i].Namespace.Backend.(*limiter)
	}
	admitted := false
	defer func() { // a user's algorithm may panic
		t.end(admitted)
		clear(t.parts)
		*t = transaction{parts: t.parts[:0]}
		transactions.Put(t)
	}()
	switch verb := ops[0].Verb; {
	case verb.Takes():
		admitted = t.take()
	case verb == entry.Reset:
		t.reset()
	case (verb == entry.Settle || verb == entry.Spend) && t.applyEarly():
	default:
		t.findKeys()
		t.ask(func(int) entry.Verb { return verb })
	}
}

func (t *transaction) end(admitted bool) {
	t.releaseClaims()
	if t.left != nil {
		t.left.reconcileLater(admitted)
	}
}

// findKeys returns when the storage has all that this process has done to them.
func (t *transaction) findKeys() {
	needsFlush := false
	for i := range t.parts {
		if p := &t.parts[i]; p.limiter != nil {
			p.key = p.limiter.lockKey(t.ops[i].Key)
			needsFlush = needsFlush || p.key.needsFlush()
			p.key.unlock()
		}
	}
	if needsFlush {
		t.flush()
	}
}

// flush waits until what each key's outbox holds now has been written. A flush that is
// already sending may lack some of that, and then there is one more.
func (t *transaction) flush() {
	if isComplete := t.awaitFlushes(); !isComplete {
		t.awaitFlushes()
	}
}

func (t *transaction) awaitFlushes() (isComplete bool) {
	flushes := make([]*flush, len(t.parts))
	isComplete = true
	for i := range t.parts {
		if p := &t.parts[i]; p.limiter != nil && p.failure == nil {
			var hasAll bool
			flushes[i], hasAll, p.failure = p.limiter.joinFlush(p.key)
			isComplete = isComplete && hasAll
		}
	}
	for i, f := range flushes {
		switch {
		case f == nil:
		case !await(t.ctx, f.done):
			t.giveUp()
			return true
		case f.err != nil:
			t.failWith(i, f.err)
		}
	}
	return isComplete
}

// failWith also spares the other ops on that server the wait for an outage.
func (t *transaction) failWith(i int, err error) {
	failed := &t.parts[i]
	failed.failure = err
	q := failed.limiter.queueOf(failed.key)
	for j := range t.parts {
		if p := &t.parts[j]; isOutage(err) && p.limiter != nil && p.failure == nil && p.limiter.queueOf(p.key) == q {
			p.failure = err
		}
	}
}

// joinFlush returns nil if the key needs none, and an error if its server is known to be down.
func (l *limiter) joinFlush(k *key) (_ *flush, hasAll bool, _ error) {
	outage := l.queueOf(k).outage(l, k)
	var started *flush
	defer func() { started.run() }() // once the key is unlocked
	k = k.lock()
	defer k.unlock()
	switch {
	case outage != nil && k.outbox != nil:
		return nil, true, outage
	case k.flush == nil && k.needsFlush():
		started = k.newFlush(l)
	}
	return k.flush, !k.isBeingWritten() || k.outbox == nil || k.outbox.isEmpty(), nil
}

// giveUp is for a caller whose context has ended, or whose answer is due.
func (t *transaction) giveUp() {
	for i := range t.parts {
		t.parts[i].failure = cmp.Or(t.ctx.Err(), t.parts[i].failure, backend.ErrLate)
	}
}

// reset is never written later, as it would erase what other processes have charged by then.
// It clears the key here before it is sent, so that no flush follows it, and again after.
func (t *transaction) reset() {
	p, op := &t.parts[0], &t.ops[0]
	clearHere := func() {
		p.key = p.limiter.lockKey(op.Key)
		defer p.key.unlock()
		p.key.reset(clock.Now())
	}
	clearHere()
	defer clearHere()

	k := p.key.lock()
	underWay := k.flush
	k.unlock()
	if underWay != nil && !await(t.ctx, underWay.done) {
		t.out[0] = entry.Outcome{Err: cmp.Or(t.ctx.Err(), backend.ErrLate)}
		return
	}
	x := p.limiter.newExchange(t.ctx)
	x.add(p.limiter, k, &op.Op)
	if k.isToken { // or else what is under its readable name would be carried over again
		x.add(p.limiter, k.underName(p.limiter.Prefix+op.Key), &op.Op)
	}
	if !x.run() {
		t.left, t.out[0] = x, entry.Outcome{Err: cmp.Or(t.ctx.Err(), backend.ErrLate)}
		return
	}
	t.out[0] = entry.Outcome{}
	for i := range x.calls {
		x.calls[i].report()
		t.out[0].Err = cmp.Or(t.out[0].Err, x.calls[i].out.Err)
	}
	x.release()
}

// skip is the verb of an op that is not asked in a round.
const skip entry.Verb = 0

// ask carries out the ops, each with the verb chosen for it, in one round trip.
func (t *transaction) ask(choose func(i int) entry.Verb) {
	var x *exchange
	asked := make([]int, 0, 4)
	for i := range t.parts {
		p, verb := &t.parts[i], choose(i)
		if verb == skip {
			continue
		}
		op := t.opAs(i, verb)
		switch {
		case p.limiter == nil:
			t.applyInProcess(i, op)
		case p.failure != nil:
			t.decideHere(i, &op, false)
		default:
			if x == nil {
				x = p.limiter.newExchange(t.ctx)
			}
			t.addCall(x, i, &op)
			asked = append(asked, i)
		}
	}
	if x == nil {
		return
	}
	x.atomic = len(asked) > 1 && x.calls[0].op.Verb.Takes() && t.hasOneUpdater()
	if !x.run() {
		t.left = x
		t.giveUp()
		for j, i := range asked {
			t.leave(i, &x.calls[j])
		}
		return
	}
	for j, i := range asked {
		t.parts[i].claimed += x.calls[j].claimed // a call that was answered has released it
	}
	for j, i := range asked {
		t.conclude(i, &x.calls[j])
	}
	x.release()
}

func (t *transaction) opAs(i int, verb entry.Verb) entry.Op {
	if verb == entry.Peek {
		return t.ops[i].AsPeek()
	}
	op := t.ops[i].Op
	if l := t.parts[i].limiter; l != nil && verb.HasReceipt() {
		op.Receipt = l.newReceipt(t.ops[i].Key, t.now)
	}
	return op
}

func (t *transaction) applyInProcess(i int, op entry.Op) {
	ns := t.ops[i].Namespace
	ns.Backend.Apply(t.ctx, t.now, []backend.Op{{Op: op, Namespace: ns, Key: t.ops[i].Key}}, t.out[i:i+1])
}

func (t *transaction) addCall(x *exchange, i int, op *entry.Op) {
	p := &t.parts[i]
	c := x.add(p.limiter, p.key, op)
	c.userKey = t.ops[i].Key
	switch {
	case op.Verb.Takes():
		c.claimed, p.claimed = p.claimed, 0
	case op.Cost < 0:
		k := p.key.lock()
		k.redate(&c.op)
		k.unlock()
	case op.Verb == entry.Spend:
		k := p.key.lock()
		c.changesRate = k.changesRate(op)
		k.unlock()
	}
}

// conclude takes the outcome of a call that is over.
func (t *transaction) conclude(i int, c *call) {
	p := &t.parts[i]
	if c.out.Err == nil {
		t.out[i], p.charged = c.out, c.charged()
		return
	}
	c.report()
	p.failure = c.out.Err
	t.decideHere(i, &c.op, c.out.Uncertain)
}

// decideHere answers an op whose storage has not. sent says that it may have got the op all the same.
func (t *transaction) decideHere(i int, op *entry.Op, sent bool) {
	p, out := &t.parts[i], &t.out[i]
	l := p.limiter
	*out = entry.Outcome{Err: p.failure, Uncertain: sent}
	isDecision := op.Verb.Takes() || op.Verb == entry.Peek
	switch {
	case !isOutage(p.failure) || l.OnFailure == backend.FailClosed:
		return
	case l.OnFailure == backend.FailOpen:
		if isDecision || op.Verb == entry.Spend {
			*out = entry.Outcome{Allowed: true, Degraded: true}
			out.Remaining = int64(algorithms.Capacity(l.algorithm, op.AsPeek().Quota.Plain()))
		}
		return
	}

	k := p.key.lock()
	defer k.unlock()
	at := k.storageTime(clock.Now())
	if !isDecision {
		kept := k.applyHere(l, op, sent, at, out)
		l.completeDegraded(op, 0, out)
		switch {
		case op.Verb == entry.Spend:
		case kept && op.Verb != entry.Block:
			out.Err, out.Uncertain = fmt.Errorf("%w; this limiter will write the settlement when the storage is back", p.failure), true
		default:
			out.Err, out.Uncertain = p.failure, sent
		}
		return
	}

	others := k.claimed(op.Quota.Per) - p.claimed
	if op.Verb == entry.Peek {
		others -= t.claimedByOtherParts(i)
	} else {
		op.Reserved = 0 // the view or the storage has shown that there is room for the waiters
	}
	k.peekView(op, others, at, out)
	if op.Verb.Takes() && out.Allowed {
		k.addClaim(op.Quota.Per, -p.claimed)
		p.claimed = 0
		k.applyHere(l, op, sent, at, out)
		p.charged = out.Allowed && !sent // a refund of what may never have arrived would be a gift
	}
	l.completeDegraded(op, others, out)
}

// completeDegraded completes an outcome from the view, beside claims of so much.
func (l *limiter) completeDegraded(op *entry.Op, claimed int64, out *entry.Outcome) {
	l.complete(op, out)
	claimed = max(claimed, 0)
	out.Degraded, out.Remaining, out.Used = true, max(out.Remaining-claimed, 0), arithmetic.SaturatingAdd(out.Used, claimed)
}

// complete adds what only the limiter knows.
func (l *limiter) complete(op *entry.Op, out *entry.Outcome) {
	if out.At != 0 {
		out.ID, out.Owner, out.Skew = op.Receipt.ID, op.Receipt.Owner, l.engine.clock.skew.Load()
	}
}

// leave answers an op whose call may still be under way. Nothing is changed until that is over.
func (t *transaction) leave(i int, c *call) {
	p, out := &t.parts[i], &t.out[i]
	spendsAnyway := c.op.Verb == entry.Spend && isOutage(p.failure) && p.limiter.OnFailure != backend.FailClosed
	if !c.op.Verb.Takes() && c.op.Verb != entry.Peek && !spendsAnyway {
		*out = entry.Outcome{Err: p.failure, Uncertain: true}
		return
	}
	if !isOutage(p.failure) || p.limiter.OnFailure != backend.FailLocal || c.op.Verb == entry.Peek {
		t.decideHere(i, new(c.op), false)
		return
	}
	k := p.key.lock()
	defer k.unlock()
	if c.answered && c.out.Err == nil {
		*out = c.out
		return
	}
	op, view := c.op, k.view().Clone()
	op.Reserved = max(k.claimed(op.Quota.Per)-c.claimed, 0)
	view.Apply(k.algorithm, &op, k.storageTime(clock.Now()), out)
	p.limiter.completeDegraded(&op, op.Reserved, out)
}
