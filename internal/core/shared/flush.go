package shared

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A flush brings the storage up to date on one key. It carries over what an earlier release stored
// under the key's readable name, and then writes the outbox. The key's calls wait for it.
type flush struct {
	key         *key
	limiter     *limiter
	carries     bool // the key has a readable name
	showsOthers bool // the view is recent, so what the answer adds to it is what others charge between two flushes

	// These are guarded by the key's lock.
	sending  unwritten // has left the outbox, but not the view
	started  bool
	wasReset bool // so nothing is put back
	outdated bool // the cached entry is no longer what the view was built on

	done chan struct{}
	err  error // set before done is closed
}

// needsFlush reports whether the key's calls must wait for one.
func (k *key) needsFlush() bool { return k.outbox != nil || k.readableName != "" || k.flush != nil }

func (k *key) isBeingWritten() bool { return k.flush != nil && k.flush.started }

// newFlush needs the key's lock, and must be followed by run without it.
func (k *key) newFlush(l *limiter) *flush {
	k.flush = &flush{key: k, limiter: l, done: make(chan struct{})}
	k.flush.carries = k.readableName != ""
	k.flush.showsOthers = !k.isUnknown(clock.Now())
	l.background.Add(1)
	l.engine.flushes.Add(1)
	return k.flush
}

// run does not wait, and does nothing on nil. Flushes that run at once share batches, as callers do.
func (f *flush) run() {
	switch {
	case f == nil:
	case f.carries:
		go func() {
			f.err = f.carryOver()
			f.write()
		}()
	default:
		f.write()
	}
}

// write sees to it that finish is called.
func (f *flush) write() {
	var ops []entry.Op
	if f.err == nil {
		ops, f.err = f.start()
	}
	if len(ops) == 0 {
		f.finish(nil)
		return
	}
	x := f.limiter.newExchange(context.Background())
	x.flush = f
	for i := range ops {
		x.add(f.limiter, f.key, &ops[i])
	}
	x.send(false)
}

func (f *flush) finish(calls []call) {
	if err := f.end(calls); err != nil {
		f.err = err
	}
	if f.err != nil && !f.limiter.closed.Load() { // Close reports what it could not write
		f.limiter.Report(f.err)
	}
	f.limiter.engine.flushes.Add(-1)
	f.limiter.background.Add(-1)
	close(f.done)
}

// start empties the outbox, and returns it as ops: the sums first.
func (f *flush) start() (ops []entry.Op, err error) {
	k := f.key.lock()
	defer k.unlock()
	defer recoverAlgorithm(&err)
	if k.outbox == nil {
		return nil, nil
	}
	at := k.storageTime(clock.Now())
	k.capSums(at)
	f.started, f.sending, k.outbox.unwritten = true, k.outbox.unwritten, unwritten{}
	for i := range f.sending.ops {
		k.redate(&f.sending.ops[i])
	}
	return f.sending.opsAt(at, f.limiter.Quota), nil
}

// end takes the calls of those ops. It puts back what must be sent again, and rebuilds the view.
func (f *flush) end(calls []call) (err error) {
	k := f.key.lock()
	defer k.unlock()
	defer k.resized()
	defer func() {
		if err != nil { // the algorithm panics on it, and would again
			k.dropOutbox()
		}
	}()
	defer recoverAlgorithm(&err)
	k.flush = nil
	for i := range calls {
		f.err = cmp.Or(f.err, calls[i].out.Err)
	}
	if f.wasReset || k.outbox == nil {
		return nil
	}

	at := k.storageTime(clock.Now())
	var again unwritten
	for i := range calls {
		c, isSum := &calls[i], i < len(f.sending.sums)
		switch sendAgain := f.mustSendAgain(c, at); {
		case isSum && !sendAgain:
			k.noteWritten(f.sending.sums[i], cmp.Or(c.out.At, at))
		case !sendAgain:
		case isSum:
			again.addSum(f.sending.sums[i])
		case c.op.Verb == entry.Block:
			again.blockedUntil = f.sending.blockedUntil
		default:
			again.ops = append(again.ops, c.op)
		}
	}
	k.outbox.ops = slices.DeleteFunc(k.outbox.ops, func(op entry.Op) bool { return again.deduct(&op) })
	again.append(&k.outbox.unwritten)
	k.outbox.unwritten = again
	k.outbox.metFailure = k.outbox.metFailure && !again.isEmpty() || f.err != nil
	if f.err != nil && !f.outdated { // to rebuild it would only date the sums anew
		return nil
	}
	before := k.view().UsedShare(k.algorithm, at)
	k.rebuildView(at)
	if f.showsOthers && f.err == nil {
		k.noteOthers(before, at)
	}
	return nil
}

// mustSendAgain is false for an op that was written, never can be, or is presumed to have been.
func (f *flush) mustSendAgain(c *call, at int64) bool {
	switch err := c.out.Err; {
	case err == nil:
		return false
	case c.out.Uncertain && !isRepeatable(&c.op):
		f.key.changeCached().Apply(f.key.algorithm, &c.op, at, new(entry.Outcome))
	case !errors.Is(err, entry.ErrCorrupt) && !errors.Is(err, entry.ErrFull):
		return true
	}
	f.outdated = true
	return false
}

// carryOver copies to a token's digest what is stored under its readable name, unless the digest
// is in use. The readable record is left to expire, since an older process may still count on it.
func (f *flush) carryOver() error {
	l, k := f.limiter, f.key
	k.shard.mu.Lock()
	name := k.readableName
	k.unlock()
	if name == "" {
		return nil
	}
	x := l.newExchange(context.Background())
	defer x.release()
	old, peek := k.underName(name), &entry.Op{Verb: entry.Peek, Quota: l.Quota}
	x.add(l, k, peek) // so that a caller who cannot wait for more has a view of the key
	x.add(l, old, peek)
	x.run()
	own, before := &x.calls[0], &x.calls[1]
	err := own.out.Err
	switch {
	case err != nil:
	case isOutage(before.out.Err): // another server's must not be this key's too, which then starts afresh
		if before.queue == own.queue {
			err = before.out.Err
		}
	case own.out.ResetAfter > 0: // the digest is in use
	case before.out.Err != nil:
		err = before.out.Err
	case old.valueSize > 0:
		err = l.callOnce(call{key: k, op: *peek, seed: old.cached.Encode()})
	}
	if err == nil {
		k.shard.mu.Lock()
		k.readableName = ""
		k.unlock()
	}
	return err
}

// underName returns a key for the readable name of k. It stays out of the cache.
func (k *key) underName(name string) *key {
	return &key{shard: k.shard, name: name, algorithm: k.algorithm, isReadable: true}
}

// noOp returns an op that is written, and changes no decision.
func (l *limiter) noOp() entry.Op {
	return entry.Op{Verb: entry.Settle, Quota: l.Quota, Receipt: entry.NoTake}
}
