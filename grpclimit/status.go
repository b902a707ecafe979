package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// The messages are fixed, so that neither a key nor a storage's error can reach a client.
var (
	overLimit    = status.New(codes.ResourceExhausted, "rate limit exceeded")
	costTooLarge = status.New(codes.ResourceExhausted, "the call costs more than the rate limit can ever allow")
	undecided    = status.New(codes.Unavailable, "the rate limiter could not decide")
	tooManyKeys  = status.New(codes.InvalidArgument, "the metadata that the rate limit goes by has too many values")
)

func refusalOf(ctx context.Context, refused *enforce.Charge) error {
	switch wait := refused.Result.RetryAfter; {
	case refused.Err != nil:
		return statusOfError(ctx, refused.Err).Err()
	case wait == algorithms.Never:
		return overLimit.Err()
	default:
		return overLimitWithDelay(cmp.Or(wait, time.Second)) // a Cloner does not say how long
	}
}

// statusOfError is for an error of the limiter's.
func statusOfError(ctx context.Context, err error) *status.Status {
	switch {
	case errors.Is(err, ratelimiter.ErrCostTooLarge):
		return costTooLarge
	case errors.Is(err, web.ErrAmbiguous):
		return tooManyKeys
	case errors.Is(err, ctx.Err()):
		return status.FromContextError(ctx.Err())
	}
	return undecided
}

// retryStatuses caches the refusals by their delay. Encoding one takes several times as long as
// the decision, just when the server is flooded. A status never changes, so calls can share it.
var retryStatuses [8192]atomic.Pointer[retryStatus]

type retryStatus struct {
	delay time.Duration
	err   error
}

// overLimitWithDelay rounds wait up, so that a retry is never early. It keeps three digits, but
// goes in steps of at least a millisecond and at most a second.
func overLimitWithDelay(wait time.Duration) error {
	const stepsInRange = 1000
	step, firstSlot := time.Millisecond, 0
	for wait > stepsInRange*step && step < time.Second {
		step *= 10
		firstSlot += stepsInRange
	}
	steps := (wait-1)/step + 1
	delay := max(steps*step, wait) // the product overflows in the last second of the range
	slot := &retryStatuses[(time.Duration(firstSlot)+steps)%time.Duration(len(retryStatuses))]
	if cached := slot.Load(); cached != nil && cached.delay == delay {
		return cached.err
	}
	s, err := overLimit.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	if err != nil {
		return overLimit.Err()
	}
	made := &retryStatus{delay, s.Err()}
	slot.Store(made)
	return made.err
}

// retryDelay is the pause that a server's error asks for, or 0. With another code, such as
// Aborted, a RetryInfo is about that one call.
func retryDelay(err error) time.Duration {
	if s := status.Convert(err); s.Code() == codes.ResourceExhausted || s.Code() == codes.Unavailable {
		for _, detail := range s.Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return info.GetRetryDelay().AsDuration()
			}
		}
	}
	return 0
}

// codeOf is the code that the server sends for a handler's error.
func codeOf(err error) codes.Code {
	if s, ok := status.FromError(err); ok {
		return s.Code()
	}
	return status.FromContextError(err).Code()
}
