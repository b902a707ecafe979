package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// ThrottleOptions configure a [Throttle]. The zero value gives each target its own allowance.
// The functions are called from many goroutines at once.
type ThrottleOptions struct {
	// Key says whose allowance a call spends; nil means [Peer], the connection's target.
	Key KeyFunc

	// Cost says how much it spends; nil means 1.
	Cost func(*Call) int

	// Priority puts a call before the waiting calls of a lower one. Nil means 0 for all.
	Priority func(*Call) int

	// MaxBlock caps the time for which one answer can block a key; 0 means an hour.
	MaxBlock time.Duration
}

// A Throttle makes a client's calls wait for a limiter. Processes whose limiters share a
// storage share one allowance. Health checks do not wait. It is safe for concurrent use.
//
// A ResourceExhausted or Unavailable with a RetryInfo blocks the call's key for the time
// given, up to MaxBlock. That error still goes to the caller: nothing is retried.
//
// A call that is not sent ends with a status: DeadlineExceeded, at once if it could not go
// in time; Canceled; ResourceExhausted if its cost can never fit; or Unavailable if the limiter
// could not decide. [errors.Is] finds the limiter's error in it.
type Throttle struct {
	limiter *ratelimiter.BucketLimiter
	opts    ThrottleOptions // with defaults filled in
}

// NewThrottle returns client interceptors that charge calls to limiter, which stays the
// caller's to close. It panics on a bad argument.
func NewThrottle(limiter *ratelimiter.BucketLimiter, opts ThrottleOptions) *Throttle {
	switch {
	case limiter == nil:
		check(errors.New("the limiter must not be nil"))
	case limiter.Algorithm() == nil:
		check(errors.New("a Cloner template cannot wait; use a *rate.Limiter or an *algorithms.Limiter"))
	case opts.MaxBlock < 0:
		check(fmt.Errorf("MaxBlock must not be negative, got %v", opts.MaxBlock))
	}
	if opts.Key == nil {
		opts.Key = Peer
	}
	opts.MaxBlock = cmp.Or(opts.MaxBlock, time.Hour)
	return &Throttle{limiter, opts}
}

// Unary is a [grpc.UnaryClientInterceptor].
func (t *Throttle) Unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if isHealthCheck(method) {
		return invoker(ctx, method, req, reply, cc, opts...)
	}
	bucket, taken, err := t.wait(&Call{Context: ctx, Method: method, Request: req, conn: cc})
	if err != nil {
		return err
	}
	defer bucket.Release(taken)
	err = invoker(ctx, method, req, reply, cc, opts...)
	t.blockIfAsked(ctx, bucket, err)
	return err
}

// Stream is a [grpc.StreamClientInterceptor]. A stream is charged when it opens. It holds its place in
// flight until gRPC ends it: when it has been read to its end, its context ends or its connection is closed.
func (t *Throttle) Stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (stream grpc.ClientStream, err error) {
	if isHealthCheck(method) {
		return streamer(ctx, desc, cc, method, opts...)
	}
	bucket, taken, err := t.wait(&Call{Context: ctx, Method: method, conn: cc})
	if err != nil {
		return nil, err
	}
	finish := func(err error) {
		t.blockIfAsked(ctx, bucket, err) // first, or the next waiter would slip through
		bucket.Release(taken)
	}
	defer func() {
		if stream == nil || err != nil { // a later interceptor may have failed before gRPC saw the call
			finish(err)
		}
	}()
	return streamer(ctx, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(finish))...)
}

// wait returns the bucket that it charged.
func (t *Throttle) wait(call *Call) (bucket ratelimiter.Bucket, taken ratelimiter.Result, err error) {
	key, cost := web.Keyed(t.opts.Key(call)), 1
	if key == "" {
		key = web.Keyless(Peer(call))
	}
	if t.opts.Cost != nil {
		cost = t.opts.Cost(call)
	}
	bucket = t.limiter.GetOrAdd(key)
	if t.opts.Priority != nil {
		bucket = bucket.WithPriority(t.opts.Priority(call))
	}
	switch taken, err = bucket.WaitN(call.Context, cost); {
	case err == nil:
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ratelimiter.ErrStorage):
		err = &notSentError{tooLate, err}
	default:
		err = &notSentError{statusOfError(call.Context, err), err}
	}
	return bucket, taken, err
}

// blockIfAsked follows the server's RetryInfo even if this caller has just given up.
// A storage that fails is reported to the limiter's OnError.
func (t *Throttle) blockIfAsked(ctx context.Context, bucket ratelimiter.Bucket, answer error) {
	if delay := retryDelay(answer); delay > 0 {
		_ = bucket.Block(context.WithoutCancel(ctx), min(delay, t.opts.MaxBlock))
	}
}

var tooLate = status.New(codes.DeadlineExceeded, "the client's rate limit does not let the call go before its deadline")

// A notSentError keeps its cause out of its text, since handlers often pass a status on to their own clients.
type notSentError struct {
	status *status.Status
	cause  error
}

func (e *notSentError) Error() string              { return e.status.String() }
func (e *notSentError) GRPCStatus() *status.Status { return e.status }
func (e *notSentError) Unwrap() error              { return e.cause }
