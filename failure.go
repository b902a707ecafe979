package ratelimiter

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
)

// A FailurePolicy says what happens to a take while the storage is down. It does not
// apply to lost races, corrupt state, a full storage or a cancelled context. Those
// refuse the call with an error under every policy.
type FailurePolicy int

const (
	// FailLocal keeps limiting in this process, starting from the state that it last saw
	// of each key. When the storage is back, it writes to it what was charged, settled
	// and blocked meanwhile. Results are Degraded, and there is no error.
	FailLocal FailurePolicy = iota

	// FailOpen allows everything. Results are Degraded, and there is no error.
	FailOpen

	// FailClosed refuses everything with [ErrStorage].
	FailClosed
)

// WithStorageDeadline returns a context whose calls wait for a shared storage until the deadline at
// most. The [FailurePolicy] then answers, as in an outage. It is for a caller that needs a decision
// in time: a context's own deadline gives an error instead.
func WithStorageDeadline(ctx context.Context, deadline time.Time) context.Context {
	return backend.WithDue(ctx, arithmetic.SaturatingAdd(clock.Now(), max(time.Until(deadline), 0)))
}
