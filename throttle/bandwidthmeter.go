package throttle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

const (
	// A stream waits for so much of the rate at a time. Less would cost more calls, and more would be jerky.
	quantumTime = 10 * time.Millisecond

	// A stream that has moved so much pays ahead, or a call for each buffer would set its speed.
	// It starts sooner if the storage is a round trip away.
	bulkBytes         = 4 << 20
	distantBulkBytes  = 128 << 10
	shortestRoundTrip = 20 * time.Microsecond

	// A stream that has waited so often asks for a whole quantum, however small its buffer.
	// Waiters take turns, so they share evenly only if their turns are of one size.
	waitsUntilQuantum = 2
	shortestWait      = 50 * time.Microsecond

	// What was paid ahead is refunded after so long, since a stream has no Close.
	creditLife = 50 * time.Millisecond
)

var errCannotCountBytes = fmt.Errorf("throttle: %w: an in-flight limit or a Cloner cannot count bytes; use a token bucket", errors.ErrUnsupported)

// A meter charges the bytes of one stream. Only its timer uses it from another goroutine.
type meter struct {
	ctx    context.Context
	bucket ratelimiter.Bucket

	quantum    int  // 0 until the limit is known
	steady     bool // it is a token bucket
	remaining  int  // as the limiter last said
	untilBulk  int  // bytes to move before it pays ahead
	lastCredit int  // as end left it, so that portion needs no lock
	timer      *time.Timer

	mu      sync.Mutex         // guards the rest; never held across a wait or I/O
	taken   ratelimiter.Result // the latest take
	used    int                // how much of it has moved
	credit  int                // how much of it may still move
	waits   int
	moving  bool // between begin and end, when it is not yet known what to refund
	expired bool
}

// ready says why no bytes can move, if none can. Its first call learns the limit.
func (m *meter) ready() error {
	if err := m.ctx.Err(); err != nil || m.quantum > 0 {
		return err
	}
	algorithm := m.bucket.Algorithm()
	if m.bucket != (ratelimiter.Bucket{}) && (algorithm == nil || backend.IsInFlight(algorithm)) {
		return errCannotCountBytes
	}
	start := time.Now()
	r, err := m.bucket.Peek(m.ctx)
	if err != nil {
		return err
	}
	if m.untilBulk = bulkBytes; time.Since(start) >= shortestRoundTrip {
		m.untilBulk = distantBulkBytes
	}
	// Most of the burst is left to fill while the stream is busy or late, so that no rate is lost.
	share := min(float64(quantumTime)/float64(r.Per), 0.25)
	m.quantum = max(int(float64(r.Limit)*share), 1)
	m.steady, m.remaining = backend.IsTokenBucket(algorithm), r.Remaining
	return nil
}

// portion is the most that begin is likely to grant.
func (m *meter) portion() int {
	if m.lastCredit > 0 {
		return m.lastCredit
	}
	return max(m.quantum, m.remaining)
}

// begin pays for at least one byte and at most want. Unless it fails, end must follow.
func (m *meter) begin(want int) (paid int, err error) {
	m.mu.Lock()
	credit, lastUsed, waits := m.credit, m.used, m.waits
	m.moving = credit > 0
	m.mu.Unlock()
	if credit > 0 {
		return min(want, credit), nil
	}

	taken, waited, err := m.take(want, lastUsed, waits)
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.taken, m.used, m.credit, m.moving, m.expired = taken, 0, taken.Cost, true, false
	if waited {
		m.waits = min(m.waits+1, waitsUntilQuantum)
	}
	if taken.Cost > want {
		if m.timer == nil {
			m.timer = time.AfterFunc(creditLife, m.expire)
		} else {
			m.timer.Reset(creditLife)
		}
	}
	return min(want, taken.Cost), nil
}

// take has what seems to be there at once, and otherwise waits for a quantum at most.
func (m *meter) take(want, lastUsed, waits int) (taken ratelimiter.Result, waited bool, err error) {
	// The last of a window is taken too, since it will not be there in the next.
	if m.remaining >= m.quantum || m.remaining > 0 && !m.steady {
		cost := min(want, m.remaining)
		if m.untilBulk == 0 {
			cost = max(cost, 4*min(lastUsed, m.remaining/32))
		}
		taken, err = m.bucket.Take(m.ctx, cost)
		if m.remaining = taken.Remaining; taken.Allowed || err != nil {
			taken.Cost = cost // FailOpen gives no receipt
			return taken, false, err
		}
	}
	cost, start := min(want, m.quantum), time.Now()
	if m.steady && waits >= waitsUntilQuantum {
		cost = m.quantum
	}
	taken, err = m.bucket.WaitN(m.ctx, cost)
	m.remaining, taken.Cost = taken.Remaining, cost
	return taken, time.Since(start) >= shortestWait, err
}

// end says how many bytes moved, and whether the stream has stopped.
func (m *meter) end(moved int, stopped bool) {
	m.untilBulk = max(m.untilBulk-moved, 0)
	m.mu.Lock()
	m.used, m.credit, m.moving = m.used+moved, m.credit-moved, false
	m.lastCredit = m.credit
	over := stopped || m.expired
	m.mu.Unlock()
	if over {
		m.expire()
	}
}

// expire refunds the credit, or leaves that to end if bytes are moving.
func (m *meter) expire() {
	m.mu.Lock()
	if m.expired = m.moving; m.moving || m.credit == 0 {
		m.mu.Unlock()
		return
	}
	taken, used := m.taken, m.used
	m.credit, m.waits = 0, 0
	m.mu.Unlock()
	// A refund that fails has been reported to OnError, and leaves only an overcharge.
	_ = m.bucket.Settle(context.WithoutCancel(m.ctx), taken, used)
}
