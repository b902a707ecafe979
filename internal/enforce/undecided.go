package enforce

import (
	"maps"
	"sync"
	"time"
)

// Under a limit that counts only some outcomes, a request is charged before anyone
// knows whether it counts. A burst of good logins can then fill the limit for a moment,
// and a denial in that moment must not block the key. So such a limit follows each key's
// overlapping requests in this process, and the last of them to finish blocks the key if
// one was denied and none was refunded.

// longestOverlap keeps a request that never ends from putting a block off for ever.
const longestOverlap = time.Minute

type undecidedKeys struct {
	mu      sync.Mutex // guards the keys' fields too
	keys    map[string]*undecidedKey
	sweepAt int // the size at which stale keys are next dropped
}

type undecidedKey struct {
	since            time.Time
	requests         int
	denied, refunded bool
}

func (k *undecidedKey) stale() bool { return time.Since(k.since) > longestOverlap }

// begin comes before the take, since another request may be denied for it before it returns.
func (c *Charge) begin() {
	if c.Limit.Counts != nil && c.Limit.Block > 0 {
		c.undecided = c.Limit.undecided.join(c.Key)
	}
}

func (u *undecidedKeys) join(key string) *undecidedKey {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.keys == nil {
		u.keys = map[string]*undecidedKey{}
	}
	if len(u.keys) > u.sweepAt {
		maps.DeleteFunc(u.keys, func(_ string, k *undecidedKey) bool { return k.stale() })
		u.sweepAt = 2 * len(u.keys)
	}
	k := u.keys[key]
	if k == nil || k.stale() {
		k = &undecidedKey{since: time.Now()}
		u.keys[key] = k
	}
	k.requests++
	return k
}

// shouldBlock notes that the request is finished with the key, and reports whether to block it now.
func (c *Charge) shouldBlock(denied bool) bool {
	k, u := c.undecided, &c.Limit.undecided
	if k == nil {
		return denied
	}
	c.undecided = nil
	u.mu.Lock()
	defer u.mu.Unlock()
	k.denied = k.denied || denied
	if k.requests--; k.requests > 0 {
		return false
	}
	if u.keys[c.Key] == k {
		delete(u.keys, c.Key)
	}
	return k.denied && !k.refunded
}

func (c *Charge) noteRefund() {
	if c.undecided != nil {
		c.Limit.undecided.mu.Lock()
		defer c.Limit.undecided.mu.Unlock()
		c.undecided.refunded = true
	}
}
