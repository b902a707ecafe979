package remote

import (
	"runtime"
	"sync"
	"time"
)

const (
	largestBatch = 256
	usualWorkers = 2 // one batch is on the wire while the next gathers

	// patience is how long an item waits for a worker before it gets a new one.
	// So a distant server has more batches in flight, and a stuck one holds up nobody else.
	patience = time.Millisecond

	// linger is how long an idle worker stays, since a new one has to grow its stack.
	linger = 20 * time.Millisecond
)

// A Batcher lets concurrent callers share a round trip. It never waits for a
// batch to fill, and has no goroutine when it has no work.
type Batcher[T any] struct {
	flush func([]T)
	wake  chan struct{} // a token for each worker that was called out of idleness

	mu            sync.Mutex
	queue         []T
	due           bool // the queue has an item that should go now
	coming        int  // workers on their way to the queue
	workers, idle int
	overdue       *time.Timer
	armed         bool
}

// NewBatcher returns a Batcher that passes items to flush, on other goroutines.
func NewBatcher[T any](flush func([]T)) *Batcher[T] {
	return &Batcher[T]{flush: flush, wake: make(chan struct{}, usualWorkers)}
}

// Add sends item with the next batch.
func (b *Batcher[T]) Add(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, item)
	b.callLocked(false)
}

// AddLater is Add for an item that can wait a moment for others to go with.
func (b *Batcher[T]) AddLater(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, item)
	b.armLocked()
}

// callLocked sees to it that a worker comes for the queue.
func (b *Batcher[T]) callLocked(overdue bool) {
	switch b.due = true; {
	case b.coming > 0:
	case b.idle > 0:
		b.idle--
		b.coming++
		b.wake <- struct{}{}
	case b.workers < usualWorkers || overdue:
		b.workers++
		b.coming++
		go b.work()
	default:
		b.armLocked()
	}
}

func (b *Batcher[T]) armLocked() {
	switch {
	case b.armed:
	case b.overdue != nil:
		b.overdue.Reset(patience)
	default:
		b.overdue = time.AfterFunc(patience, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.armed = false; len(b.queue) > 0 {
				b.callLocked(true)
			}
		})
	}
	b.armed = true
}

func (b *Batcher[T]) takeLocked() []T {
	n := min(len(b.queue), largestBatch)
	batch := b.queue[:n:n]
	if b.queue = b.queue[n:]; len(b.queue) > 0 {
		b.callLocked(false)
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
	bored := time.NewTimer(linger)
	defer bored.Stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		for b.coming--; b.due; b.mu.Lock() {
			batch := b.takeLocked()
			b.mu.Unlock()
			if b.flush(batch); len(batch) > 1 {
				runtime.Gosched() // lets the callers just answered join the next batch
			}
		}
		if b.workers > usualWorkers || !b.restLocked(bored) {
			b.workers--
			return
		}
	}
}

// restLocked waits, without the lock, and reports whether the worker was called.
func (b *Batcher[T]) restLocked(bored *time.Timer) bool {
	b.idle++
	b.mu.Unlock()
	bored.Reset(linger)
	select {
	case <-b.wake:
		b.mu.Lock()
		return true
	case <-bored.C:
	}
	b.mu.Lock()
	if b.idle == 0 { // it was called at the same moment
		<-b.wake
		return true
	}
	b.idle--
	return false
}
