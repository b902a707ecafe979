package ratelimiter

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/waitqueue"
)

// WaitBounds limit a set of waits, such as the requests that one middleware holds. Use the same
// pointer for all of them, and do not change it once it is in use.
type WaitBounds struct {
	// MaxWait is the longest that a call is held. A call that could not pass in
	// that time, given the queue before it, is denied at once.
	MaxWait time.Duration

	// MaxWaiting is how many calls are held at once; 0 means 1,000. Those that will be in time
	// only with luck get half of these places, so that one key keeps no other out.
	// Places go by arrival, so give urgent calls bounds of their own.
	MaxWaiting int

	waiting atomic.Int64
}

// WaitAll is [WaitAll] within the bounds. A wait that would break them, or pass the context's
// deadline, ends in a denial with no error. Its RetryAfter leaves out the queue, since a retry can
// queue too. onWait, unless nil, is called when the call is about to be held.
func (wb *WaitBounds) WaitAll(ctx context.Context, onWait func(), charges ...Charge) (Results, error) {
	return waitAll(ctx, charges, make(Results, usualCharges), wb, onWait)
}

func (wb *WaitBounds) places() int64 { return int64(cmp.Or(wb.MaxWaiting, 1000)) }

// enter takes one of the places, and returns how many are now taken. Nil bounds have any number.
func (wb *WaitBounds) enter() (waiting int64, ok bool) {
	for wb != nil {
		n := wb.waiting.Load()
		if n >= wb.places() {
			return 0, false
		}
		if wb.waiting.CompareAndSwap(n, n+1) {
			return n + 1, true
		}
	}
	return 0, true
}

func (wb *WaitBounds) exit() {
	if wb != nil {
		wb.waiting.Add(-1)
	}
}

// admits reports whether each limit that has denied the batch could let it through in time.
func (wb *WaitBounds) admits(b *batch, w *waitqueue.Waiter, waiting int64) bool {
	if wb == nil {
		return true
	}
	crowded := waiting > wb.places()/2
	for i, p := range b.parts {
		op, out := &b.ops[i], &b.out[i]
		if out.Allowed {
			continue
		}
		ahead, capacity := float64(w.Ahead(i)), float64(p.capacity)
		if entry.IsInFlight(op.Namespace.Algorithm) || p.refill == 0 { // room comes back at no known rate
			if crowded && ahead >= capacity {
				return false
			}
			continue
		}
		// Beyond what the steady rate serves, it will be in time only if a burst comes back too.
		steady := capacity * float64(wb.MaxWait) / float64(p.refill)
		needsLuck := ahead > steady && out.ResetAfter > wb.MaxWait
		if crowded && needsLuck || ahead+float64(p.earlier+op.Cost) > steady+capacity {
			return false
		}
	}
	return true
}

func (b *batch) leaveQueueOutOfRetryAfter() {
	for i := range b.out {
		if out := &b.out[i]; out.RetryAfter > 0 && !entry.IsInFlight(b.ops[i].Namespace.Algorithm) {
			out.RetryAfter = max(out.OwnWait, time.Nanosecond)
		}
	}
}
