package waitqueue

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

const (
	// longestLag is how late a waiter may be and still take as of when it was due, so that a late
	// timer costs no rate. Without a bound, all that fell due during a long stall would go at once.
	longestLag = 25 * time.Millisecond

	// inFlightPoll is how often the head of a queue looks for a place that another limiter has freed.
	inFlightPoll = 25 * time.Millisecond

	// A waiter that is asked to recheck does so at most this often, unless it is due within twice that.
	recheckInterval = 500 * time.Millisecond
)

// A Waiter is one call that waits, for one key or several. Only its own goroutine
// calls its methods, apart from Wake. Its times are its clock's.
type Waiter struct {
	clock  clock.Clock
	rank   rank
	asOf   atomic.Int64 // when its next try fell due
	claims []*claim     // one for each op; those on the same allowance have the same

	signal             chan struct{} // says that one of these has been set
	woken, mustRecheck atomic.Bool
}

// lastTry is how a claim's ops have fared.
type lastTry struct {
	remaining int64
	isShort   bool
	fitsAt    int64 // when it should fit, counting the claims before it; in flight, when to look again
	isBehind  bool  // no timer can tell when: those must take their share first
	wasShort  bool  // at any try
}

var arrivals atomic.Uint64

// NewWaiter returns a waiter that comes after all others of its priority, and last tried at the given time.
func NewWaiter(c clock.Clock, priority int, asOf int64) *Waiter {
	w := &Waiter{clock: c, rank: rank{priority, arrivals.Add(1)}, signal: make(chan struct{}, 1)}
	w.asOf.Store(asOf)
	return w
}

// Add adds the waiter's next op. first is the index of its first op on the same allowance.
// The costs on one allowance must fit its capacity together.
func (w *Waiter) Add(qs *Queues, op *backend.Op, capacity int64, first int) {
	if first < len(w.claims) {
		w.claims = append(w.claims, w.claims[first])
	} else {
		w.claims = append(w.claims, &claim{
			rank: w.rank, weight: rand.Uint32(), waiter: w, queues: qs, shard: qs.shard(op.Key), key: op.Key, per: op.Quota.Per,
			capacity: capacity, inFlight: entry.IsInFlight(op.Namespace.Algorithm),
		})
	}
	w.claims[first].cost += op.Cost
}

// Ahead returns what an op must leave for the waiters before this one.
func (w *Waiter) Ahead(op int) int64 { return w.claims[op].ahead() }

// Enqueue tells the queues of a try that was denied, and returns when to try again unasked.
func (w *Waiter) Enqueue(ops []backend.Op, out []entry.Outcome) (due int64) {
	w.noteTry(ops, out)
	var allFitAt int64
	lacksPlace := false
	for _, c := range w.claims {
		allFitAt, lacksPlace = max(allFitAt, c.fitsAt), lacksPlace || c.isShort && c.inFlight
	}
	due, asOf := int64(math.MaxInt64), w.asOf.Load()
	for i, c := range w.claims {
		if !c.wasShort {
			continue
		}
		if lacksPlace && !c.inFlight { // nobody knows when one will be free, so no rate is held meanwhile
			c.stepAside(absent, c.remaining, asOf)
			continue
		}
		// A key is held only from when it must be, to have room by the time that the
		// slowest has. Or a client far over its own limit would stall a shared one.
		if op := &ops[i]; c.fitsAt < allFitAt {
			lead := arithmetic.SaturatingAdd(longestLag, entry.TimeToRegain(op.Namespace.Algorithm, op.Quota.Plain(), c.cost))
			if holdFrom := allFitAt - int64(lead); holdFrom > w.clock.Now() {
				c.stepAside(absent, c.remaining, asOf)
				due = min(due, holdFrom)
				continue
			}
		}
		if !c.isShort {
			c.stepAside(parked, c.remaining, asOf)
		} else if isHead := c.fallShort(asOf); isHead && !c.isBehind {
			// The earliest, though all are needed: those behind it may go with what is left over.
			due = min(due, c.fitsAt)
		}
	}
	return due
}

func (w *Waiter) noteTry(ops []backend.Op, out []entry.Outcome) {
	for _, c := range w.claims {
		c.lastTry = lastTry{remaining: math.MaxInt64, wasShort: c.wasShort}
	}
	for i, c := range w.claims {
		op, out := &ops[i], &out[i]
		c.remaining = min(c.remaining, out.Remaining)
		if out.Allowed {
			continue
		}
		pause := out.RetryAfter
		if c.inFlight && out.BlockedFor == 0 {
			pause = min(pause, inFlightPoll)
		}
		c.isShort, c.wasShort, c.fitsAt = true, true, max(c.fitsAt, out.After(pause))
		c.isBehind = c.isBehind || op.Cost > 0 && op.Reserved > c.capacity-op.Cost
	}
}

// Sleep returns when it is time to try again, or until has come, and says as of when to try.
// With this process's clock, it is interrupted when done or closed is.
func (w *Waiter) Sleep(until int64, done, closed <-chan struct{}) (asOf int64, interrupted bool) {
	now := w.clock.Now()
	for now < until && !w.woken.Swap(false) {
		if w.mustRecheck.Load() && time.Duration(until-now) > 2*recheckInterval {
			until = max(now, w.asOf.Load()+int64(recheckInterval))
			continue
		}
		if !w.awaitSignal(now, until, done, closed) {
			return 0, true
		}
		now = w.clock.Now()
	}
	w.mustRecheck.Store(false)
	if until <= now {
		w.dueAt(until)
	}
	w.dueAt(now - int64(longestLag))
	for _, c := range w.claims {
		if c.wasShort && len(w.claims) > 1 {
			c.join() // Enqueue may have set it aside
		}
	}
	return w.asOf.Load(), false
}

// awaitSignal also returns at until, and returns false if it is interrupted.
func (w *Waiter) awaitSignal(now, until int64, done, closed <-chan struct{}) bool {
	if w.clock.Source != nil {
		w.clock.Source.Sleep(time.Unix(0, until), w.signal)
		return true
	}
	var timeUp <-chan time.Time
	if until != math.MaxInt64 {
		timer := time.NewTimer(time.Duration(until - now))
		defer timer.Stop()
		timeUp = timer.C
	}
	select {
	case <-w.signal:
	case <-timeUp:
	case <-done:
		return false
	case <-closed:
		return false
	}
	return true
}

// Leave makes the next waiters due when this one took or, if it gave up, now.
func (w *Waiter) Leave(ops []backend.Op, out []entry.Outcome) {
	took, asOf := entry.AllAllowed(out), w.asOf.Load()
	if took {
		w.noteTry(ops, out)
	} else {
		asOf = w.clock.Now()
	}
	for _, c := range w.claims {
		if !took {
			c.remaining = 0 // what it saw is stale
		}
		c.stepAside(absent, c.remaining, asOf)
	}
}

// Wake has the waiter try again.
func (w *Waiter) Wake() {
	w.woken.Store(true)
	w.notify()
}

// recheck has the waiter try again within a second.
func (w *Waiter) recheck() {
	if !w.mustRecheck.Swap(true) {
		w.notify()
	}
}

func (w *Waiter) notify() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

func (w *Waiter) wakeAsOf(asOf int64) {
	w.dueAt(asOf)
	w.Wake()
}

func (w *Waiter) dueAt(asOf int64) {
	for old := w.asOf.Load(); old < asOf && !w.asOf.CompareAndSwap(old, asOf); {
		old = w.asOf.Load()
	}
}
