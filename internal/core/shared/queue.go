package shared

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A queue gathers the calls to one server into batches. It never waits for a batch to fill, and
// has no goroutine when it has no work. Limiters with different timeouts have different queues,
// since a server can be down for one and not for the other.
type queue struct {
	engine  *Engine
	server  *Server
	timeout time.Duration

	mu         sync.Mutex // guards all below, and the lanes
	lanes      map[laneID]*lane
	running    []*batch
	answeredAt int64         // when the server last answered a batch; 0 if it never has
	roundTrip  time.Duration // of that batch
	crowded    bool          // that batch had several callers, or others beside it
	watchdog   watchdog
	breaker    breaker
}

// A lane has the calls that may share a batch.
type lane struct {
	laneID
	pending  []*call
	workers  int   // each has a batch under way, or is about to
	starting bool  // one is on its way to pending
	delayed  bool  // one will be started after the spacing
	crowded  bool  // its last batch had several callers
	sentAt   int64 // of its last batch

	busy map[string]bool // for an Updater, the keys in the batches under way
}

type laneID struct {
	driver driverID
	key    string // for a driver that takes one at a time
}

type driverID uint8

const (
	byJournal driverID = iota
	byUpdate
	byUpdateOfLocked // for the keys that somebody else has locked, so that only they wait
	bySwap
	byDelete
)

const (
	maxBatchSize = 1024
	usualWorkers = 2 // one batch is on the wire while the next gathers

	// A distant server gets more batches at once, evenly spaced, so that a call waits only a
	// part of a round trip. Beyond that they grow: more would only queue for connections.
	maxWorkers = 4
	minSpacing = time.Millisecond

	// To hand a batch to another goroutine costs about a fifth of a round trip on loopback. So a
	// lone caller carries it out itself, if the server is that near and has only just answered.
	nearRoundTrip = time.Millisecond
	justAnswered  = 10 * time.Millisecond
)

func (l *limiter) queueOf(k *key) *queue {
	s := l.engine.serverOf(k.name)
	if q := l.lastQueue.Load(); q != nil && q.server == s {
		return q
	}
	found, ok := s.queues.Load(l.Timeout)
	if !ok {
		found, _ = s.queues.LoadOrStore(l.Timeout, newQueue(l.engine, s, l.Timeout))
	}
	l.lastQueue.Store(found.(*queue))
	return found.(*queue)
}

func newQueue(e *Engine, s *Server, timeout time.Duration) *queue {
	q := &queue{engine: e, server: s, timeout: timeout, lanes: map[laneID]*lane{}}
	q.breaker.init(q)
	return q
}

func (q *queue) laneOf(c *call) laneID {
	switch s := q.server; {
	case s.Updater != nil && c.lockedSince() != 0:
		return laneID{driver: byUpdateOfLocked}
	case s.Updater != nil:
		return laneID{driver: byUpdate}
	case s.Journal != nil && c.seed == nil && !c.changesRate && entry.CanJournal(c.key.algorithm, &c.op):
		return laneID{driver: byJournal}
	case c.op.Verb == entry.Reset:
		return laneID{byDelete, c.key.name}
	}
	return laneID{bySwap, c.key.name} // so this process never races itself
}

// width is how many batches a lane can have under way.
func (q *queue) width(ln *lane) int {
	switch {
	case ln.driver == byUpdate:
		return maxWorkers - 1 // the last connection is for the keys that are locked
	case ln.driver != byJournal:
		return 1
	case q.server.Connections > 0:
		return min(q.server.Connections, maxWorkers)
	}
	return maxWorkers
}

// add sends the calls, or fails them if the server is down. If it may, it carries out their batch itself.
func (q *queue) add(calls []*call, mayRunInline bool) {
	var refused []*call
	q.mu.Lock()
	outage := q.breaker.cause
	var last *lane
	for _, c := range calls {
		if !q.breaker.admits(c) {
			refused = append(refused, c)
			continue
		}
		if id := q.laneOf(c); last == nil || last.laneID != id {
			if last != nil {
				q.dispatchLocked(last, false)
			}
			last, mayRunInline = q.laneLocked(id), mayRunInline && last == nil
		}
		last.pending = append(last.pending, c)
	}
	switch now := calls[0].exchange.sentAt; {
	case last == nil:
	case mayRunInline && q.server.Inline && last.workers == 0 && len(q.running) == 0 && !q.crowded &&
		q.roundTrip < nearRoundTrip && time.Duration(now-q.answeredAt) < justAnswered:
		last.workers++
		if q.runBatchLocked(last, now, true) {
			last.workers--
			q.dispatchLocked(last, false)
		}
	case !last.busy[calls[0].key.name]: // or else the batch that has the key comes for it
		q.dispatchLocked(last, false)
	}
	q.mu.Unlock()
	for _, c := range refused {
		c.failUnsent(outage)
	}
}

func (q *queue) laneLocked(id laneID) *lane {
	ln := q.lanes[id]
	if ln == nil {
		ln = &lane{laneID: id}
		if q.server.Updater != nil {
			ln.busy = map[string]bool{}
		}
		q.lanes[id] = ln
	}
	return ln
}

// dispatchLocked sees to it that a worker comes for the lane's calls, and forgets a key's lane that has none.
func (q *queue) dispatchLocked(ln *lane, spaced bool) {
	switch {
	case len(ln.pending) == 0:
		if ln.workers == 0 && ln.key != "" {
			delete(q.lanes, ln.laneID)
		}
	case ln.starting || ln.workers >= q.width(ln):
	case ln.workers < usualWorkers || spaced:
		ln.workers++
		ln.starting = true
		go q.work(ln)
	case !ln.delayed:
		ln.delayed = true
		time.AfterFunc(max(min(q.roundTrip/maxWorkers, q.step()), minSpacing), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			ln.delayed = false
			q.dispatchLocked(ln, time.Duration(clock.Now()-ln.sentAt) >= minSpacing)
		})
	}
}

// work carries out the lane's batches until it has no more.
func (q *queue) work(ln *lane) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		q.gatherLocked(ln)
		if !ln.hasWork() {
			break
		}
		if !q.runBatchLocked(ln, clock.Now(), false) {
			return
		}
	}
	ln.workers--
	if len(ln.pending) == 0 {
		q.dispatchLocked(ln, false)
	}
}

// gatherLocked yields, without the lock, for as long as that brings more calls. A worker
// is scheduled ahead of the callers that are ready to run, and would leave without them.
func (q *queue) gatherLocked(ln *lane) {
	const mostYields = 4
	hasCompany := ln.crowded || q.crowded && ln.key == ""
	for i, before := 0, -1; hasCompany && i < mostYields && len(ln.pending) > before; i++ {
		before, ln.starting = len(ln.pending), true
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
	ln.starting = false
}

// runBatchLocked lets go of the lock meanwhile. It reports whether its caller is still the lane's worker.
func (q *queue) runBatchLocked(ln *lane, now int64, inline bool) (stillWorker bool) {
	b := newBatch(q, ln, now, inline)
	ln.take(b)
	ln.sentAt = now
	q.watchLocked(b)
	if len(ln.pending) > 0 && ln.busy == nil {
		q.dispatchLocked(ln, false)
	}
	q.mu.Unlock()
	b.run()
	now = clock.Now()
	q.mu.Lock()
	if !q.unwatchLocked(b) { // it has timed out, and its callers have gone
		return false
	}
	q.concludeLocked(b, now)
	pause := b.pause
	q.mu.Unlock()
	b.answer(now)
	q.mu.Lock()
	if pause > 0 {
		time.AfterFunc(pause, func() { q.work(ln) })
	}
	return pause == 0
}

// concludeLocked notes what a batch that is over says of its server.
func (q *queue) concludeLocked(b *batch, now int64) {
	for i := range b.items {
		delete(b.lane.busy, b.items[i].key.name)
	}
	wrote, failure := b.verdict()
	q.breaker.record(b, wrote, failure, now)
	if failure == nil {
		q.answeredAt, q.roundTrip = now, time.Duration(now-b.sentAt)
		q.watchdog.noteAnswer(b, now)
	}
	b.lane.crowded = b.requests[0].call.exchange != b.requests[len(b.requests)-1].call.exchange
	q.crowded = b.lane.crowded || len(q.running) > 0 || len(b.lane.pending) > 0
}

// hasWork reports whether take would find any calls.
func (ln *lane) hasWork() bool {
	return ln.busy == nil && len(ln.pending) > 0 || ln.busy != nil && len(ln.split(nil)) < len(ln.pending)
}

// take moves pending calls to the batch.
func (ln *lane) take(b *batch) {
	rest := ln.split(b.add)
	clear(ln.pending[copy(ln.pending, rest):])
	ln.pending = ln.pending[:len(rest)]
	if ln.busy != nil {
		for i := range b.items {
			ln.busy[b.items[i].key.name] = true
		}
	}
}

// split passes to take, unless that is nil, the calls that can go now, and returns the others. The calls
// of one exchange stay together. A key is in one transaction at a time, which would only wait for the other's locks.
func (ln *lane) split(take func(*call)) (rest []*call) {
	var passedOver map[string]bool // no later call may overtake on these keys
	isHeldUp := func(c *call) bool { return ln.busy[c.key.name] || passedOver[c.key.name] }
	calls := ln.pending
	for taken := 0; len(calls) > 0 && taken < maxBatchSize; {
		n := 1
		for n < len(calls) && calls[n].exchange == calls[0].exchange {
			n++
		}
		run := calls[:n]
		calls = calls[n:]
		if len(ln.busy) > 0 && slices.ContainsFunc(run, isHeldUp) {
			for _, c := range run {
				if !ln.busy[c.key.name] {
					if passedOver == nil {
						passedOver = map[string]bool{}
					}
					passedOver[c.key.name] = true
				}
			}
			rest = append(rest, run...)
			continue
		}
		taken += n
		for i := 0; i < n && take != nil; i++ {
			take(run[i])
		}
	}
	return append(rest, calls...)
}
