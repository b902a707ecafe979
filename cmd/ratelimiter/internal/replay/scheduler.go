package replay

import (
	"container/heap"
	"iter"
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// A scheduler moves the log's clock, and runs what falls due on the way: the ends of
// responses, and requests that a rule holds.
//
// A held request is a real call of the engine, asleep in a coroutine. So the limiter's own
// queue decides its fate, only one thing runs at a time, and every replay comes out the same.
type scheduler struct {
	now    atomic.Int64 // the janitor reads it too
	timers timers

	running *coroutine
	asleep  []*coroutine // in the order of their arrival
	idle    []*coroutine
}

type coroutine struct {
	task   func()
	resume func() (asleep, ok bool)
	yield  func(asleep bool) bool
	stop   func()

	until  int64
	signal <-chan struct{}
}

// Now implements [memory.Clock].
func (s *scheduler) Now() time.Time { return time.Unix(0, s.now.Load()) }

// Sleep implements [memory.Clock].
func (s *scheduler) Sleep(until time.Time, wake <-chan struct{}) {
	c := s.running
	c.until, c.signal = until.UnixNano(), wake
	c.yield(true)
	select {
	case <-wake:
	default:
	}
}

// start runs task until it ends or sleeps.
func (s *scheduler) start(task func()) {
	var c *coroutine
	if n := len(s.idle); n > 0 {
		c, s.idle = s.idle[n-1], s.idle[:n-1]
	} else {
		c = new(coroutine)
		c.resume, c.stop = iter.Pull(func(yield func(bool) bool) {
			c.yield = yield
			c.task()
			for yield(false) {
				c.task()
			}
		})
	}
	c.task = task
	if s.run(c) {
		s.asleep = append(s.asleep, c)
	}
}

func (s *scheduler) run(c *coroutine) (asleep bool) {
	s.running = c
	asleep, _ = c.resume()
	if !asleep {
		s.idle = append(s.idle, c)
	}
	return asleep
}

// at has task run when the clock reaches the given time.
func (s *scheduler) at(when int64, task func()) { heap.Push(&s.timers, timer{when, task}) }

// advance runs all that is due up to the given time, in order, and leaves the clock there.
func (s *scheduler) advance(to int64) {
	for {
		i, due := s.nextToWake()
		switch {
		case len(s.timers) > 0 && s.timers[0].at <= min(due, to):
			t := heap.Pop(&s.timers).(timer)
			s.now.Store(t.at)
			t.task()
		case i >= 0 && due <= to:
			s.now.Store(due)
			if !s.run(s.asleep[i]) {
				s.asleep = slices.Delete(s.asleep, i, i+1)
			}
		default:
			s.now.Store(to)
			return
		}
	}
}

// nextToWake returns an index of asleep, or -1.
func (s *scheduler) nextToWake() (index int, due int64) {
	index, due = -1, math.MaxInt64
	for i, c := range s.asleep {
		if len(c.signal) > 0 || c.until <= s.now.Load() {
			return i, s.now.Load()
		}
		if index < 0 || c.until < due {
			index, due = i, c.until
		}
	}
	return index, due
}

// stop lets every held request finish, and ends the coroutines.
func (s *scheduler) stop() {
	s.advance(math.MaxInt64)
	for _, c := range s.idle {
		c.stop()
	}
}

type timer struct {
	at   int64
	task func()
}

// timers is a heap, soonest first.
type timers []timer

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }
func (h timers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timers) Push(t any)        { *h = append(*h, t.(timer)) }

func (h *timers) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}
