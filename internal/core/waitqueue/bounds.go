package waitqueue

import (
	"context"
	"sync/atomic"
	"time"
)

// Bounds limit a set of waits, such as the requests that one middleware holds. A
// wait that would break them ends in a plain denial, with no error.
type Bounds struct {
	MaxWait    time.Duration
	MaxWaiting int

	waiting atomic.Int64
}

// A BoundedContext carries bounds to the core's WaitAll.
type BoundedContext struct {
	context.Context
	*Bounds

	// OnWait, unless nil, is called once the bounds have let the call wait.
	OnWait func()
}

// Enter takes one of the MaxWaiting places, and returns how many are now taken.
func (b *Bounds) Enter() (waiting int, ok bool) {
	for {
		n := b.waiting.Load()
		if n >= int64(b.MaxWaiting) {
			return 0, false
		}
		if b.waiting.CompareAndSwap(n, n+1) {
			return int(n + 1), true
		}
	}
}

// Exit gives the place back.
func (b *Bounds) Exit() { b.waiting.Add(-1) }

// A Backlog is one key's queue as a newcomer finds it.
type Backlog struct {
	Ahead, Cost int64
	Capacity    int
	Refill      time.Duration // 0 if room comes back at no known rate
	ResetAfter  time.Duration
}

// Admits reports whether the key's limit could let the newcomer through in MaxWait.
// Beyond what the steady rate serves, it will be in time only if a burst comes back
// too. Such waiters get only half of the places, so that they keep no other key's out.
func (b *Bounds) Admits(key Backlog, waiting int) bool {
	if key.Refill == 0 {
		return key.Ahead < int64(key.Capacity) || waiting <= b.MaxWaiting/2
	}
	steady := float64(key.Capacity) * float64(b.MaxWait) / float64(key.Refill)
	if float64(key.Ahead) > steady && key.ResetAfter > b.MaxWait && waiting > b.MaxWaiting/2 {
		return false
	}
	return float64(key.Ahead)+float64(key.Cost) <= steady+float64(key.Capacity)
}
