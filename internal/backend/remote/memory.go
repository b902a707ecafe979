package remote

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A shard holds what this process knows of some keys, beside their state. Its lock
// is taken before the cache's, and makes a change to both one step.
type shard struct {
	mu          sync.Mutex
	semaphores  map[uint64]*semaphore
	refusals    *[refusalSlots]refusals
	unwritten   map[string]*unwritten
	dateChanges map[string][]dateChange
}

var seed = maphash.MakeSeed()

func hashOf(key string) uint64 { return maphash.String(seed, key) }

func (r *remote) shard(hash uint64) *shard { return &r.shards[hash%uint64(len(r.shards))] }

// A storageClock estimates the storage's time. A slow reply makes that clock seem
// further behind than it is, so of the last second's readings the highest counts.
type storageClock struct {
	skew, setAt atomic.Int64
}

func (c *storageClock) now() int64 { return backend.Now() + c.skew.Load() }

func (c *storageClock) observe(storageTime, now int64) {
	if skew := storageTime - now; skew > c.skew.Load() || time.Duration(now-c.setAt.Load()) > time.Second {
		c.skew.Store(skew)
		c.setAt.Store(now)
	}
}

// Remember tells this process what the storage holds for the call's key, and gives
// e away. now is when the reply came.
func (c *Call) Remember(e *backend.Entry, now int64) {
	r := c.remote
	r.clock.observe(e.Source.ReadAt, now)
	s := r.shard(hashOf(c.Op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	// Until it is written back, what was admitted in an outage is in the cache alone.
	if u := s.unwritten[c.Op.Key]; u != nil {
		u.latest = new(*e)
	} else {
		r.cache.Remember(c.Op.Key, e)
	}
}

// Recall sets e, which is zero, to what the storage last showed of the call's key,
// and returns the storage's time.
func (c *Call) Recall(e *backend.Entry, now int64) (storageTime int64) {
	r := c.remote
	s := r.shard(hashOf(c.Op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwritten[c.Op.Key] == nil {
		r.cache.Recall(c.Op.Key, e)
	}
	return now + r.clock.skew.Load()
}

// forget resets the key in this process.
func (r *remote) forget(op *backend.Op) {
	s := r.shard(hashOf(op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.unwritten[op.Key]; u != nil {
		u.periods, u.blocked, u.latest = nil, false, nil
		r.dropIfWrittenLocked(s, op.Key, u)
	}
	r.applyToCache(op)
}

func (r *remote) applyToCache(op *backend.Op) backend.Outcome {
	var out [1]backend.Outcome
	r.cache.Apply(context.Background(), r.clock.now(), []backend.Op{*op}, out[:])
	return out[0]
}

// degrade has the failure policy answer a take or peek whose server failed with out.Err.
func (r *remote) degrade(c *Call, out *backend.Outcome) {
	op := &c.Op
	switch r.ns.OnFailure {
	case backend.FailLocal:
		r.decideLocally(op, c.ifUncertain(out), out)
	case backend.FailOpen:
		*out = backend.Outcome{Allowed: true, Degraded: true}
		out.Remaining = int64(backend.Capacity(r.ns.Algorithm, op.Quota.Plain()))
	case backend.FailClosed:
	}
}

// decideLocally goes on from the remembered state, and notes any change for writing
// back. unanswered, unless nil, may have carried the op to the storage as well.
func (r *remote) decideLocally(op *backend.Op, unanswered *Call, out *backend.Outcome) {
	s := r.shard(hashOf(op.Key))
	if r.ns.Cloner == nil { // a clone has its own lock, and nothing to write back
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	*out = r.applyToCache(op)
	out.Degraded, out.Skew = true, r.clock.skew.Load()
	if r.held != nil && op.Verb != backend.Block { // see heldLeases
		return
	}
	if out.Err == nil && op.Cost != 0 && op.Verb != backend.Peek && (op.Verb != backend.Take || out.Allowed) {
		r.noteUnwrittenLocked(s, op, out.At, unanswered)
	}
}
