package throttle

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

const (
	// A stream waits for so much of the rate at a time. Less would cost more calls, and more would be jerky.
	quantumTime = 10 * time.Millisecond

	// A stream that has moved so much pays ahead, or a call for each buffer would set its speed.
	// It starts sooner if the storage is a round trip away.
	bulkBytes       = 4 << 20
	remoteBulkBytes = 32 << 10
	minRoundTrip    = 20 * time.Microsecond

	// A stream that has waited so often asks for a whole quantum, however small its buffer.
	// Waiters take turns, so they share evenly only if their turns are of one size.
	waitsUntilQuantum = 2
	minWait           = 50 * time.Microsecond

	// What was paid ahead is refunded after so long, since a stream has no Close.
	creditTTL = 50 * time.Millisecond
)

var errCannotCountBytes = fmt.Errorf("throttle: %w: an in-flight limit or a Cloner cannot count bytes; use a token bucket", errors.ErrUnsupported)

// A meter charges the bytes of one stream.
type meter struct {
	ctx    context.Context
	bucket ratelimiter.Bucket

	quantum       int // 0 until the limit is known
	isTokenBucket bool
	remaining     int // as the limiter last said
	untilBulk     int // bytes to move before it pays ahead
	waits         int

	taken  ratelimiter.Result // the latest take
	used   int                // how much of it has moved
	credit int                // how much of it may still move, unless ahead has been refunded
	ahead  *prepayment        // nil unless it has credit beyond the bytes under way
}

// A prepayment is all that a stream shares with the timer that refunds it. It has no lock,
// since the stream uses it for every buffer.
type prepayment struct {
	taken   ratelimiter.Result
	timer   *time.Timer
	left    atomic.Int64 // whoever swaps it out owns it; the stream does while bytes move
	expired atomic.Bool  // set before the timer looks at left, and read by end after it has put that back
}

// ready says why no bytes can move, if none can. Its first call learns the limit.
func (m *meter) ready() error {
	if err := m.ctx.Err(); err != nil || m.quantum > 0 {
		return err
	}
	algorithm := m.bucket.Algorithm()
	if m.bucket != (ratelimiter.Bucket{}) && (algorithm == nil || algorithm == algorithms.InFlight{}) {
		return errCannotCountBytes
	}
	start := time.Now()
	r, err := m.bucket.Peek(m.ctx)
	if err != nil {
		return err
	}
	m.untilBulk = bulkBytes
	if time.Since(start) >= minRoundTrip {
		m.untilBulk = remoteBulkBytes
	}
	// Most of the burst is left to fill while the stream is busy or late, so that no rate is lost.
	share := min(float64(quantumTime)/float64(r.Per), 0.25)
	m.quantum = max(int(float64(r.Limit)*share), 1)
	m.isTokenBucket, m.remaining = algorithm == algorithms.TokenBucket{}, r.Remaining
	return nil
}

// maxRead is the most that pay is likely to grant.
func (m *meter) maxRead() int {
	if m.credit > 0 {
		return m.credit
	}
	return max(m.quantum, m.remaining)
}

// pay charges for at least one byte and at most want. Unless it fails, end must follow.
func (m *meter) pay(want int) (paid int, err error) {
	if m.ahead != nil {
		if m.ahead.left.Swap(0) > 0 {
			return min(want, m.credit), nil
		}
		m.ahead, m.credit, m.waits = nil, 0, 0
	}
	taken, err := m.take(want)
	if err != nil {
		return 0, err
	}
	m.taken, m.used, m.credit = taken, 0, taken.Cost
	if taken.Cost > want {
		p := &prepayment{taken: taken}
		p.timer = time.AfterFunc(creditTTL, func() { m.expire(p) })
		m.ahead = p
	}
	return min(want, taken.Cost), nil
}

// take has what seems to be there at once, and otherwise waits for a quantum at most.
func (m *meter) take(want int) (taken ratelimiter.Result, err error) {
	// The last of a window is taken too, since it will not be there in the next.
	if m.remaining >= m.quantum || m.remaining > 0 && !m.isTokenBucket {
		cost := min(want, m.remaining)
		if m.untilBulk == 0 {
			cost = max(cost, m.bulkCost())
		}
		taken, err = m.bucket.Take(m.ctx, cost)
		m.remaining = taken.Remaining
		if taken.Allowed || err != nil {
			taken.Cost = cost // FailOpen gives no receipt
			return taken, err
		}
	}
	cost, start := min(want, m.quantum), time.Now()
	if m.isTokenBucket && m.waits >= waitsUntilQuantum {
		cost = m.quantum
	}
	taken, err = m.bucket.WaitN(m.ctx, cost)
	m.remaining, taken.Cost = taken.Remaining, cost
	if time.Since(start) >= minWait {
		m.waits = min(m.waits+1, waitsUntilQuantum)
	}
	return taken, err
}

// bulkCost is how much a busy stream pays ahead: a quantum, or four times its last take if that
// is more. It leaves most of what remains to the key's other streams.
func (m *meter) bulkCost() int {
	most := m.remaining / 8
	return min(max(m.quantum, 4*min(m.used, most/4)), most)
}

// end says how many bytes moved, and whether the stream has stopped.
func (m *meter) end(moved int, stopped bool) {
	m.used, m.credit, m.untilBulk = m.used+moved, m.credit-moved, max(m.untilBulk-moved, 0)
	switch p := m.ahead; {
	case p == nil && m.credit > 0:
		m.settle(m.taken, m.used)
		m.credit = 0
	case p == nil:
	case m.credit == 0:
		p.timer.Stop()
		m.ahead = nil
	default:
		p.left.Store(int64(m.credit))
		if stopped || p.expired.Load() {
			m.stop()
		}
	}
}

// stop refunds what was paid ahead, without waiting for the timer.
func (m *meter) stop() {
	if p := m.ahead; p != nil {
		p.timer.Stop()
		m.expire(p)
	}
}

// expire may run on the timer's goroutine. If bytes are moving, it leaves the refund to end.
func (m *meter) expire(p *prepayment) {
	p.expired.Store(true)
	if left := p.left.Swap(0); left > 0 {
		m.settle(p.taken, p.taken.Cost-int(left))
	}
}

func (m *meter) settle(taken ratelimiter.Result, used int) {
	// A refund that fails has been reported to OnError, and leaves only an overcharge.
	_ = m.bucket.Settle(context.WithoutCancel(m.ctx), taken, used)
}
