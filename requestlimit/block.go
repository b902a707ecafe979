package requestlimit

import (
	"context"
	"slices"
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
	if wasAttempt := c.endAttempt(); !wasAttempt || c.Policy.attempts.has(c.Key) {
		return
	}
	// The charge's own result may count attempts that have been refunded since.
	r, err := c.Bucket.Peek(context.WithoutCancel(ctx))
	isUsedUp := err == nil && r.Limit-r.Used < max(c.Result.Cost, 1)
	if isUsedUp && !r.Blocked && !c.Policy.attempts.has(c.Key) { // one may have begun meanwhile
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
	began map[string][]time.Time // by key, the oldest first
}

// longestAttempt keeps a request that never ends, such as a stream, from putting a block off for ever.
const longestAttempt = time.Minute

func (c *Charge) beginAttempt() {
	if c.Policy.Count == nil || !c.Policy.blocks() {
		return
	}
	a := &c.Policy.attempts
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.began == nil {
		a.began = map[string][]time.Time{}
	}
	c.began = time.Now()
	a.began[c.Key] = append(a.began[c.Key], c.began)
}

func (c *Charge) endAttempt() (wasAttempt bool) {
	if c.began.IsZero() {
		return false
	}
	a := &c.Policy.attempts
	a.mu.Lock()
	defer a.mu.Unlock()
	if all := a.began[c.Key]; len(all) > 1 {
		i := slices.IndexFunc(all, c.began.Equal)
		a.began[c.Key] = slices.Delete(all, i, i+1)
	} else {
		delete(a.began, c.Key)
	}
	c.began = time.Time{}
	return true
}

func (a *attempts) has(key string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := a.began[key]
	return len(all) > 0 && time.Since(all[len(all)-1]) < longestAttempt
}
