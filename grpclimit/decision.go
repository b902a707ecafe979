package grpclimit

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Decision is what the limits made of a call. [Options.OnRefused] gets those that are refusals.
type Decision struct {
	// Allowed says whether the call goes on. If a Shadow has waived a refusal, Result
	// and Err tell what would have happened.
	Allowed bool

	// Code is what the client gets, or OK if Allowed.
	Code codes.Code

	// Name, Key and Result are those of the limit that refused, or else of the strictest.
	// Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why the limiter could not decide, or [ratelimiter.ErrCostTooLarge].
	Err error
}

func decisionOf(ctx context.Context, d *requestlimit.Decision) Decision {
	decision := Decision{Allowed: d.Allowed, Name: d.Name, Key: d.Key, Result: d.Result, Err: d.Err}
	if !d.Allowed {
		decision.Code = status.Code(refusalOf(ctx, d).err)
	}
	return decision
}

// DecisionOf returns, in a handler with its context, the decision that let the call through. The limit must have a Name.
func DecisionOf(ctx context.Context) (Decision, bool) {
	d, ok := requestlimit.FromContext(ctx)
	if !ok {
		return Decision{}, false
	}
	return decisionOf(ctx, &d), true
}

// SetCost reports, from a handler with its context, what the call really cost under the limit of
// that name. When the handler returns or panics, the charge is corrected to the last cost
// given: less is refunded, and more is charged, even into debt. Of a stream, it is the
// charge for the opening that is corrected.
//
// The limit must have a Name or a Cost, and of those without a Name only the first is the "default".
// If the call was not charged to it, SetCost does nothing, and logs that the first time.
func SetCost(ctx context.Context, limit string, actual int) {
	requestlimit.SetCost(ctx, limit, actual)
}
