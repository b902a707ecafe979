package shared

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A batch is what a driver carries out in one go. A driver sees only its items and requests,
// which are copies: if the batch times out, its callers go on while the driver may still run.
type batch struct {
	queue    *queue
	lane     *lane
	attempt  *attempt
	sentAt   int64
	deadline int64
	index    int // in the queue's running batches; -1 once it is not there

	requests []request
	items    []item         // one for each stored name, whichever limiters its calls came from
	itemOf   map[string]int // by that name

	pause time.Duration // that the driver wants before the lane's next batch

	appends []Append // room for the journal driver
	buffer  []byte
}

// A request is a call as the driver has it.
type request struct {
	call   *call // not for the driver
	item   int
	next   int  // the item's next request, or 0
	joined bool // it is charged with the request before it, all or none

	op     entry.JournalOp
	seed   []byte
	out    entry.Outcome
	resend bool
}

// An item is one key of a batch. The driver fills in all but the first line.
type item struct {
	key         *key
	first, last int // of its requests

	entry     entry.Entry // after the requests
	at        int64       // when they were applied, by the storage's clock
	seen      seen
	valueSize int
	changed   bool // it has to be written
	err       error
}

var batches = sync.Pool{New: func() any { return &batch{itemOf: map[string]int{}} }}

func newBatch(q *queue, ln *lane, now int64, inline bool) *batch {
	b := batches.Get().(*batch)
	b.queue, b.lane, b.sentAt = q, ln, now
	// A row lock is usually held for a round trip, and several processes may be ahead.
	lockTimeout := min(max(4*q.roundTrip, 50*time.Millisecond), q.timeout/2)
	b.attempt = &attempt{timeout: q.timeout, lockTimeout: lockTimeout, inline: inline}
	// The deadline is a last resort, since time in which this process was held up must not count.
	b.attempt.Context, b.attempt.cancel = context.WithTimeout(context.WithoutCancel(ln.pending[0].exchange.ctx), min(q.timeout, time.Hour)*40)
	return b
}

func (b *batch) release() {
	b.attempt.cancel()
	clear(b.requests)
	clear(b.items)
	clear(b.itemOf)
	clear(b.appends)
	*b = batch{requests: b.requests[:0], items: b.items[:0], itemOf: b.itemOf, appends: b.appends[:0], buffer: b.buffer}
	batches.Put(b)
}

func (b *batch) add(c *call) {
	n := len(b.requests)
	i, known := b.itemOf[c.key.name]
	if known {
		b.requests[b.items[i].last].next, b.items[i].last = n, n
	} else {
		i = len(b.items)
		b.items, b.itemOf[c.key.name] = append(b.items, item{}), i
		b.items[i].key, b.items[i].first, b.items[i].last = c.key, n, n
	}
	b.requests = append(b.requests, request{})
	r := &b.requests[n]
	r.call, r.item, r.op.Op, r.seed = c, i, c.op, c.seed
	if c.outage != nil {
		r.op.Op = c.op.AsPeek()
	}
	r.joined = n > 0 && c.exchange.atomic && c.exchange == b.requests[n-1].call.exchange
}

// requestsOf yields an item's requests in order.
func (b *batch) requestsOf(it *item) func(yield func(*request) bool) {
	return func(yield func(*request) bool) {
		for i := it.first; yield(&b.requests[i]) && i != it.last; {
			i = b.requests[i].next
		}
	}
}

// isNoOp reports whether the op changes nothing, and is only there to be written.
func (r *request) isNoOp() bool { return r.op.Verb == entry.Settle && r.op.Cost == 0 }

// apply carries out a request on its item's entry.
func (b *batch) apply(r *request) {
	it := &b.items[r.item]
	if r.op.Verb == entry.Reset && !errors.Is(it.err, entry.ErrDeleting) { // which works on corrupt state too
		it.err = nil
	}
	if it.err != nil {
		return
	}
	defer recoverAlgorithm(&it.err)
	a := it.key.algorithm
	if r.seed != nil && it.entry.Life(a, it.at) == 0 {
		it.entry, it.err = entry.Decode(a, r.seed)
		it.changed = true
	}
	if r.op.Verb.Takes() {
		r.op.Reserved = 0 // no stored op can hold it, so the view has seen to it
	}
	it.changed = r.op.ApplyTo(&it.entry, a, it.at, &r.out) || r.isNoOp() || it.changed
}

// load starts an item from a whole value.
func (it *item) load(value []byte, at int64) {
	it.entry, it.at, it.valueSize, it.changed = entry.Entry{}, at, len(value), false
	defer recoverAlgorithm(&it.err)
	value, it.err = entry.SkipTombstone(value, at)
	if it.err == nil {
		it.entry, it.err = entry.Decode(it.key.algorithm, value)
	}
}

// encode returns nil unless the item has to be written.
func (it *item) encode() (value []byte, life time.Duration) {
	if !it.changed || it.err != nil {
		return nil, 0
	}
	defer recoverAlgorithm(&it.err)
	life = it.entry.Life(it.key.algorithm, it.at)
	value = it.entry.Encode()
	it.valueSize = len(value)
	return value, life
}

// run has the lane's driver carry out the batch, and leaves any error in the items.
func (b *batch) run() {
	err := b.drive()
	var last, outage error // most items have the same
	for i := range b.items {
		it := &b.items[i]
		if err != nil {
			it.err = err
		}
		if it.err != nil && !isForResending(it.err) {
			if last == nil || !errors.Is(it.err, last) {
				last, outage = it.err, asOutage(it.err)
			}
			it.err = outage
		}
	}
}

func (b *batch) drive() (err error) {
	defer recoverStorage(&err)
	switch s := b.queue.server; b.lane.driver {
	case byJournal:
		return b.appendTo(s.Journal)
	case bySwap:
		return b.swap(s)
	case byDelete:
		return b.delete(s)
	default:
		return b.update(s.Updater)
	}
}

// isForResending reports whether err says that nothing was done, and that another try may work.
func isForResending(err error) bool {
	_, locked := errors.AsType[*LockedError](err)
	return locked || errors.Is(err, ErrMisrouted) || errors.Is(err, entry.ErrDeleting)
}

// verdict says whether the server took a write and, if it served no key at all, why not.
func (b *batch) verdict() (wrote bool, failure error) {
	served := false
	for i := range b.items {
		it := &b.items[i]
		wrote = wrote || it.err == nil && it.changed
		if isOutage(it.err) {
			failure = it.err
		} else {
			served = true
		}
	}
	if refusal, _ := errors.AsType[notWritten](failure); served && (wrote || !refusal.canRead) {
		return wrote, nil
	}
	return false, failure
}

// resendPause is the time between tries on a key that is being deleted or is locked.
const resendPause = 2 * time.Millisecond

// answer updates the cache, and hands each call its outcome or sends it again.
func (b *batch) answer(now int64) {
	if at := b.items[0].at; at != 0 && (b.lane.driver != bySwap || b.queue.server.Journal == nil) { // or else it was only an estimate
		b.queue.engine.clock.observe(at, now)
	}
	for i := range b.items {
		if it := &b.items[i]; it.err != nil {
			b.noteLock(it)
		}
	}
	for i := range b.items {
		b.answerItem(&b.items[i], now)
	}
	var again []*call
	for i := range b.requests {
		if r := &b.requests[i]; r.resend {
			again = append(again, r.call)
		} else {
			r.call.signal()
		}
	}
	if len(again) > 0 && isOutage(b.items[0].err) { // none of them will report the refusal that made them only read
		again[0].limiter.Report(b.items[0].err)
	}
	b.release()
	if again != nil {
		time.AfterFunc(resendPause, func() { send(again, false) })
	}
}

func (b *batch) answerItem(it *item, now int64) {
	k := it.key
	k.shard.mu.Lock()
	defer k.unlock()
	if it.err == nil && it.at != 0 {
		it.err = k.remember(it, b.sentAt, now)
	}
	if it.err != nil && errors.Is(it.err, entry.ErrCorrupt) {
		k.isCorrupt = true
	}
	for r := range b.requestsOf(it) {
		c := r.call
		if it.err != nil {
			r.out, r.resend = b.failure(it, c, now)
			if r.resend {
				continue
			}
		} else if c.outage != nil && r.out.Allowed {
			r.out = entry.Outcome{Err: c.outage}
		}
		if r.out.Err == nil {
			c.releaseClaim()
			c.limiter.complete(&c.op, &r.out)
		}
		if r.out.RetryAfter > 0 {
			k.noteRefusal(b.sentAt, now)
		}
		c.out, c.answered = r.out, true
	}
}

// noteLock has a key go apart from the others for as long as somebody else holds it.
func (b *batch) noteLock(it *item) {
	switch locked, ok := errors.AsType[*LockedError](it.err); {
	case !ok:
	case slices.Contains(locked.Keys, it.key.name):
		it.key.lockedSince.CompareAndSwap(0, b.sentAt)
	default:
		it.key.lockedSince.Store(0)
	}
}

// failure is the outcome of a call whose item has an error, unless the call is to be sent again.
func (b *batch) failure(it *item, c *call, now int64) (out entry.Outcome, resend bool) {
	unwritten, isUnwritten := errors.AsType[notWritten](it.err)
	_, isLocked := errors.AsType[*LockedError](it.err)
	overdue := time.Duration(now-c.exchange.sentAt) >= b.queue.timeout
	switch {
	case isLocked:
		// Only the callers of the locked key give up, and only if it stayed so.
		since := c.lockedSince()
		if since != 0 && overdue && time.Duration(now-since) >= b.queue.timeout {
			return entry.Outcome{Err: asOutage(it.err)}, false
		}
		return out, true
	case errors.Is(it.err, entry.ErrDeleting):
		return entry.Outcome{Err: backend.ErrContended}, !overdue && !c.exchange.atomic
	case errors.Is(it.err, ErrMisrouted) || unwritten.canRead && !c.isProbe:
		const mostResends = 3
		if c.resends++; c.resends <= mostResends {
			return out, true
		}
		return entry.Outcome{Err: asOutage(it.err)}, false
	}
	mayHaveArrived := b.attempt.state.Load() == sent && !isUnwritten && c.outage == nil && isOutage(it.err)
	return entry.Outcome{Err: it.err, Uncertain: mayHaveArrived}, false
}

// answerTimedOut lets the callers of an abandoned batch go. Its driver may still be running.
func (b *batch) answerTimedOut() {
	wasSent := b.attempt.state.Swap(timedOut) == sent
	b.attempt.cancel()
	for i := range b.requests {
		c := b.requests[i].call
		c.end(entry.Outcome{Err: errTimeout, Uncertain: wasSent && c.outage == nil})
	}
}
