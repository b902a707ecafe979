package waitqueue

import (
	"sync/atomic"
	"time"
)

// A Waiter is one call that waits, for one key or several.
type Waiter struct {
	// Signal receives when the waiter should try again.
	Signal chan struct{}

	arrival uint64
	asOf    atomic.Int64
}

var arrivals atomic.Uint64

// NewWaiter returns a waiter that is younger than all others, and last tried at the given time.
func NewWaiter(asOf int64) *Waiter {
	w := &Waiter{Signal: make(chan struct{}, 1), arrival: arrivals.Add(1)}
	w.asOf.Store(asOf)
	return w
}

// AsOf is the moment at which the waiter's next try fell due.
func (w *Waiter) AsOf() int64 { return w.asOf.Load() }

// DueAt moves that moment forward.
func (w *Waiter) DueAt(asOf int64) {
	for old := w.asOf.Load(); old < asOf && !w.asOf.CompareAndSwap(old, asOf); {
		old = w.asOf.Load()
	}
}

// Wake signals the waiter.
func (w *Waiter) Wake() {
	select {
	case w.Signal <- struct{}{}:
	default:
	}
}

func (w *Waiter) wake(asOf int64) {
	w.DueAt(asOf)
	w.Wake()
}

// A Claim is what a waiter needs of one key. Only the waiter's goroutine calls its methods.
type Claim struct {
	waiter *Waiter
	queues *Queues
	shard  *shard
	key    string
	per    time.Duration
	cost   int64

	capacity int64 // of the waiter's quota

	queue      *queue // nil while the claim holds nothing
	prev, next *Claim
	state      state
	round      uint64 // in which it was granted
}

type state uint8

const (
	// parked is a claim that fitted at the last try; the waiter lacks some other key.
	parked state = iota
	short
	// granted is a short claim that was woken because it is known to fit.
	granted
)

// Claim returns a claim that is not yet in its queue.
func (w *Waiter) Claim(qs *Queues, key string, per time.Duration, cost, capacity int64) *Claim {
	return &Claim{waiter: w, queues: qs, shard: qs.shard(key), key: key, per: per, cost: cost, capacity: capacity}
}

// Ahead returns what the waiter must leave of the key for older ones.
func (c *Claim) Ahead() int64 {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	if q := c.shard.findLocked(c.key, c.per); q != nil {
		return q.withHeadroom(q.ahead(c), c.capacity)
	}
	return 0
}

// Park puts the claim back in its queue, if it has left, in its waiter's old place.
func (c *Claim) Park() {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	c.joinLocked()
}

func (c *Claim) joinLocked() {
	if c.queue == nil {
		c.queue, c.state = c.queues.openLocked(c.shard, c.key, c.per), parked
		c.queue.insert(c)
	}
}

// Short records a try at which the key had too little. It reports whether the claim
// is the queue's head, whose waiter must set a timer. Any other will be signalled.
func (c *Claim) Short(remaining int64) (head bool) {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	c.joinLocked()
	q, before := c.queue, c.state
	c.state, q.unbroken = short, q.unbroken && before != granted
	head = q.isHead(c)
	switch {
	case head && before != short:
		c.waiter.Wake() // until now, a change to the key would not have signalled it
	case head:
		q.remaining = unknown // so that an old figure does not hold back the next advance
	case before == granted:
		q.remaining = min(q.remaining, remaining)
	}
	return head
}

// Fits records a try, made as of the given time, at which this key had enough.
func (c *Claim) Fits(remaining, asOf int64) {
	if c.queue == nil {
		return
	}
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	if c.state != parked {
		wasHead := c.queue.isHead(c)
		c.state, c.queue.unbroken = parked, false
		c.passOnLocked(wasHead, remaining, asOf)
	}
}

// Leave ends the claim, as of the given time, with so much of the key remaining.
func (c *Claim) Leave(remaining, asOf int64) {
	if c.queue == nil {
		return
	}
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	wasHead := c.queue.isHead(c)
	c.queue.remove(c)
	if c.queue.front == nil {
		c.queues.closeLocked(c.shard, c.key, c.queue)
	}
	c.passOnLocked(wasHead, remaining, asOf)
	c.queue = nil
}

func (c *Claim) passOnLocked(wasHead bool, remaining, asOf int64) {
	c.queue.remaining = min(c.queue.remaining, remaining, unknown-1)
	if wasHead {
		c.queue.advance(asOf)
	}
}
