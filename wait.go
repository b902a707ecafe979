package ratelimiter

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// Wait is [Bucket.WaitN] for a cost of 1.
func (b Bucket) Wait(ctx context.Context) error {
	_, err := b.WaitN(ctx, 1)
	return err
}

// WaitN sleeps until n fits, and takes it. One limiter serves a key's waiters
// in the order they came. Nothing is reserved meanwhile, so a cancelled wait
// costs nothing, and a plain Take can go ahead of it.
//
// If the deadline would be missed even with nobody ahead, WaitN returns at once,
// with the denial and an error that matches [context.DeadlineExceeded].
func (b Bucket) WaitN(ctx context.Context, n int) (r Result, err error) {
	err = b.wait(ctx, n, &r)
	b.observe(&r, err)
	return r, err
}

func (b *Bucket) wait(ctx context.Context, n int, r *Result) error {
	if err := b.usable(ctx); err != nil {
		return err
	}
	l, req := b.l, &request{verb: backend.Take, n: n}

	// Behind others, only look: to fail now if the cost or the deadline is hopeless.
	_, hasDeadline := ctx.Deadline()
	if !l.waiters.any(b.key) {
		if err := b.ask(ctx, req, r); err != nil || r.Allowed {
			return err
		}
	} else if hasDeadline || n < 0 || n > backend.Capacity(b.quota()) {
		err := b.ask(ctx, &request{verb: backend.Look, n: n}, r)
		if r.Allowed = false; err != nil {
			return err
		}
	}
	if err := reachable(ctx, r.RetryAfter); err != nil {
		return err
	}

	w := &waiter{signal: make(chan struct{}, 1), asOf: l.now()}
	defer func() { l.waiters.leave(b.key, w, r.Allowed, l.now()) }()
	if !l.waiters.join(b.key, w) {
		if _, err := l.sleep(ctx, w, nil); err != nil {
			return err
		}
	}
	for {
		*r, req.asOf = Result{}, max(w.asOf, l.now()-int64(longestLag))
		if err := b.ask(ctx, req, r); err != nil || r.Allowed {
			return err
		}
		// In process each take is as of when it was due, so a late timer costs no rate.
		pause, due := r.RetryAfter, int64(0)
		if l.local != nil {
			due = backend.Later(req.asOf, r.RetryAfter)
			pause = time.Duration(due - l.now())
		}
		if pause > 0 {
			if err := reachable(ctx, pause); err != nil {
				return err
			}
			timer := time.NewTimer(pause)
			woken, err := l.sleep(ctx, w, timer.C)
			if timer.Stop(); err != nil {
				return err
			}
			if woken {
				due = l.now()
			}
		}
		w.asOf = due
	}
}

// longestLag is how late a waiter may be and still take as of when it was due.
// Without a bound, all that fell due during a long stall would go at once.
const longestLag = 25 * time.Millisecond

// now is the storage's time, or 0 if it is not in this process.
func (l *BucketLimiter) now() int64 {
	if l.local == nil {
		return 0
	}
	return l.local.Now()
}

func reachable(ctx context.Context, pause time.Duration) error {
	if deadline, ok := ctx.Deadline(); ok && pause > time.Until(deadline) {
		return fmt.Errorf("ratelimiter: a wait of %v would pass the deadline: %w", pause, context.DeadlineExceeded)
	}
	return nil
}

// sleep reports whether it was the waiter's signal that ended it.
func (l *BucketLimiter) sleep(ctx context.Context, w *waiter, timer <-chan time.Time) (woken bool, err error) {
	select {
	case <-w.signal:
		return true, nil
	case <-timer:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-l.life.Done():
		return false, ErrClosed
	}
}

// A waiter is signalled when it comes first in its queue, and from then on
// whenever the key may have changed in its favour.
type waiter struct {
	signal chan struct{}
	place  *list.Element
	asOf   int64 // its own once it is first; before that, guarded by waiters.mu
}

func (w *waiter) wake() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

// waiters holds a queue for each key that has any. Only the first of a queue
// has a timer, so the others cost no CPU.
type waiters struct {
	count  atomic.Int64 // of queues; spares the lock when there are none
	mu     sync.Mutex
	queues map[string]*list.List
}

func (ws *waiters) any(key string) bool {
	if ws.count.Load() == 0 {
		return false
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.queues[key] != nil
}

// join reports whether w is first.
func (ws *waiters) join(key string, w *waiter) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	q := ws.queues[key]
	if q == nil {
		if q = list.New(); ws.count.Add(1) == 1 {
			ws.queues = map[string]*list.List{} // a new one gives back the room of a past flood
		}
		ws.queues[key] = q
	}
	w.place = q.PushBack(w)
	return q.Len() == 1
}

// leave makes the next waiter due when w took or, if it gave up, now.
func (ws *waiters) leave(key string, w *waiter, took bool, now int64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	q := ws.queues[key]
	wasFirst := q.Front() == w.place
	if q.Remove(w.place); q.Len() == 0 {
		delete(ws.queues, key)
		ws.count.Add(-1)
	} else if wasFirst {
		next := q.Front().Value.(*waiter)
		if next.asOf = max(next.asOf, w.asOf); !took {
			next.asOf = now
		}
		next.wake()
	}
}

func (ws *waiters) wake(key string) {
	if ws.count.Load() == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if q := ws.queues[key]; q != nil {
		q.Front().Value.(*waiter).wake()
	}
}
