package grpclimit

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// A Decision is a refusal, as it is passed to [Options.OnRefused].
type Decision struct {
	// Allowed means that a Shadow waived it. Result and Err then tell what would have happened.
	Allowed bool

	// Code is what the client gets, or OK if Allowed.
	Code codes.Code

	// Name, Key and Result are those of the limit that refused, or of the strictest if
	// several did. Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why the limiter could not decide, or [ratelimiter.ErrCostTooLarge].
	Err error
}

// SetCost reports, from a handler with its context, what the call really cost under the limit of
// that name. When the handler returns or panics, the charge is corrected to the last cost
// given: less is refunded, and more is charged, even into debt. Of a stream, it is the
// charge for the opening that is corrected.
//
// The limit must have a Name or a Cost. If the call was not charged to it, SetCost
// does nothing, and logs that the first time.
func SetCost(ctx context.Context, limit string, actual int) {
	enforce.SetCostOrWarn(ctx, limit, actual)
}
