package remote

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	maxBatchSize = 1024
	usualWorkers = 2 // one batch is on the wire while the next gathers

	// A distant server gets more batches in flight, evenly spaced, so that an item waits
	// only a part of a round trip. Beyond that they grow: more would only queue for the
	// client's connections.
	maxWorkers = 4
	minSpacing = time.Millisecond

	// idleTimeout is how long an idle worker stays, since a new one has to grow its stack.
	idleTimeout = 20 * time.Millisecond
)

// A Batcher lets concurrent callers share a round trip. It never waits for a
// batch to fill, and has no goroutine when it has no work.
type Batcher[T any] struct {
	flush func([]T)
	limit int           // of workers
	wake  chan struct{} // a token for each worker that was called out of idleness

	mu            sync.Mutex
	queue         []T
	due           bool // the queue has an item that should go now
	shared        bool // the last batch had several items
	starting      int  // workers on their way to the queue
	workers, idle int
	running       []*time.Time // when each batch under way began
	roundTrip     time.Duration
	overdue       *time.Timer
	armed         bool
}

// NewBatcher returns a Batcher that passes items to flush, on other goroutines. It
// has no more batches under way than the client has connections.
func NewBatcher[T any](flush func([]T), connections int) *Batcher[T] {
	return &Batcher[T]{flush: flush, limit: min(max(connections, 1), maxWorkers), wake: make(chan struct{}, maxWorkers)}
}

// GiveUp stops counting the batches that have been under way for so long, so that
// they keep no other from being sent.
func (b *Batcher[T]) GiveUp(age time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := len(b.running)
	b.running = slices.DeleteFunc(b.running, func(began *time.Time) bool { return time.Since(*began) >= age })
	b.workers -= before - len(b.running)
	if len(b.queue) > 0 {
		b.dispatchLocked(false)
	}
}

// Add sends item with the next batch.
func (b *Batcher[T]) Add(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, item)
	b.dispatchLocked(false)
}

// AddLater is Add for an item that can wait a moment for others to go with.
func (b *Batcher[T]) AddLater(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, item)
	b.armLocked()
}

// dispatchLocked sees to it that a worker comes for the queue.
func (b *Batcher[T]) dispatchLocked(overdue bool) {
	b.due = true
	switch {
	case b.starting > 0:
	case b.idle > 0:
		b.idle--
		b.starting++
		b.wake <- struct{}{}
	case b.workers < b.limit && (b.workers < usualWorkers || overdue):
		b.workers++
		b.starting++
		go b.work()
	case b.workers < b.limit:
		b.armLocked()
	}
}

func (b *Batcher[T]) armLocked() {
	delay := max(b.roundTrip/maxWorkers, minSpacing)
	switch {
	case b.armed:
	case b.overdue != nil:
		b.overdue.Reset(delay)
	default:
		b.overdue = time.AfterFunc(delay, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.armed = false
			if len(b.queue) > 0 {
				b.dispatchLocked(true)
			}
		})
	}
	b.armed = true
}

// gatherLocked reports whether a batch is due. It first yields, without the lock, to the callers
// that are ready to run. A worker is scheduled ahead of them, so it would leave with only the first.
func (b *Batcher[T]) gatherLocked() bool {
	if b.due && b.shared {
		b.starting++ // so that they call no other worker
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
		b.starting--
	}
	return b.due
}

func (b *Batcher[T]) takeLocked() []T {
	n := min(len(b.queue), maxBatchSize)
	batch := b.queue[:n:n]
	b.queue, b.shared = b.queue[n:], n > 1
	if len(b.queue) > 0 {
		b.dispatchLocked(false)
		return batch
	}
	b.queue, b.due = make([]T, 0, n), false
	if b.armed {
		b.armed = false
		b.overdue.Stop()
	}
	return batch
}

func (b *Batcher[T]) work() {
	idleTimer := time.NewTimer(idleTimeout)
	defer idleTimer.Stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	for began := new(time.Time); ; {
		b.starting--
		for b.gatherLocked() {
			batch := b.takeLocked()
			*began = time.Now()
			b.running = append(b.running, began)
			b.mu.Unlock()
			b.flush(batch)
			if len(batch) > 1 {
				runtime.Gosched() // lets the callers just answered join the next batch
			}
			b.mu.Lock()
			i := slices.Index(b.running, began)
			if i < 0 { // it was given up
				return
			}
			b.running, b.roundTrip = slices.Delete(b.running, i, i+1), time.Since(*began)
		}
		if b.workers > usualWorkers || !b.idleLocked(idleTimer) {
			b.workers--
			return
		}
	}
}

// idleLocked waits, without the lock, and reports whether the worker was called.
func (b *Batcher[T]) idleLocked(idleTimer *time.Timer) bool {
	b.idle++
	b.mu.Unlock()
	idleTimer.Reset(idleTimeout)
	select {
	case <-b.wake:
		b.mu.Lock()
		return true
	case <-idleTimer.C:
	}
	b.mu.Lock()
	if b.idle == 0 { // it was called at the same moment
		<-b.wake
		return true
	}
	b.idle--
	return false
}
