package httplimit

import (
	"context"

	"github.com/ratelimiter/ratelimiter"
)

// An account is one key of one limit.
type account struct {
	limit *Limit
	key   string
}

// A bill is what one request owes its limits. The slices run in parallel.
type bill struct {
	accounts []account
	charges  []ratelimiter.Charge
	results  ratelimiter.Results
	err      error
}

func (b *bill) take(ctx context.Context) { b.results, b.err = ratelimiter.TakeAll(ctx, b.charges...) }

// waitFor queues for the charge at i, and then takes the others or gives it back.
func (b *bill) waitFor(ctx context.Context, i int) {
	c := b.charges[i]
	if b.results[i], b.err = c.Bucket.WaitN(ctx, c.Cost); b.err != nil || len(b.charges) == 1 {
		return
	}
	taken := b.results[i]
	b.charges[i].Cost = 0
	b.take(ctx)
	if b.charges[i] = c; b.results.Strictest().Allowed {
		b.results[i] = taken
	} else {
		receipt{c.Bucket, taken}.refund(ctx)
	}
}

type receipt struct {
	bucket ratelimiter.Bucket
	taken  ratelimiter.Result
}

// refund leaves only an overcharge if it fails, which the limiter's OnError hears of.
func (r receipt) refund(ctx context.Context) {
	_ = r.bucket.Settle(context.WithoutCancel(ctx), r.taken, 0)
}
