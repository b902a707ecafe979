package backend

import (
	"context"
	"fmt"
)

// ErrLate is the outage of one call, whose answer was due before the storage gave it.
var ErrLate = fmt.Errorf("%w: no answer before the caller's deadline", ErrStorage)

type dueKey struct{}

// WithDue has the failure policy answer a call that the storage has not answered by a time
// of [clock.Now]. A context's own deadline gives an error instead, and no decision.
func WithDue(ctx context.Context, due int64) context.Context {
	return context.WithValue(ctx, dueKey{}, due)
}

// DueOf returns that time, or 0.
func DueOf(ctx context.Context) int64 {
	due, _ := ctx.Value(dueKey{}).(int64)
	return due
}
