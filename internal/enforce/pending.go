package enforce

import (
	"maps"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// Under a limit that counts only some outcomes, a request is charged before anyone
// knows whether it counts. A burst of good logins can then fill the limit for a moment,
// and a denial in that moment must not block the key. So this process follows each key's
// overlapping requests, and the last of them to finish blocks the key if
// one was denied and none was refunded.

// maxPendingAge keeps a request that never ends from putting a block off for ever.
const maxPendingAge = time.Minute

// pending goes by the bucket and not the limit, which a reload of the rules replaces.
var pending struct {
	sync.Mutex // guards the keys' fields too
	keys       map[ratelimiter.Bucket]*pendingKey
	sweepAt    int // the size at which stale keys are next dropped
}

type pendingKey struct {
	lastActive       time.Time // when it began, or last had an outcome
	requests         int
	denied, refunded bool
}

func (k *pendingKey) stale() bool { return time.Since(k.lastActive) > maxPendingAge }

// begin comes before the take, since another request may be denied for it before it returns.
func (c *Charge) begin() {
	if c.Limit.Counts != nil && c.Limit.Block > 0 {
		c.pending = addPending(c.Bucket)
	}
}

func addPending(bucket ratelimiter.Bucket) *pendingKey {
	p := &pending
	p.Lock()
	defer p.Unlock()
	if p.keys == nil {
		p.keys = map[ratelimiter.Bucket]*pendingKey{}
	}
	if len(p.keys) > p.sweepAt {
		maps.DeleteFunc(p.keys, func(_ ratelimiter.Bucket, k *pendingKey) bool { return k.stale() })
		p.sweepAt = 2 * len(p.keys)
	}
	k := p.keys[bucket]
	if k == nil || k.stale() {
		k = &pendingKey{lastActive: time.Now()}
		p.keys[bucket] = k
	}
	k.requests++
	return k
}

// shouldBlock notes that the request is finished with the key, and reports whether to block it now.
func (c *Charge) shouldBlock(denied bool) bool {
	k := c.pending
	if k == nil {
		return denied
	}
	c.pending = nil
	pending.Lock()
	defer pending.Unlock()
	k.denied = k.denied || denied
	k.requests--
	if k.requests > 0 {
		return false
	}
	if pending.keys[c.Bucket] == k {
		delete(pending.keys, c.Bucket)
	}
	return k.denied && !k.refunded
}

func (c *Charge) noteOutcome(refunded bool) {
	if k := c.pending; k != nil {
		pending.Lock()
		defer pending.Unlock()
		k.lastActive, k.refunded = time.Now(), k.refunded || refunded
	}
}
