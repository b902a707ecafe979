package httplimit

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A lobby is where requests over the limit are held.
type lobby struct {
	maxWait time.Duration
	size    int

	mu   sync.Mutex
	held int
	owed map[account]int // the costs of those held
}

// hold turns a denied bill into a paid one, if that takes no more than maxWait.
func (l *lobby) hold(r *http.Request, b *bill, ownsBody bool) {
	i, denial := web.Strictest(b.results)
	if l.maxWait == 0 || b.err != nil || denial.Allowed || denial.RetryAfter > l.maxWait {
		return
	}
	held, cost := b.accounts[i], b.charges[i].Cost
	if !l.enter(held, cost, &denial) {
		return
	}
	defer l.leave(held, cost)

	if ownsBody {
		web.WatchHangUp(r)
	}
	waiting, cancel := context.WithTimeout(r.Context(), l.maxWait)
	defer cancel()
	for ; b.err == nil && !denial.Allowed; i, denial = web.Strictest(b.results) {
		b.waitFor(waiting, i)
	}
	if errors.Is(b.err, context.DeadlineExceeded) && !errors.Is(b.err, ratelimiter.ErrStorage) {
		b.take(r.Context()) // the denial is stale by now, and Retry-After must be true
	}
}

func (l *lobby) holds(a account) bool {
	if l.maxWait == 0 {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owed[a] > 0
}

// behind stands for a take by a request that comes after held ones. What room
// there is belongs to them: were it taken, they could starve.
func behind(ctx context.Context, c ratelimiter.Charge) (ratelimiter.Result, error) {
	r, err := c.Bucket.Peek(ctx)
	if err == nil && (c.Cost <= 0 || c.Cost > r.Limit) { // it needs no room, or none would do
		return c.Bucket.Take(ctx, c.Cost)
	}
	r.Allowed, r.Remaining, r.RetryAfter = false, 0, max(r.RetryAfter, time.Nanosecond)
	return r, err
}

// enter admits no more of one key than its limit could let through in maxWait.
// Those that depend on a whole burst coming back may well have no hope, and get
// only half of the lobby, so that they cannot keep other clients out.
func (l *lobby) enter(a account, cost int, limit *ratelimiter.Result) bool {
	steady := float64(limit.Limit) * float64(l.maxWait) / float64(limit.Per)
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead, room := float64(l.owed[a]), l.size
	if ahead > steady && limit.ResetAfter > l.maxWait {
		room /= 2
	}
	if l.held >= room || ahead+float64(cost) > steady+float64(limit.Limit) {
		return false
	}
	if l.owed == nil {
		l.owed = map[account]int{}
	}
	l.held++
	l.owed[a] += cost
	return true
}

func (l *lobby) leave(a account, cost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held--
	if l.owed[a] -= cost; l.owed[a] == 0 {
		delete(l.owed, a)
	}
}
