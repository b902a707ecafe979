package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A swapper works on any storage by compare-and-swap: load, apply, and store
// unless another process came first. The callers of one key share each attempt,
// so they never race each other.
type swapper struct {
	ns   *backend.Namespace
	idle *idleKeys // is told of each write; may be nil

	mu     sync.Mutex           // guards queues and their fields; never held across I/O
	queues map[string]*keyQueue // of the keys that a goroutine is serving
}

type keyQueue struct {
	calls    []*Call
	deadline time.Time // of the attempt under way
}

func newSwapper(ns *backend.Namespace, idle *idleKeys) *swapper {
	return &swapper{ns: ns, idle: idle, queues: map[string]*keyQueue{}}
}

func (w *swapper) submit(c *Call) {
	if c.Op.Verb == backend.Reset {
		go w.reset(c)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	q := w.queues[c.Key]
	// An attempt that outlives its deadline may never return; do not queue behind it.
	if q == nil || time.Now().After(q.deadline) {
		stuck := q
		q = &keyQueue{deadline: c.Deadline}
		if stuck != nil {
			q.calls, stuck.calls = stuck.calls, nil
		}
		w.queues[c.Key] = q
		go w.serve(c.Key, q)
	}
	q.calls = append(q.calls, c)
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
		c.Finish(backend.Outcome{})
	} else if !c.Over() {
		c.Reset()
	}
}

// next adds the queue to the calls that must try again, and closes it if that leaves none.
func (w *swapper) next(key string, q *keyQueue, calls []*Call) []*Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	calls, q.calls = slices.DeleteFunc(append(calls, q.calls...), (*Call).Over), nil
	if len(calls) > 0 {
		q.deadline = calls[len(calls)-1].Deadline
	} else if w.queues[key] == q {
		delete(w.queues, key)
	}
	return calls
}

var (
	errLostRace  = errors.New("another process wrote first")
	errAbandoned = errors.New("a settlement was abandoned before it was written")
)

func (w *swapper) serve(key string, q *keyQueue) {
	losses := 0
	for calls := w.next(key, q, nil); len(calls) > 0; calls = w.next(key, q, calls) {
		last, outs, began := calls[len(calls)-1], make([]backend.Outcome, len(calls)), time.Now()
		err := last.Guard(func(ctx context.Context) error { return w.attempt(ctx, calls, outs) })
		if errors.Is(err, errAbandoned) {
			continue
		}
		if errors.Is(err, errLostRace) || errors.Is(err, backend.ErrDeleting) {
			for _, c := range calls {
				c.LostRace()
			}
			// Stand back for about as long as the winner's next attempt takes.
			pause := max(time.Since(began), 50*time.Microsecond) << min(losses, 3)
			time.Sleep(rand.N(min(pause, w.ns.Timeout/8) + 1))
			losses++
			if time.Now().Before(last.Deadline) {
				continue
			}
			err = backend.ErrContended
		}
		for i, c := range calls {
			if err != nil {
				c.Fail(err)
			} else {
				c.Finish(outs[i])
			}
		}
		calls, losses = nil, 0
	}
}

// An update is what some calls make of a key's value.
type update struct {
	value    []byte // nil if there is nothing to write
	life     time.Duration
	optional bool // it only keeps the key alive, which a racing write does too
}

func (w *swapper) attempt(ctx context.Context, calls []*Call, outs []backend.Outcome) error {
	key := calls[0].Key
	prev, err := w.ns.Storage.Load(ctx, key)
	if err != nil {
		return err
	}
	now := time.Now().UnixNano() // the wall clock is the only one that other processes have too
	value, err := backend.SkipTombstone(prev.Value, now)
	if err != nil {
		return err
	}
	apply := w.applyToEntry
	if w.ns.Cloner != nil {
		apply = w.applyToClone
	}
	u, err := apply(value, now, calls, outs)
	if err != nil || u.value == nil {
		return err
	}

	for i, c := range calls {
		if c.Op.Verb == backend.Settle && !c.BeginWrite() {
			for _, begun := range calls[:i] {
				begun.NotWritten()
			}
			return errAbandoned
		}
	}
	w.idle.track(key, now, u.life)
	wrote, err := w.ns.Storage.Store(ctx, key, prev, u.value, backend.TTL(u.life))
	if err == nil && !wrote && !u.optional {
		return errLostRace
	}
	return err
}

func (w *swapper) applyToEntry(value []byte, now int64, calls []*Call, outs []backend.Outcome) (update, error) {
	e, _, err := backend.Decode(w.ns.Algorithm, value)
	if err != nil {
		return update{}, err
	}
	anyChanged := false
	for i, c := range calls {
		anyChanged = e.Apply(w.ns.Algorithm, &c.Op, now, &outs[i]) || anyChanged
	}
	if !anyChanged {
		return update{}, nil
	}
	return update{value: e.Encode(), life: e.Life(w.ns.Algorithm, now)}, nil
}

func (w *swapper) applyToClone(value []byte, now int64, calls []*Call, outs []backend.Outcome) (update, error) {
	before, expires, err := backend.DecodeClone(value)
	if err != nil {
		return update{}, err
	}
	isTake := func(c *Call) bool { return c.Op.Verb == backend.Take } // any other is a probe
	if !slices.ContainsFunc(calls, isTake) {
		return update{}, nil
	}
	clone, err := newStorableClone(w.ns)
	if err != nil {
		return update{}, err
	}
	if now < expires {
		if err := clone.UnmarshalBinary(bytes.Clone(before)); err != nil {
			return update{}, fmt.Errorf("%w: UnmarshalBinary of %T: %w", backend.ErrCorrupt, clone, err)
		}
	}
	for i, c := range calls {
		outs[i].Allowed = isTake(c) && clone.Allow()
	}
	after, err := clone.MarshalBinary()
	if err != nil { // no outage, so the failure policy must not admit anybody
		for i := range outs {
			outs[i] = backend.Outcome{Err: fmt.Errorf("ratelimiter: MarshalBinary of %T: %w", clone, err)}
		}
		return update{}, nil
	}
	idle := w.ns.Cloner.Idle
	return update{backend.EncodeClone(after, backend.SaturatingAdd(now, idle)), idle, now < expires && bytes.Equal(before, after)}, nil
}
