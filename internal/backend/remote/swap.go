package remote

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// A swapper works on any storage by compare-and-swap: load, apply, and store
// unless another process came first. The callers of one key share each attempt,
// so they never race each other.
type swapper struct {
	ns     *backend.Namespace
	server func(key string) *Server
	idle   *idleKeys    // tracks each write; may be nil
	now    func() int64 // by the clock that the storage's users share

	mu     sync.Mutex           // guards queues and their fields; never held across I/O
	queues map[string]*keyQueue // of the keys that a goroutine is serving
}

// A keyQueue is the calls that wait for a key's next attempt. It is their Watcher.
type keyQueue struct {
	swapper *swapper
	key     string
	calls   []*Call
	cancel  context.CancelFunc // of the attempt under way
	heard   atomic.Int64
}

func newSwapper(ns *backend.Namespace, server func(string) *Server, idle *idleKeys) *swapper {
	wallClock := func() int64 { return time.Now().UnixNano() } // the only one that other processes have too
	return &swapper{ns: ns, server: server, idle: idle, now: wallClock, queues: map[string]*keyQueue{}}
}

func (w *swapper) Server(key string) *Server { return w.server(key) }

func (w *swapper) Submit(c *Call) {
	if c.Op.Verb == backend.Reset {
		go w.reset(c)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.enqueueLocked(c)
}

func (w *swapper) enqueueLocked(c *Call) {
	q := w.queues[c.Key]
	if q == nil {
		q = &keyQueue{swapper: w, key: c.Key}
		w.queues[c.Key] = q
		go q.serve()
	}
	q.calls = append(q.calls, c)
	c.Watch(q)
}

func (q *keyQueue) LastHeard(*Call) int64 { return q.heard.Load() }

// TimedOut moves the waiting calls to a new queue, since the attempt may never return.
func (q *keyQueue) TimedOut(*Call) {
	w := q.swapper
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queues[q.key] != q {
		return
	}
	delete(w.queues, q.key)
	if q.cancel != nil {
		q.cancel()
	}
	for _, c := range q.calls {
		if !c.over.Load() {
			w.enqueueLocked(c)
		}
	}
	q.calls = nil
}

// reset leaves a tombstone alone. That key is as good as new, and the janitor's
// delete would remove whatever was written in the tombstone's absence.
func (w *swapper) reset(c *Call) {
	var deleting bool
	if w.idle != nil {
		_ = c.Guard(func(ctx context.Context) error { // the delete meets any error again
			prev, err := w.ns.Storage.Load(ctx, c.Key)
			_, tombstone := backend.SkipTombstone(prev.Value, time.Now().UnixNano())
			deleting = errors.Is(tombstone, backend.ErrDeleting)
			return err
		})
	}
	if deleting {
		c.Finish(new(backend.Outcome))
	} else if !c.Dropped() {
		c.Delete(w.ns.Storage.Delete)
	}
}

// next adds the queue to the calls that must try again, and returns the context of
// their attempt. If that leaves none, it closes the queue.
func (q *keyQueue) next(calls []*Call) (_ []*Call, ctx context.Context) {
	w := q.swapper
	w.mu.Lock()
	defer w.mu.Unlock()
	if q.cancel != nil {
		q.cancel()
	}
	calls, q.calls = slices.DeleteFunc(append(calls, q.calls...), (*Call).Dropped), nil
	switch {
	case w.queues[q.key] != q: // it has been given up
		for _, c := range calls {
			w.enqueueLocked(c)
		}
		return nil, nil
	case len(calls) == 0:
		delete(w.queues, q.key)
		return nil, nil
	}
	ctx, q.cancel = calls[len(calls)-1].workContext()
	return calls, ctx
}

var (
	errLostRace = errors.New("another process wrote first")
	errDropped  = errors.New("a call was dropped before it was written")
)

// A writeError is one from Store, after a Load that worked.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

func (q *keyQueue) serve() {
	var contended time.Duration // how long these calls have been losing races
	for calls, ctx := q.next(nil); len(calls) > 0; calls, ctx = q.next(calls) {
		outs, began := make([]backend.Outcome, len(calls)), time.Now()
		err := guard(ctx, func(ctx context.Context) error { return q.attempt(ctx, calls, outs) })
		if errors.Is(err, errDropped) {
			continue
		}
		if errors.Is(err, errLostRace) || errors.Is(err, backend.ErrDeleting) {
			for _, c := range calls {
				c.LostRace()
			}
			time.Sleep(rand.N(max(time.Since(began)/4, min(contended/8, time.Millisecond), 20*time.Microsecond))) // to fall out of step
			contended += time.Since(began)
			continue
		}
		for i, c := range calls {
			switch _, refused := errors.AsType[writeError](err); {
			case err == nil:
				c.Finish(&outs[i])
			case refused && time.Since(began) < q.swapper.ns.Timeout/2:
				c.Refused(err)
			default:
				c.Fail(err)
			}
		}
		if contended > 0 { // the winner stands back; if the losers did, the longest waiting would lose most
			time.AfterFunc(min(2*contended, q.swapper.ns.Timeout/4, 100*time.Millisecond), q.serve)
			return
		}
		calls = nil
	}
}

func (q *keyQueue) attempt(ctx context.Context, calls []*Call, outs []backend.Outcome) error {
	w, began := q.swapper, backend.Now()
	prev, err := w.ns.Storage.Load(ctx, q.key)
	if err != nil {
		return err
	}
	loaded, now := backend.Now(), w.now()
	q.heard.Store(loaded)
	value, err := backend.SkipTombstone(prev.Value, now)
	if err != nil {
		return err
	}
	var r record
	if err := r.decode(w.ns, value, now); err != nil {
		return err
	}
	for i, c := range calls {
		r.apply(c, &outs[i])
	}
	u, err := r.encode()
	if err == nil && u.value != nil {
		err = q.store(ctx, calls, prev, &u, began, now)
	}
	if _, refused := errors.AsType[writeError](err); refused {
		_ = r.decode(w.ns, value, now) // as it did above; the failure policy goes on from what was loaded
	} else if err != nil {
		return err
	}
	r.remember(calls[0], loaded)
	return err
}

func (q *keyQueue) store(ctx context.Context, calls []*Call, prev storage.Record, u *update, began, now int64) error {
	for i, c := range calls {
		if !c.BeginWrite() {
			for _, begun := range calls[:i] {
				begun.NotWritten()
			}
			return errDropped
		}
	}
	w := q.swapper
	w.idle.track(q.key, now, u.life)
	wrote, err := w.ns.Storage.Store(ctx, q.key, prev, u.value, backend.TTL(u.life))
	if err != nil {
		return writeError{err}
	}
	q.heard.Store(backend.Now())
	calls[0].Server.AnsweredWrite(began)
	if !wrote && !u.optional {
		return errLostRace
	}
	return nil
}
