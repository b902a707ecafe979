package requestlimit

import (
	"context"
	"sync"
	"time"
)

// blocks is false for a shadow, whose block would refuse the key once the limit is enforced.
func (p *Policy) blocks() bool { return p.Block > 0 && !p.Shadow }

// refused is for each charge of a request that was not made. It blocks a key that has gone over.
// Under Count nobody knows whether this request would have counted, so it starts no block.
func (c *Charge) refused(ctx context.Context) {
	r := &c.Result
	if !c.Policy.blocks() || c.Policy.Count != nil || c.Err != nil || r.RetryAfter == 0 || r.Blocked {
		return
	}
	if d := c.block(ctx, r.Degraded); d > 0 {
		r.Remaining, r.RetryAfter, r.ResetAfter = 0, max(r.RetryAfter, d), max(r.ResetAfter, d)
	}
}

// counted is for a charge whose outcome counts. It blocks the key if that has used up its allowance.
func (c *Charge) counted(ctx context.Context) {
	if wasLast := c.endAttempt(); !wasLast {
		return
	}
	// The charge's own result may count attempts that have been refunded since.
	r, err := c.Bucket.Peek(context.WithoutCancel(ctx))
	if err == nil && r.Used >= r.Limit && !r.Blocked && c.Policy.attempts.add(c.Key, 0) == 0 { // none has begun meanwhile
		c.block(ctx, r.Degraded)
	}
}

// block returns how long the key is now blocked for. It goes on if the client hangs up, which must not spare it.
func (c *Charge) block(ctx context.Context, degraded bool) time.Duration {
	p, ctx := c.Policy, context.WithoutCancel(ctx)
	d, err := p.Block, error(nil)
	if p.MaxBlock > p.Block {
		d, err = c.Bucket.BlockDoubling(ctx, p.Block, p.MaxBlock)
	} else {
		err = c.Bucket.Block(ctx, d)
	}
	if err != nil && !degraded { // in an outage it holds in this process
		return 0
	}
	if p.OnBlock != nil {
		p.OnBlock(c.Key, d)
	}
	return d
}

// attempts are each key's requests whose outcome is not known yet. They are charged, so a burst of good logins
// can fill the limit for a moment, and a failure in that moment must not block the key. So only the last
// attempt to end may start a block. Those of other processes cannot be seen, and count as failures meanwhile.
type attempts struct {
	mu    sync.Mutex
	byKey map[string]int
}

func (c *Charge) beginAttempt() {
	if c.Policy.Count != nil && c.Policy.blocks() {
		c.isAttempt = true
		c.Policy.attempts.add(c.Key, 1)
	}
}

// endAttempt reports whether c was an attempt, and its key has no other.
func (c *Charge) endAttempt() (wasLast bool) {
	if !c.isAttempt {
		return false
	}
	c.isAttempt = false
	return c.Policy.attempts.add(c.Key, -1) == 0
}

func (a *attempts) add(key string, n int) (sum int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byKey == nil {
		a.byKey = map[string]int{}
	}
	sum = a.byKey[key] + n
	if sum == 0 {
		delete(a.byKey, key)
	} else {
		a.byKey[key] = sum
	}
	return sum
}
