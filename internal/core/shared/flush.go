package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A flush brings the storage up to date on one key. It carries over what an earlier release stored
// under the key's readable name, and then writes the outbox. The key's calls wait for it.
type flush struct {
	key     *key
	limiter *limiter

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

// startFlush needs the key's lock. Flushes that run at once share batches, as callers do.
func (k *key) startFlush(l *limiter) {
	f := &flush{key: k, limiter: l, done: make(chan struct{})}
	k.flush = f
	l.background.Add(1)
	go func() {
		defer l.background.Add(-1)
		defer close(f.done)
		f.run()
	}()
}

func (f *flush) run() {
	var ops []backend.Op
	f.err = f.carryOver()
	if f.err == nil {
		ops, f.err = f.start()
	}
	x := f.limiter.newExchange(context.Background())
	defer x.release()
	for i := range ops {
		x.add(f.limiter, f.key, &ops[i])
	}
	x.run()
	if err := f.end(x.calls); err != nil {
		f.err = err
	}
}

// start empties the outbox, and returns it as ops: the sums first.
func (f *flush) start() (ops []backend.Op, err error) {
	k := f.key.lock()
	defer k.unlock()
	defer recoverAlgorithm(&err)
	if k.outbox == nil {
		return nil, nil
	}
	at := k.storageTime(backend.Now())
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

	at := k.storageTime(backend.Now())
	var again unwritten
	for i := range calls {
		c, isSum := &calls[i], i < len(f.sending.sums)
		switch sendAgain := f.mustSendAgain(c, at); {
		case isSum && !sendAgain:
			k.noteWritten(f.sending.sums[i], cmp.Or(c.out.At, at))
		case !sendAgain:
		case isSum:
			again.addSum(f.sending.sums[i])
		case c.op.Verb == backend.Block:
			again.blockedUntil = f.sending.blockedUntil
		default:
			again.ops = append(again.ops, c.op)
		}
	}
	again.append(&k.outbox.unwritten)
	k.outbox.unwritten = again
	if f.outdated || f.err == nil { // to rebuild it dates the sums anew, so a failure leaves it as it is
		k.rebuildView(at)
	}
	return nil
}

// mustSendAgain is false for an op that was written, never can be, or is presumed to have been.
func (f *flush) mustSendAgain(c *call, at int64) bool {
	switch err := c.out.Err; {
	case err == nil:
		return false
	case c.out.Uncertain && !isRepeatable(&c.op):
		f.key.changeCached().Apply(f.key.algorithm, &c.op, at, new(backend.Outcome))
	case !errors.Is(err, backend.ErrCorrupt) && !errors.Is(err, backend.ErrFull):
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
	old, peek := k.underName(name), &backend.Op{Verb: backend.Peek, Quota: l.Quota}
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
func (l *limiter) noOp() backend.Op {
	return backend.Op{Verb: backend.Settle, Quota: l.Quota, Receipt: backend.NoTake}
}

// So many keys are flushed at once.
const flushesAtOnce = 256

// flushAll leaves out the servers that have failed. Their probes will call it again.
func (e *Engine) flushAll() (again time.Duration) {
	if e.limiters.Load() == 0 {
		return 0
	}
	e.flushWhere(func(l *limiter, k *key) bool {
		l.reportDropped()
		return !l.closed.Load() && l.queueOf(k).isWell(l, k)
	})
	if n := e.outboxes.Load(); n > 0 {
		return probeInterval + time.Duration(n)*10*time.Microsecond // a pass costs about a twentieth of that
	}
	return 0
}

// flushWhere flushes the outboxes that should be, and waits for those that are being flushed already.
// It asks about each just before its turn. It returns how many flushes failed and left no outbox.
func (e *Engine) flushWhere(should func(*limiter, *key) bool) (unconfirmed int) {
	for keys := range slices.Chunk(e.keysWithOutbox(), flushesAtOnce) {
		var all []*flush
		for _, each := range keys {
			if !should(each.limiter, each.key) {
				continue
			}
			k := each.key.lock()
			if k.flush == nil && k.outbox != nil {
				k.startFlush(each.limiter)
			}
			if k.flush != nil {
				all = append(all, k.flush)
			}
			k.unlock()
		}
		for _, f := range all {
			<-f.done
			if f.err == nil {
				continue
			}
			f.limiter.Report(f.err)
			k := f.key.lock()
			if k.outbox == nil {
				unconfirmed++
			}
			k.unlock()
		}
	}
	return unconfirmed
}

type keyOfLimiter struct {
	key     *key
	limiter *limiter
}

func (e *Engine) keysWithOutbox() (keys []keyOfLimiter) {
	for i := range e.shards {
		s := &e.shards[i]
		s.mu.Lock()
		for k := range s.withOutbox {
			keys = append(keys, keyOfLimiter{k, k.outbox.limiter})
		}
		s.mu.Unlock()
	}
	return keys
}

func (l *limiter) reportDropped() {
	if l.dropped.Load() == 0 {
		return
	}
	if n := l.dropped.Swap(0); n > 0 {
		l.Report(fmt.Errorf("%w: the outbox is full, and has dropped the charges of %d keys", backend.ErrFull, n))
	}
}

func (l *limiter) longestClose() time.Duration { return 20 * min(l.Timeout, time.Hour) }

// awaitBackground is short, since each exchange ends with its batch.
func (l *limiter) awaitBackground() {
	for began := time.Now(); l.background.Load() > 0 && time.Since(began) < l.longestClose(); {
		time.Sleep(time.Millisecond)
	}
}

// flushAtClose tries even a server that was down, once, since no probe will.
func (l *limiter) flushAtClose() {
	deadline := backend.Now() + int64(l.longestClose())
	l.awaitBackground() // which may add to an outbox
	l.reportDropped()
	probed := map[*queue]bool{}
	lost := l.engine.flushWhere(func(owner *limiter, k *key) bool {
		if owner != l || backend.Now() >= deadline {
			return false
		}
		q := l.queueOf(k)
		if !q.isWell(l, k) && !probed[q] {
			probed[q] = true
			q.sendProbe(l, k)
		}
		return q.isWell(l, k)
	})
	for _, each := range l.engine.keysWithOutbox() {
		if each.limiter == l {
			lost++
		}
	}
	if lost > 0 {
		l.Report(fmt.Errorf("%w: closed before the charges and blocks of %d keys could be written", backend.ErrUnwritten, lost))
	}
}
