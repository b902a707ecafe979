package waitqueue

import (
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A queue is the claims on one key and period.
//
// Its head is the first claim that is not parked. That one is always on its way: trying,
// signalled, or asleep until its own timer fires or a claim before it leaves. Those behind
// it sleep without a timer, so a long queue costs no CPU.
type queue struct {
	per    time.Duration
	claims *claim // the root of their tree

	granted   int   // so many claims are, and the last to finish advances the queue
	remaining int64 // the least that those have seen of the key
}

const unknown = math.MaxInt64

type state uint8

const (
	absent  state = iota // it is not in the queue
	short                // the key had too little at the last try
	parked               // the key had enough, but the waiter lacks another
	granted              // it was short, and has been woken because it is known to fit
)

// A claim is what a waiter needs of one key.
type claim struct {
	node
	waiter   *Waiter
	queues   *Queues
	shard    *shard
	key      string
	per      time.Duration
	capacity int64 // of the waiter's quota
	inFlight bool

	// These are guarded by the shard's lock.
	queue       *queue
	state       state
	parkedAhead int64 // when it was granted; those that were granted together leave nothing for each other

	lastTry
}

// ahead returns what the claim must leave of the key for those before it.
func (c *claim) ahead() int64 {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	switch q := c.shard.findLocked(c.key, c.per); {
	case q == nil:
		return 0
	case c.state == granted:
		return q.withHeadroom(c.parkedAhead, c.capacity)
	default:
		return q.withHeadroom(q.claims.costBefore(c.rank), c.capacity)
	}
}

// withHeadroom adds what a larger quota has beyond the first waiter's. They share the
// key's use, so spending that part would leave the waiter no room under its own.
func (q *queue) withHeadroom(reserved, capacity int64) int64 {
	if reserved == 0 {
		return 0
	}
	return arithmetic.SaturatingAdd(reserved, max(capacity-q.claims.first().capacity, 0))
}

// join puts the claim in its queue, unless it is there.
func (c *claim) join() {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	c.joinLocked()
}

func (c *claim) joinLocked() {
	if c.state == absent {
		c.queue, c.state = c.queues.openLocked(c.shard, c.key, c.per), parked
		c.queue.claims = c.queue.claims.insert(c)
	}
}

// fallShort records a try at which the key had too little. It reports whether the claim
// is the queue's head, whose waiter must set a timer. Any other will be signalled.
func (c *claim) fallShort(asOf int64) (isHead bool) {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	c.joinLocked()
	q, before := c.queue, c.state
	c.state = short
	isHead = q.leads(c)
	if before == granted {
		q.granted--
		q.pass(0, asOf)
	}
	if isHead && before != short {
		c.waiter.Wake() // until now, a change to the key would not have signalled it
	}
	return isHead
}

// stepAside makes a claim in the queue parked or absent, with so much of the key remaining.
func (c *claim) stepAside(to state, remaining, asOf int64) {
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	q, before := c.queue, c.state
	if before == absent || before == to {
		return
	}
	heldUpOthers := before == granted || q.leads(c)
	if before == granted {
		q.granted--
	}
	if c.state = to; to == absent {
		c.queue, q.claims = nil, q.claims.remove(c)
	}
	if q.claims == nil {
		c.queues.closeLocked(c.shard, c.key, q)
	} else if heldUpOthers {
		q.pass(remaining, asOf)
	}
}

// head returns nil if all the claims are parked.
func (q *queue) head() *claim {
	for c := range q.claims.inOrder {
		if c.state != parked {
			return c
		}
	}
	return nil
}

// leads reports whether every claim before c is parked.
func (q *queue) leads(c *claim) bool {
	head := q.head()
	return head == nil || !head.before(c.rank)
}

// pass hands the turn on, from a claim that has seen so much of the key.
func (q *queue) pass(remaining, asOf int64) {
	q.remaining = min(q.remaining, remaining, unknown-1)
	q.advance(asOf)
}

// largestGrant bounds the time for which an advance holds the lock.
const largestGrant = 1024

// advance wakes as many claims as are known to fit, so that their calls share round trips, or else the head.
func (q *queue) advance(asOf int64) {
	if q.granted > 0 {
		return
	}
	left, parkedAhead := q.remaining, int64(0)
	if left == unknown {
		left = 0
	}
	q.remaining = unknown
	for c := range q.claims.inOrder {
		switch {
		case c.state == parked:
			parkedAhead = arithmetic.SaturatingAdd(parkedAhead, c.cost)
		case max(c.cost, 1) <= left && q.granted < largestGrant:
			c.state, c.parkedAhead = granted, parkedAhead
			q.granted++
			c.waiter.wakeAsOf(asOf)
		case q.granted == 0:
			c.waiter.wakeAsOf(asOf)
			return
		default:
			return
		}
		left = max(left-c.cost, 0)
	}
}
