package remote

import (
	"errors"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/weaktimer"
)

const (
	failuresToOpen = 3 // in a row
	probeInterval  = 200 * time.Millisecond
)

// A breaker stands between a limiter and one server. While it is open no call
// waits: the failure policy answers, until a write in the background succeeds.
type breaker struct {
	remote *remote
	prober *weaktimer.Timer

	mu          sync.Mutex
	failures    int
	writeFailed bool  // among them, so that a read proves nothing
	lastFailure int64 // when
	cause       error // of the last one
	open        bool

	// probeKey is the latest key asked for, so that one bad key cannot keep the
	// breaker open for all the others.
	probeKey string
}

func (r *remote) breaker(s *Server) *breaker {
	b, _ := r.breakers.Load(s)
	found, _ := b.(*breaker)
	return found
}

// outage says why the call's server is down, if it is.
func (r *remote) outage(c *Call) error {
	b := r.breaker(c.Server)
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open {
		return nil
	}
	b.probeKey = c.Op.Key
	return b.cause
}

// failureSince returns the server's last failure, if that was no earlier than the given time.
func (r *remote) failureSince(s *Server, since int64) error {
	b := r.breaker(s)
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures == 0 || b.lastFailure < since {
		return nil
	}
	return b.cause
}

// record draws the conclusions from a call that is over.
func (r *remote) record(c *Call) {
	err := c.out.Err
	if errors.Is(err, errUnsent) {
		return
	}
	if errors.Is(err, backend.ErrStorage) && !c.answered {
		r.countFailure(c)
	} else if b := r.breaker(c.Server); b != nil {
		b.countSuccess(c)
	}
	if err != nil && r.life.Err() == nil {
		r.ns.Report(err)
	}
}

func (r *remote) countFailure(c *Call) {
	stored, ok := r.breakers.Load(c.Server)
	if !ok {
		created := &breaker{remote: r}
		created.prober = weaktimer.New(created, (*breaker).probe)
		stored, _ = r.breakers.LoadOrStore(c.Server, created)
	}
	b := stored.(*breaker)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures++
	b.lastFailure, b.cause = backend.Now(), c.out.Err
	b.writeFailed = b.writeFailed || c.Op.Verb != backend.Peek

	// A server that has just answered somebody's write is not down, whatever befell this call.
	silent := time.Duration(b.lastFailure-c.Server.lastWrite.Load()) >= r.ns.Timeout
	if b.failures >= failuresToOpen && silent && !b.open && r.life.Err() == nil {
		b.open, b.probeKey = true, c.Op.Key
		b.prober.Schedule(probeInterval)
	}
}

func (b *breaker) countSuccess(c *Call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open && (!b.writeFailed || c.Server.lastWrite.Load() >= c.made) {
		b.closeLocked()
	}
}

func (b *breaker) closeLocked() {
	b.failures, b.writeFailed, b.open = 0, false, false
}

// probe settles nothing on a key, which changes no decision but has to be written.
func (b *breaker) probe() (again time.Duration) {
	r := b.remote
	b.mu.Lock()
	key := b.probeKey
	b.mu.Unlock()
	c := r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: r.ns.Quota, Verb: backend.Settle, Receipt: backend.NoTake})
	if c.Server.OnProbe != nil {
		c.Server.OnProbe(c.Key)
	}
	if !exchange(r.life, []*Call{c}) {
		return 0
	}
	if errors.Is(c.out.Err, backend.ErrStorage) && !c.answered {
		return probeInterval
	}
	b.mu.Lock()
	b.closeLocked()
	b.mu.Unlock()
	r.writer.Schedule(0)
	return 0
}
