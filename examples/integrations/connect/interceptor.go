// Package connectlimit is middleware for Connect, built on package requestlimit. Copy it, and change the limits.
package connectlimit

import (
	"context"
	"net"
	"strconv"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// Limit charges each call an estimate of 100 tokens, which its handler corrects with requestlimit.SetCost.
// A call waits for up to 5 seconds, and an address that keeps failing to authenticate is blocked.
func Limit(tokens, failures *ratelimiter.BucketLimiter) (connect.ServerInterceptor, error) {
	estimate := func(*connect.CallInfo) int { return 100 }
	isFailure := func(code int) bool { return connect.Code(code) == connect.CodeUnauthenticated }
	limits, err := requestlimit.New([]requestlimit.Limit[*connect.CallInfo]{
		{Name: "tokens", Limiter: tokens, Key: address, Cost: estimate, Wait: &ratelimiter.WaitBounds{MaxWait: 5 * time.Second}},
		{Name: "failures", Limiter: failures, Key: address, Count: isFailure, Block: time.Minute, MaxBlock: time.Hour},
	}, requestlimit.Options[*connect.CallInfo]{})

	return func(next connect.ServerFunc) connect.ServerFunc {
		return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
			call, _ := connect.CallInfoForServerContext(ctx)
			d := limits.Admit(ctx, call)
			if d.OverLimit() {
				call.ResponseHeader().Set("Retry-After", strconv.Itoa(int(d.Result.RetryAfter/time.Second)+1))
				return connect.NewError(connect.CodeResourceExhausted, "rate limit exceeded")
			} else if !d.Allowed {
				return connect.NewError(connect.CodeUnavailable, "the rate limiter could not decide")
			}
			defer d.Finish()
			err := next(d.Attach(ctx), spec, stream)
			d.SetOutcome(int(connect.CodeOf(err)))
			return err
		}
	}, err
}

func address(call *connect.CallInfo) string {
	host, _, _ := net.SplitHostPort(call.PeerAddr)
	return host
}
