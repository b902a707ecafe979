package shared

import (
	"fmt"
	"math"
	"runtime"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// This file writes the outboxes for which no caller waits: on a timer, and at Close.

// The flusher has so many flushes under way. It is few enough that a server can
// answer those of a whole fleet within a timeout, since one that times out may be lost.
const mostFlushes = 512

// A listing is a key that had an outbox when the shards were read.
type listing struct {
	key      *key
	limiter  *limiter
	dueAt    int64
	interval time.Duration
}

func (e *Engine) listOutboxes(keep func(listing) bool) (list []listing) {
	for i := range e.shards {
		s := &e.shards[i]
		s.mu.Lock()
		for k := range s.withOutbox {
			if each := (listing{k, k.outbox.limiter, k.outbox.dueAt, k.outbox.interval}); keep(each) {
				list = append(list, each)
			}
		}
		s.mu.Unlock()
	}
	return list
}

// scheduleFlush also keeps the engine alive until then, in case its limiter is dropped without a Close.
func (e *Engine) scheduleFlush(due, now int64) {
	e.flusher.Schedule(time.Duration(due - now))
	if time.Duration(now-e.keptAt.Load()) > longestInterval {
		e.keptAt.Store(now)
		time.AfterFunc(3*longestInterval, func() { runtime.KeepAlive(e) })
	}
}

// flushDue leaves out the servers that have failed. Their probes will call it again.
func (e *Engine) flushDue() (again time.Duration) {
	if e.limiters.Load() == 0 {
		return 0
	}
	if e.flushing.Swap(true) {
		return 10 * time.Millisecond
	}
	defer e.flushing.Store(false)
	now, next := clock.Now(), int64(math.MaxInt64)
	due := e.listOutboxes(func(each listing) bool {
		isDue := each.dueAt-int64(each.interval/5) <= now // those that nearly are go too, in the same batches
		if !isDue {
			next = min(next, each.dueAt)
		}
		return isDue
	})
	flushListed(due, func(each listing) bool {
		each.limiter.reportDropped()
		return each.limiter.queueOf(each.key).isWell(each.limiter, each.key)
	})
	if n := e.outboxes.Load(); n > 0 {
		retry := probeInterval + time.Duration(n)*10*time.Microsecond // a pass in an outage costs about a twentieth of that
		return max(min(retry, time.Duration(next-clock.Now())), 1)
	}
	return 0
}

// flushListed flushes each that should be when its turn comes. It returns how many
// flushes failed and left no outbox, since they may have arrived.
func flushListed(list []listing, should func(listing) bool) (unconfirmed int) {
	var underWay []*flush
	awaitOldest := func() {
		f := underWay[0]
		underWay = underWay[1:]
		<-f.done
		if f.err != nil {
			k := f.key.lock()
			defer k.unlock()
			if k.outbox == nil {
				unconfirmed++
			}
		}
	}
	var again []listing
	for round := range 2 {
		for _, each := range list {
			for len(underWay) >= mostFlushes {
				awaitOldest()
			}
			if !should(each) {
				continue
			}
			f, hasAll, _ := each.limiter.joinFlush(each.key)
			if f != nil {
				underWay = append(underWay, f)
			}
			if !hasAll && round == 0 {
				again = append(again, each)
			}
		}
		for len(underWay) > 0 {
			awaitOldest()
		}
		list = again
	}
	return unconfirmed
}

func (l *limiter) reportDropped() {
	if l.dropped.Load() == 0 {
		return
	}
	if n := l.dropped.Swap(0); n > 0 {
		l.Report(fmt.Errorf("%w: the outbox is full, and has dropped the charges of %d keys", entry.ErrFull, n))
	}
}

func (l *limiter) longestClose() time.Duration { return 20 * min(l.Timeout, time.Hour) }

// awaitBackground is short, since each exchange ends with its batch.
func (l *limiter) awaitBackground() {
	for began := time.Now(); l.background.Load() > 0 && time.Since(began) < l.longestClose(); {
		time.Sleep(time.Millisecond)
	}
}

// flushAtClose tries even a server that was down, once, since no probe will.
func (l *limiter) flushAtClose() {
	deadline := clock.Now() + int64(l.longestClose())
	l.awaitBackground() // which may add to an outbox
	l.reportDropped()
	probed := map[*queue]bool{}
	sharesKeys := func(each listing) bool { return each.limiter.Prefix == l.Prefix }
	lost := flushListed(l.engine.listOutboxes(sharesKeys), func(each listing) bool {
		if clock.Now() >= deadline {
			return false
		}
		q := each.limiter.queueOf(each.key)
		if !q.isWell(l, each.key) && !probed[q] {
			probed[q] = true
			q.sendProbe(l, each.key)
		}
		return q.isWell(l, each.key)
	})
	lost += len(l.engine.listOutboxes(func(each listing) bool { return each.limiter == l }))
	if lost > 0 {
		l.Report(fmt.Errorf("%w: closed before the charges and blocks of %d keys could be written", backend.ErrUnwritten, lost))
	}
}
