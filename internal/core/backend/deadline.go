package backend

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// ErrLate is the outage of one call, whose answer was due before the storage gave it.
var ErrLate = fmt.Errorf("%w: no answer before the caller's deadline", ErrStorage)

// A DueContext has the failure policy answer a take that the storage has not answered by
// Due, a time of [clock.Now]. A context's own deadline gives an error instead, and no decision.
type DueContext struct {
	context.Context
	Due int64
}

// DueOf returns 0 unless ctx is itself a DueContext.
func DueOf(ctx context.Context) int64 {
	if c, ok := ctx.(*DueContext); ok {
		return c.Due
	}
	return 0
}

// WhenDue returns a channel that fires then, or else nil.
func WhenDue(ctx context.Context) <-chan time.Time {
	if due := DueOf(ctx); due != 0 {
		return time.After(time.Duration(due - clock.Now()))
	}
	return nil
}
