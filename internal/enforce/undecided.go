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

// longestSilence keeps a request that never ends from putting a block off for ever.
const longestSilence = time.Minute

// undecided goes by the bucket and not the limit, which a reload of the rules replaces.
var undecided struct {
	sync.Mutex // guards the keys' fields too
	keys       map[ratelimiter.Bucket]*undecidedKey
	sweepAt    int // the size at which stale keys are next dropped
}

type undecidedKey struct {
	heard            time.Time // when it began, or last had an outcome
	requests         int
	denied, refunded bool
}

func (k *undecidedKey) stale() bool { return time.Since(k.heard) > longestSilence }

// begin comes before the take, since another request may be denied for it before it returns.
func (c *Charge) begin() {
	if c.Limit.Counts != nil && c.Limit.Block > 0 {
		c.undecided = join(c.Bucket)
	}
}

func join(bucket ratelimiter.Bucket) *undecidedKey {
	u := &undecided
	u.Lock()
	defer u.Unlock()
	if u.keys == nil {
		u.keys = map[ratelimiter.Bucket]*undecidedKey{}
	}
	if len(u.keys) > u.sweepAt {
		maps.DeleteFunc(u.keys, func(_ ratelimiter.Bucket, k *undecidedKey) bool { return k.stale() })
		u.sweepAt = 2 * len(u.keys)
	}
	k := u.keys[bucket]
	if k == nil || k.stale() {
		k = &undecidedKey{heard: time.Now()}
		u.keys[bucket] = k
	}
	k.requests++
	return k
}

// shouldBlock notes that the request is finished with the key, and reports whether to block it now.
func (c *Charge) shouldBlock(denied bool) bool {
	k := c.undecided
	if k == nil {
		return denied
	}
	c.undecided = nil
	undecided.Lock()
	defer undecided.Unlock()
	k.denied = k.denied || denied
	if k.requests--; k.requests > 0 {
		return false
	}
	if undecided.keys[c.Bucket] == k {
		delete(undecided.keys, c.Bucket)
	}
	return k.denied && !k.refunded
}

func (c *Charge) noteOutcome(refunded bool) {
	if k := c.undecided; k != nil {
		undecided.Lock()
		defer undecided.Unlock()
		k.heard, k.refunded = time.Now(), k.refunded || refunded
	}
}
