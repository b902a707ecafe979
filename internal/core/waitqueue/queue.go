// Package waitqueue keeps a limiter's waiters in order. It knows nothing of
// storages or algorithms: it says how much a take must leave for those who came
// before it, and whose turn it is to try.
//
// A waiter has a [Claim] on each of its keys, which joins that key's queue when
// the waiter is first short of it. A waiter yields only to the claims of older
// ones, so the oldest is held up by nobody: there is no deadlock and no starvation.
package waitqueue

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// Queues has a queue for each key and period with waiters. The zero value is empty.
type Queues struct {
	Clock *clock.Clock // set before use, if at all

	count  atomic.Int64 // of queues
	shards [16]shard
}

type shard struct {
	count atomic.Int64 // of queues; spares the lock when there are none

	mu    sync.Mutex // guards byKey, its queues, and their claims
	byKey map[string][]*queue
}

var seed = maphash.MakeSeed()

func (qs *Queues) shard(key string) *shard {
	return &qs.shards[maphash.String(seed, key)%uint64(len(qs.shards))]
}

// Empty reports whether nobody is waiting for any key.
func (qs *Queues) Empty() bool { return qs.count.Load() == 0 }

// Reserved returns what a take, under a quota of the given capacity, must leave for a key's waiters.
func (qs *Queues) Reserved(key string, per time.Duration, capacity int64) int64 {
	if qs.Empty() {
		return 0
	}
	return qs.reserved(key, per, capacity)
}

func (qs *Queues) reserved(key string, per time.Duration, capacity int64) int64 {
	s := qs.shard(key)
	if s.count.Load() == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.findLocked(key, per); q != nil {
		return q.withHeadroom(q.total, capacity)
	}
	return 0
}

// Wake has the first waiters of a key try again, since it has changed.
func (qs *Queues) Wake(key string) {
	if !qs.Empty() {
		qs.wake(key)
	}
}

func (qs *Queues) wake(key string) {
	s := qs.shard(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.byKey[key] {
		q.advance(qs.Clock.Now())
	}
}

func (s *shard) findLocked(key string, per time.Duration) *queue {
	for _, q := range s.byKey[key] {
		if q.per == per {
			return q
		}
	}
	return nil
}

func (qs *Queues) openLocked(s *shard, key string, per time.Duration) *queue {
	if q := s.findLocked(key, per); q != nil {
		return q
	}
	if s.byKey == nil {
		s.byKey = map[string][]*queue{}
	}
	q := &queue{per: per, remaining: unknown}
	s.byKey[key] = append(s.byKey[key], q)
	s.count.Add(1)
	qs.count.Add(1)
	return q
}

func (qs *Queues) closeLocked(s *shard, key string, q *queue) {
	s.byKey[key] = slices.DeleteFunc(s.byKey[key], func(other *queue) bool { return other == q })
	if len(s.byKey[key]) == 0 {
		delete(s.byKey, key)
	}
	if s.count.Add(-1) == 0 {
		s.byKey = nil // which gives back the memory of a past flood
	}
	qs.count.Add(-1)
}

// A queue is a list of claims, oldest waiter first.
//
// Its head is the first claim that is not parked. That one is always on its way:
// trying, signalled, or asleep until its own timer or a claim before it leaves.
// Those behind it sleep without a timer, so a long queue costs no CPU.
type queue struct {
	per         time.Duration
	front, back *Claim
	total       int64 // of the costs

	// remaining is the least that any waiter has seen of the key since the queue last advanced.
	remaining int64

	// Each advance is a round. While unbroken, only granted claims are before those of the last.
	round    uint64
	unbroken bool
}

const unknown = math.MaxInt64

func (q *queue) insert(c *Claim) {
	c.prev = q.back
	for c.prev != nil && c.prev.waiter.arrival > c.waiter.arrival {
		c.prev = c.prev.prev
	}
	c.next = *q.linkAfter(c.prev)
	q.unbroken = q.unbroken && c.next == nil
	*q.linkAfter(c.prev), *q.linkBefore(c.next) = c, c
	q.total = arithmetic.SaturatingAdd(q.total, c.cost)
}

func (q *queue) remove(c *Claim) {
	*q.linkAfter(c.prev), *q.linkBefore(c.next) = c.next, c.prev
	if q.total != math.MaxInt64 {
		q.total -= c.cost
		return
	}
	q.total = 0
	for c := q.front; c != nil; c = c.next {
		q.total = arithmetic.SaturatingAdd(q.total, c.cost)
	}
}

func (q *queue) linkAfter(c *Claim) **Claim {
	if c == nil {
		return &q.front
	}
	return &c.next
}

func (q *queue) linkBefore(c *Claim) **Claim {
	if c == nil {
		return &q.back
	}
	return &c.prev
}

// ahead sums the costs of older waiters. Claims that were granted together fit
// together, so they leave nothing for each other.
func (q *queue) ahead(c *Claim) int64 {
	if c.state == granted && c.round == q.round && q.unbroken {
		return 0
	}
	var before, after int64
	// Nearly every caller is near one end, so walk in from both.
	for first, last := q.front, q.back; first != nil && first.waiter.arrival < c.waiter.arrival; first, last = first.next, last.prev {
		if c.state != granted && last.waiter.arrival < c.waiter.arrival {
			return max(q.total-after, 0)
		}
		if c.state != granted || first.state != granted {
			before = arithmetic.SaturatingAdd(before, first.cost)
		}
		after = arithmetic.SaturatingAdd(after, last.cost)
	}
	return before
}

// withHeadroom adds what a larger quota has beyond the oldest waiter's. They share the
// key's use, so spending that part would leave the waiter no room under its own.
func (q *queue) withHeadroom(reserved, capacity int64) int64 {
	if reserved == 0 {
		return 0
	}
	return arithmetic.SaturatingAdd(reserved, max(capacity-q.front.capacity, 0))
}

// isHead reports whether every claim before c is parked.
func (q *queue) isHead(c *Claim) bool {
	for c = c.prev; c != nil; c = c.prev {
		if c.state != parked {
			return false
		}
	}
	return true
}

// largestGrant bounds how many waiters go at once, since each may have to look past the others.
const largestGrant = 1024

// advance wakes the head, and with it as many as are known to fit. While granted
// claims lead the queue it does nothing: the last of them will call it again.
func (q *queue) advance(asOf int64) {
	left, head := q.remaining, q.front
	if left == unknown {
		left = 0
	}
	for ; head != nil && head.state == parked; head = head.next {
		left = max(left-head.cost, 0)
	}
	if head == nil || head.state == granted {
		return
	}
	q.remaining = unknown
	q.round++
	q.unbroken = head == q.front
	woken := 0
	for c := head; c != nil && c.cost <= left && woken < largestGrant; c = c.next {
		left -= c.cost
		q.unbroken = q.unbroken && c.state != parked
		if c.state == short {
			c.state, c.round = granted, q.round
			c.waiter.wake(asOf)
			woken++
		}
	}
	if woken == 0 {
		head.waiter.wake(asOf)
	}
}
