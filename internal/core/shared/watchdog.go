package shared

import (
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// A watchdog gives up each batch of a queue at its deadline, which is the timeout after it was sent.
// A deadline moves only while the server shows that it is getting there, or this process is held up.
// To notice that it is, the watchdog looks in short steps.
type watchdog struct {
	timer *time.Timer
	dueAt int64 // of the next look; 0 if there is none

	// Of the batches that were answered since the last look: when the oldest was sent, and answered.
	oldestSentAt, oldestAnsweredAt int64
}

const (
	stepsPerTimeout = 10

	// A batch shows no progress while it waits for a connection, or for a new one's handshake.
	// So it has up to so many timeouts while others are answered, and a journal's first has two.
	timeoutsWhileOthersAnswer = 8
)

func (q *queue) step() time.Duration { return max(q.timeout/stepsPerTimeout, 1) }

func (q *queue) watchLocked(b *batch) {
	b.deadline, b.index = arithmetic.SaturatingAdd(b.sentAt, q.timeout), len(q.running)
	if q.server.Journal != nil && !q.breaker.tried {
		b.deadline = arithmetic.SaturatingAdd(b.deadline, q.timeout)
	}
	q.running = append(q.running, b)
	if q.watchdog.dueAt == 0 {
		q.lookAfterLocked(b.sentAt, q.step())
	}
}

// unwatchLocked reports whether the batch was still under way.
func (q *queue) unwatchLocked(b *batch) bool {
	if b.index < 0 {
		return false
	}
	last := len(q.running) - 1
	q.running[b.index] = q.running[last]
	q.running[b.index].index = b.index
	q.running, b.index = slices.Delete(q.running, last, last+1), -1
	return true
}

func (w *watchdog) noteAnswer(b *batch, now int64) {
	if w.oldestAnsweredAt == 0 || b.sentAt <= w.oldestSentAt {
		w.oldestSentAt, w.oldestAnsweredAt = b.sentAt, now
	}
}

func (q *queue) lookAfterLocked(now int64, wait time.Duration) {
	w := &q.watchdog
	w.dueAt = arithmetic.SaturatingAdd(now, wait)
	if w.timer == nil {
		w.timer = time.AfterFunc(wait, q.look)
	} else {
		w.timer.Reset(wait)
	}
}

func (q *queue) look() {
	runtime.Gosched() // a goroutine that the network has woken queues for a CPU as this does
	q.mu.Lock()
	now, w := clock.Now(), &q.watchdog
	var heldUp time.Duration
	if late := time.Duration(now - w.dueAt); late > max(q.step(), 5*time.Millisecond) {
		heldUp = late + q.step()*2/3 // it must count a little, or a busy process would never see an outage
	}
	var expired []*batch
	next := int64(math.MaxInt64)
	for _, b := range q.running {
		b.deadline = max(arithmetic.SaturatingAdd(b.deadline, heldUp), arithmetic.SaturatingAdd(q.lastProgressLocked(b), q.timeout))
		if b.deadline <= now {
			expired = append(expired, b)
		} else {
			next = min(next, b.deadline)
		}
	}
	w.dueAt, w.oldestAnsweredAt = 0, 0
	if len(expired) < len(q.running) {
		q.lookAfterLocked(now, min(q.step(), time.Duration(next-now)))
	}
	var behind []*call
	for _, b := range expired {
		behind = append(behind, q.abandonLocked(b, now)...)
	}
	q.mu.Unlock()

	for _, b := range expired {
		b.answerTimedOut()
	}
	for _, c := range behind {
		c.failUnsent(errTimeout)
	}
}

// lastProgressLocked is when the server last showed that it is working towards b. An answer to
// an earlier batch shows that, since b may be queued behind it.
func (q *queue) lastProgressLocked(b *batch) int64 {
	at := b.attempt.heardAt.Load()
	if w := &q.watchdog; w.oldestAnsweredAt != 0 && w.oldestSentAt <= b.sentAt {
		at = max(at, w.oldestAnsweredAt)
	}
	if q.server.IsSingle {
		at = max(at, min(q.answeredAt, arithmetic.SaturatingAdd(b.sentAt, min(q.timeout, time.Hour)*(timeoutsWhileOthersAnswer-1))))
	}
	return at
}

// abandonLocked leaves b to its worker, which the lane no longer counts. It returns the calls that
// wait behind b, unless the journal is answering other batches and so will take them in a moment.
func (q *queue) abandonLocked(b *batch, now int64) (behind []*call) {
	ln := b.lane
	q.unwatchLocked(b)
	for i := range b.items {
		delete(ln.busy, b.items[i].key.name)
	}
	q.breaker.record(b, false, errTimeout, now)
	if ln.driver != byJournal || time.Duration(now-q.answeredAt) >= q.timeout {
		behind, ln.pending = ln.pending, nil
	}
	ln.workers--
	q.dispatchLocked(ln, false)
	return behind
}
