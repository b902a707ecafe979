// Package waitqueue keeps a limiter's waiters in order: by priority, and then by arrival. It says
// how much a take must leave for those before it, and whose turn it is to try again.
//
// A [Waiter] has a claim on each of its keys, which joins that key's queue when the waiter is first
// short of it. All queues have the same order, so the first waiter is held up by nobody: there is no deadlock.
package waitqueue

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Queues has a queue for each key and period with waiters. The zero value is empty.
type Queues struct {
	Shared bool // other limiters can change the keys; set before use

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

// Reserved returns what a take, under a quota of the given capacity, must leave
// for the key's waiters of its own priority or higher.
func (qs *Queues) Reserved(key string, per time.Duration, capacity int64, priority int) int64 {
	if qs.Empty() {
		return 0
	}
	s := qs.shard(key)
	if s.count.Load() == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.findLocked(key, per)
	if q == nil {
		return 0
	}
	// Nothing tells the head that another limiter has reset or refunded the key, and
	// new callers must not queue behind a wait that is long over.
	if head := q.head(); qs.Shared && head != nil {
		head.waiter.recheck()
	}
	return q.withHeadroom(q.claims.costBefore(rank{priority, math.MaxUint64}), capacity)
}

// Wake has the first waiters of a key try again, since it has changed.
func (qs *Queues) Wake(key string, now int64) {
	s := qs.shard(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.byKey[key] {
		q.advance(now)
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
