package ratelimiter

import "sync/atomic"

// WithPriority returns a Bucket for the same key whose calls go before those of a lower
// priority; the default is 0. Its waiters are served first, and its takes leave no room for lower
// waiters, which can therefore starve. The order holds within one limiter. A call with several
// charges has the highest of their priorities that is not 0.
func (b Bucket) WithPriority(p int) Bucket {
	if b.l != nil {
		b.l = b.l.at(p)
	}
	return b
}

// prioritized is a limiter with a priority, so that a Bucket holds both in one word.
type prioritized struct {
	*BucketLimiter
	priority int
}

// priorities keeps the first that a limiter has been given, so that a program with a few allocates none for a call.
type priorities struct {
	usual  prioritized
	others [16]atomic.Pointer[prioritized]
}

func (l *BucketLimiter) at(priority int) *prioritized {
	if priority == 0 {
		return &l.priorities.usual
	}
	others := l.priorities.others[:]
	for i := range others {
		if others[i].Load() == nil {
			others[i].CompareAndSwap(nil, &prioritized{l, priority})
		}
		if p := others[i].Load(); p.priority == priority {
			return p
		}
	}
	return &prioritized{l, priority}
}
