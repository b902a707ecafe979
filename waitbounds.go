package ratelimiter

import (
	"cmp"
	"context"
	"sync"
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
	// A call does not count those of a lower priority, as long as no more than twice as many are held in all.
	MaxWaiting int

	mu      sync.Mutex
	waiting map[int]int64 // by priority
}

// WaitAll is [WaitAll] within the bounds. A wait that would break them, or pass the context's
// deadline, ends in a denial with no error. Its RetryAfter leaves out the queue, since a retry can
// queue too. onWait, unless nil, is called when the call is about to be held.
func (wb *WaitBounds) WaitAll(ctx context.Context, onWait func(), charges ...Charge) (Results, error) {
	return waitAll(ctx, charges, make(Results, usualCharges), wb, onWait)
}

func (wb *WaitBounds) places() int64 { return int64(cmp.Or(wb.MaxWaiting, 1000)) }

// enter takes one of the places, and returns how many now count against the call. Nil bounds have any number.
func (wb *WaitBounds) enter(priority int) (waiting int64, ok bool) {
	if wb == nil {
		return 0, true
	}
	wb.mu.Lock()
	defer wb.mu.Unlock()
	var all int64
	for p, n := range wb.waiting {
		all += n
		if p >= priority {
			waiting += n
		}
	}
	if waiting >= wb.places() || all/2 >= wb.places() {
		return 0, false
	}
	if wb.waiting == nil {
		wb.waiting = map[int]int64{}
	}
	wb.waiting[priority]++
	return waiting + 1, true
}

func (wb *WaitBounds) exit(priority int) {
	if wb == nil {
		return
	}
	wb.mu.Lock()
	defer wb.mu.Unlock()
	wb.waiting[priority]--
	if wb.waiting[priority] == 0 {
		delete(wb.waiting, priority)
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
