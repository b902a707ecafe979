package limitmetrics

import (
	"context"
	"errors"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
)

// An Outcome is that of a request under one rule.
type Outcome int

// The outcomes, in the order of their labels.
const (
	Allowed Outcome = iota
	Denied
	Blocked
	ShadowDenied
	Undecided
)

var outcomeLabels = [...]string{"allowed", "denied", "blocked", "shadow_denied", "error"}

// Refused reports whether the rule refused the request, or would have if it were no shadow.
func (o Outcome) Refused() bool { return o != Allowed && o != Undecided }

func outcomeOf(r *ratelimiter.Result, err error, shadow bool) Outcome {
	switch {
	case err != nil && !enforce.Decided(err) && !gaveUpWaiting(r, err):
		return Undecided
	case r.Allowed:
		return Allowed
	case shadow:
		return ShadowDenied
	case r.Blocked:
		return Blocked
	}
	return Denied
}

// gaveUpWaiting reports whether the caller left or ran out of time while it was over the limit.
// A deadline that passed before the storage had answered comes with no time to retry at.
func gaveUpWaiting(r *ratelimiter.Result, err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) && r.RetryAfter > 0
}
