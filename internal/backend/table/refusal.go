package table

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A refusal lets a key that is being hammered be denied without a lock. Each
// shard publishes one denial in 256, so the busiest key is the one usually here.
//
// Until its time is up, only a change other than a take can alter the answer.
// Both that change and publish are made under the lock of the key's shard.
type refusal struct {
	hi, tag atomic.Uint64
	resetAt atomic.Int64
	until   atomic.Int64 // 0 while the rest is being written
	writer  sync.Mutex
}

func tag(lo, rule uint32) uint64 { return uint64(lo)<<32 | uint64(rule) }

func (r *refusal) recall(d digest, rule uint32, now int64) (algorithms.Verdict, bool) {
	until := r.until.Load()
	matches := now < until && r.hi.Load() == d.hi && r.tag.Load() == tag(uint32(d.lo), rule)
	v := algorithms.Verdict{RetryAfter: between(now, until), ResetAfter: between(now, r.resetAt.Load())}
	return v, matches && r.until.Load() == until
}

func between(now, then int64) time.Duration {
	if then == int64(algorithms.Never) {
		return algorithms.Never
	}
	return time.Duration(then - now)
}

func (r *refusal) publish(sl *slot, v algorithms.Verdict, now int64) {
	if !r.writer.TryLock() {
		return
	}
	r.until.Store(0)
	r.hi.Store(sl.hi)
	r.tag.Store(tag(sl.lo, sl.rule))
	r.resetAt.Store(backend.Later(now, v.ResetAfter))
	r.until.Store(backend.Later(now, v.RetryAfter))
	r.writer.Unlock()
}

func (r *refusal) withdraw(sl *slot) {
	if r.hi.Load() == sl.hi {
		r.until.Store(0)
	}
}
