package throttle

import (
	"context"
	"errors"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/pace"
)

// A Worker runs one function at a steady rate. It is safe for concurrent use.
type Worker struct {
	bucket ratelimiter.Bucket
	fn     func(context.Context) error
}

// NewWorker returns a worker that starts fn at most rate times a second. It
// panics if rate is not above zero or fn is nil.
func NewWorker(rate float64, fn func(context.Context) error) *Worker {
	if fn == nil {
		panic(errors.New("throttle.NewWorker: fn must not be nil"))
	}
	return &Worker{pace.New("throttle.NewWorker", rate).GetOrAdd(""), fn}
}

// Do waits for its turn, runs the function on the caller's goroutine and returns
// its error. If ctx ends the wait, the function is not run. Only starts are
// spaced: a slow run overlaps those of other goroutines.
func (w *Worker) Do(ctx context.Context) error {
	if err := w.bucket.Wait(ctx); err != nil {
		return err
	}
	return w.fn(ctx)
}
