package requestlimit

import (
	"context"
	"log/slog"
	"sync"
)

// Attach returns the context for the request's handler, in which [SetCost] and [FromContext] work.
func (d *Decision) Attach(ctx context.Context) context.Context {
	if d.admission == nil {
		return ctx
	}
	return &admissionContext{ctx, d.admission}
}

// An admissionContext gives itself as its value, so that one can go on to those of outer middleware.
type admissionContext struct {
	context.Context
	admission *admission
}

type admissionKey struct{}

func (c *admissionContext) Value(key any) any {
	if key == (admissionKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func innermost(ctx context.Context) *admissionContext {
	c, _ := ctx.Value(admissionKey{}).(*admissionContext)
	return c
}

// FromContext returns, in a handler, the decision that was last attached to its context.
// There is one if [Decision.NeedsFinish], so give a limit a Name.
func FromContext(ctx context.Context) (d Decision, ok bool) {
	if c := innermost(ctx); c != nil {
		return c.admission.decision(), true
	}
	return d, false
}

// SetCost reports, from a handler, what its request really cost under the limit of that name. [Decision.Finish]
// corrects the charge to the last cost given: less is refunded, and more is charged, even into debt.
// A later call takes effect at once, if the charge has yet to be corrected.
//
// The limit must have a Name or a Cost, and of those without a Name only the first is the "default".
// If the request was not charged to it, SetCost does nothing, and logs that the first time.
func SetCost(ctx context.Context, limit string, actual int) {
	found := false
	for c := innermost(ctx); c != nil && actual >= 0; c = innermost(c.Context) {
		found = c.admission.setCost(limit, actual) || found
	}
	if !found {
		warnOfNoEffect.Do(func() {
			slog.Warn("rate limiter: SetCost had no effect; unless the request is exempt, check that the cost is not negative, and that a limit has this Name",
				"limit", limit, "cost", actual)
		})
	}
}

var warnOfNoEffect sync.Once
