package shared

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
)

const (
	failuresToOpen = 3 // with no write between them
	probeInterval  = 200 * time.Millisecond
)

// A breaker judges a queue's server. While it is open no call waits, until a write in
// the background succeeds. A read proves nothing, since writes may still fail.
type breaker struct {
	queue  *queue
	prober *weaktimer.Timer

	failing atomic.Bool // failures is not 0

	tried    bool // a batch has been answered, or has timed out
	failures int
	wroteAt  int64
	cause    error // of the last failure
	open     bool
	canRead  bool // the server refuses writes itself, so it is still asked whom to deny

	// The probe is of the latest key asked for, so that one bad key cannot keep the breaker open.
	probeKey     *key
	probeLimiter *limiter
}

func (br *breaker) init(q *queue) { br.queue, br.prober = q, weaktimer.New(q, (*queue).probe) }

// admits reports whether the call is to be sent. It may make it one that only reads.
func (br *breaker) admits(c *call) bool {
	if !br.open || c.isProbe {
		return true
	}
	br.aimProbe(c.limiter, c.key)
	if br.canRead && c.op.Verb.Takes() {
		c.outage = br.cause
		return true
	}
	return br.canRead && (c.op.Verb == entry.Peek || c.op.Verb == entry.Reset) // a delete needs no memory
}

func (br *breaker) aimProbe(l *limiter, k *key) {
	if !k.isReadable { // a probe would write that name
		br.probeLimiter, br.probeKey = l, k
	}
}

// record takes the verdict on a batch.
func (br *breaker) record(b *batch, wrote bool, failure error, now int64) {
	br.tried = true
	if wrote {
		br.wroteAt = now
		br.close()
	}
	if failure == nil {
		return
	}
	refusal, _ := errors.AsType[notWritten](failure)
	br.cause, br.canRead = failure, refusal.canRead
	first := b.requests[0].call
	br.failures++
	br.failing.Store(true)
	// A server that has just taken somebody's write is not down, whatever befell this batch.
	if br.canRead || br.failures >= failuresToOpen && time.Duration(now-br.wroteAt) >= br.queue.timeout {
		br.open = true
		br.aimProbe(first.limiter, first.key)
		br.prober.Schedule(probeInterval)
	}
}

func (br *breaker) close() {
	if br.failures > 0 {
		br.failing.Store(false)
		br.queue.engine.flusher.Schedule(0)
	}
	br.failures, br.open, br.probeLimiter, br.probeKey = 0, false, nil, nil
}

// outage says why the server of k is down, if it is.
func (q *queue) outage(l *limiter, k *key) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.breaker.open {
		return nil
	}
	q.breaker.aimProbe(l, k)
	return q.breaker.cause
}

// isWell reports whether nothing has failed since the last write, and if not sees to a probe of k.
// A sum that meets a silent server is not sent again, so it should not be the one to find out.
func (q *queue) isWell(l *limiter, k *key) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	br := &q.breaker
	if br.failures > 0 && br.probeKey == nil {
		br.aimProbe(l, k)
		br.prober.Schedule(0)
	}
	return br.failures == 0
}

func (q *queue) probe() (again time.Duration) {
	q.mu.Lock()
	l, k := q.breaker.probeLimiter, q.breaker.probeKey
	if k != nil {
		l.background.Add(1) // first, so that a Close either waits for this or is seen by it
		defer l.background.Add(-1)
	}
	canProbe := k != nil && q.engine.limiters.Load() > 0
	if !canProbe { // so the next calls must find out for themselves
		q.breaker.close()
	}
	q.mu.Unlock()
	if !canProbe || q.sendProbe(l, k) {
		return 0
	}
	return probeInterval
}

// sendProbe writes to k, and closes the breaker unless that meets an outage. After a failover, k has another server.
func (q *queue) sendProbe(l *limiter, k *key) (isBack bool) {
	if q.server.OnProbe != nil {
		q.server.OnProbe(k.name)
	}
	err := l.callOnce(call{key: k, op: l.noOp(), isProbe: true})
	if err != nil && !l.closed.Load() {
		l.Report(err)
	}
	if isOutage(err) {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.breaker.close()
	return true
}
