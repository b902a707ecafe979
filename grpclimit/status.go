package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// The messages are fixed, so that neither a key nor a storage's error can reach a client.
var (
	overLimit    = status.New(codes.ResourceExhausted, "rate limit exceeded")
	costTooLarge = status.New(codes.ResourceExhausted, "the call costs more than the rate limit can ever allow")
	undecided    = status.New(codes.Unavailable, "the rate limiter could not decide")
	tooManyKeys  = status.New(codes.InvalidArgument, "the metadata that the rate limit goes by has too many values")
)

// refuse returns the status of a refusal, and tells gRPC's own retry policy how long to wait.
func refuse(ctx context.Context, d *requestlimit.Decision) error {
	r := refusalOf(ctx, d)
	if stream := grpc.ServerTransportStreamFromContext(ctx); stream != nil && r.trailer != nil {
		_ = stream.SetTrailer(r.trailer) // fails only if the client has left
	}
	return r.err
}

// A refusal is a status and its trailer. It never changes, so calls can share it.
type refusal struct {
	delay   time.Duration
	err     error
	trailer metadata.MD
}

// pushback is the trailer that a client's retry policy obeys. A negative delay says not to retry.
const pushback = "grpc-retry-pushback-ms"

var neverRetry = metadata.Pairs(pushback, "-1")

func refusalOf(ctx context.Context, d *requestlimit.Decision) refusal {
	switch wait := d.Result.RetryAfter; {
	case !d.OverLimit():
		return refusal{err: statusOfError(ctx, d.Err).Err()}
	case d.Err != nil:
		return refusal{err: costTooLarge.Err(), trailer: neverRetry}
	case wait == algorithms.Never:
		return refusal{err: overLimit.Err(), trailer: neverRetry}
	default:
		return overLimitWithDelay(cmp.Or(wait, time.Second)) // a Cloner does not say how long
	}
}

// statusOfError is for an error of the limiter's.
func statusOfError(ctx context.Context, err error) *status.Status {
	switch {
	case errors.Is(err, ratelimiter.ErrCostTooLarge):
		return costTooLarge
	case errors.Is(err, requestlimit.ErrAmbiguous):
		return tooManyKeys
	case errors.Is(err, ctx.Err()):
		return status.FromContextError(ctx.Err())
	}
	return undecided
}

// refusals are cached by their delay. Encoding one takes several times as long as
// the decision, just when the server is flooded.
var refusals [8192]atomic.Pointer[refusal]

// overLimitWithDelay rounds wait up, so that a retry is never early. It keeps three digits, but
// goes in steps of at least a millisecond and at most a second.
func overLimitWithDelay(wait time.Duration) refusal {
	const stepsInRange = 1000
	step, firstSlot := time.Millisecond, 0
	for wait > stepsInRange*step && step < time.Second {
		step *= 10
		firstSlot += stepsInRange
	}
	steps := (wait-1)/step + 1
	delay := max(steps*step, wait) // the product overflows in the last second of the range
	slot := &refusals[(time.Duration(firstSlot)+steps)%time.Duration(len(refusals))]
	if cached := slot.Load(); cached != nil && cached.delay == delay {
		return *cached
	}
	s, err := overLimit.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	if err != nil {
		s = overLimit
	}
	// Clients read it as an int32.
	made := refusal{delay, s.Err(), metadata.Pairs(pushback, strconv.FormatInt(min(delay.Milliseconds(), math.MaxInt32), 10))}
	slot.Store(&made)
	return made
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
