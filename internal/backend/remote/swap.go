package remote

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Over decides on any storage: load, apply, and store unless another process
// came first. Callers of one key share each attempt, so they never race each other.
func Over(s storage.Storage, space backend.Space) *Keys {
	w := &swapper{storage: s, lanes: map[string]*lane{}}
	return &Keys{Space: space, Submit: w.submit}
}

type swapper struct {
	storage storage.Storage

	mu    sync.Mutex       // guards lanes and their fields; never held across I/O
	lanes map[string]*lane // the keys that a goroutine is serving
}

type lane struct {
	queue    []*Call
	deadline time.Time // of the attempt under way
}

func (w *swapper) submit(c *Call) {
	if c.Op.Verb == backend.Reset {
		go c.Reset(w.storage)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lanes[c.Key]
	// An attempt that outlives its deadline may never return; do not queue behind it.
	if l == nil || time.Now().After(l.deadline) {
		stuck := l
		if l = (&lane{deadline: c.Deadline}); stuck != nil {
			l.queue, stuck.queue = stuck.queue, nil
		}
		w.lanes[c.Key] = l
		go w.serve(c.Key, l)
	}
	l.queue = append(l.queue, c)
}

// next adds the lane's queue to the calls that must try again, and closes the
// lane if that leaves none.
func (w *swapper) next(key string, l *lane, calls []*Call) []*Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	calls, l.queue = slices.DeleteFunc(append(calls, l.queue...), (*Call).Abandoned), nil
	if len(calls) > 0 {
		l.deadline = calls[len(calls)-1].Deadline
	} else if w.lanes[key] == l {
		delete(w.lanes, key)
	}
	return calls
}

func (w *swapper) serve(key string, l *lane) {
	losses := 0
	for calls := w.next(key, l, nil); len(calls) > 0; calls = w.next(key, l, calls) {
		last, outs, began, won := calls[len(calls)-1], make([]backend.Outcome, len(calls)), time.Now(), false
		err := last.Guard(func(ctx context.Context) (err error) {
			won, err = w.attempt(ctx, calls, outs)
			return err
		})
		if err == nil && !won {
			for _, c := range calls {
				c.contended.Store(true)
			}
			// Stand back for about as long as the winner's next attempt takes.
			pause := max(time.Since(began), 50*time.Microsecond) << min(losses, 3)
			time.Sleep(rand.N(min(pause, last.Timeout/8) + 1))
			if losses++; time.Now().Before(last.Deadline) {
				continue
			}
			err = backend.ErrContended
		}
		for i, c := range calls {
			c.Finish(outs[i], err)
		}
		calls, losses = nil, 0
	}
}

func (w *swapper) attempt(ctx context.Context, calls []*Call, outs []backend.Outcome) (won bool, err error) {
	key, algorithm := calls[0].Key, calls[0].Algorithm
	prev, err := w.storage.Load(ctx, key)
	if err != nil {
		return false, err
	}
	e, _, err := backend.Decode(algorithm, prev.Value)
	if err != nil {
		return false, err
	}
	// The wall clock, since it is the only one that other processes have too.
	now, changed := time.Now().UnixNano(), false
	for i, c := range calls {
		changed = e.Apply(algorithm, &c.Op, now, &outs[i]) || changed
	}
	if !changed {
		return true, nil
	}
	return w.storage.Store(ctx, key, prev, e.Encode(), backend.TTL(e.Life(algorithm, now)))
}
