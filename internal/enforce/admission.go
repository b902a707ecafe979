package enforce

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/ratelimiter/ratelimiter"
)

// An Admission is a request that is being served, whose charges can still change. It is
// safe for concurrent use.
type Admission struct {
	ctx admissionContext // of the context that the request was admitted in

	mu       sync.Mutex
	charges  []openCharge
	answered bool
	ended    bool
}

type openCharge struct {
	Charge  // whose Cost is now the actual one
	settled bool
}

// Admit keeps the charges of a request that [Decide] allowed. The caller must End it.
func Admit(ctx context.Context, charges []Charge) *Admission {
	a := &Admission{charges: make([]openCharge, len(charges))}
	a.ctx = admissionContext{ctx, a}
	for i := range charges {
		a.charges[i].Charge = charges[i]
	}
	return a
}

// An admissionContext is a context through which a handler reaches an admission.
type admissionContext struct {
	context.Context
	admission *Admission
}

type contextKey struct{}

func (c *admissionContext) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Context returns the context that a was admitted in, as [SetCost] needs it.
func (a *Admission) Context() context.Context { return &a.ctx }

// Within is Context for one that may have been derived since.
func (a *Admission) Within(ctx context.Context) context.Context { return &admissionContext{ctx, a} }

// WantsStatus reports whether any limit depends on the outcome.
func (a *Admission) WantsStatus() bool {
	for i := range a.charges {
		if a.charges[i].Limit.Counts != nil {
			return true
		}
	}
	return false
}

// Answer refunds the limits that do not count this outcome. Only the first call has an
// effect. It should come before the response is sent, so that its next request finds the refund.
func (a *Admission) Answer(status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.answered || a.ended {
		return
	}
	a.answered = true
	for i := range a.charges {
		c := &a.charges[i]
		refund := c.Limit.Counts != nil && c.Allowed() && !c.Limit.Counts(status)
		if refund {
			c.Cost = 0
			a.settleLocked(c)
			c.settled = true // even if there was nothing to give back
		}
		c.noteOutcome(refund)
		a.blockIfDueLocked(c)
	}
}

// End settles the costs that the handler has set, and releases the places in flight. A request with no outcome stays charged.
func (a *Admission) End() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended {
		return
	}
	a.ended = true
	for i := range a.charges {
		c := &a.charges[i]
		if c.Limit.InFlight {
			c.Bucket.Release(c.Result)
			c.settled = true
		}
		a.settleLocked(c)
		a.blockIfDueLocked(c)
	}
}

// Finish is Answer and then End. It does nothing if a is nil.
func (a *Admission) Finish(status int) {
	if a != nil {
		a.Answer(status)
		a.End()
	}
}

// The errors of these two are the storage's, which the limiter reports to its OnError.

func (a *Admission) settleLocked(c *openCharge) {
	if !c.settled && c.Allowed() && c.Cost != c.Result.Cost {
		c.settled = true
		_ = c.Bucket.Settle(context.WithoutCancel(a.ctx.Context), c.Result, c.Cost)
	}
}

func (a *Admission) blockIfDueLocked(c *openCharge) {
	if c.shouldBlock(false) {
		c.block(a.ctx.Context)
	}
}

var errNotCharged = errors.New("the request was not charged to a limit of that name")

// SetCost sets what the request of ctx costs under a named limit, in whichever of its
// admissions have one. It is settled when that admission ends, or at once if it has.
func SetCost(ctx context.Context, limit string, actual int) error {
	if actual < 0 {
		return ratelimiter.ErrInvalidCost
	}
	err := errNotCharged
	for {
		c, ok := ctx.Value(contextKey{}).(*admissionContext)
		if !ok {
			return err
		}
		if c.admission.setCost(limit, actual) {
			err = nil
		}
		ctx = c.Context
	}
}

var warnOfUnknownLimit sync.Once

// SetCostOrWarn is [SetCost] for a user's handler. It logs the first call that has no effect.
func SetCostOrWarn(ctx context.Context, limit string, actual int) {
	if err := SetCost(ctx, limit, actual); err != nil {
		warnOfUnknownLimit.Do(func() {
			slog.Warn("rate limiter: SetCost had no effect; unless the request is exempt, check the cost, and that a limit has this Name",
				"limit", limit, "cost", actual, "error", err)
		})
	}
}

func (a *Admission) setCost(limit string, actual int) (found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.charges {
		if c := &a.charges[i]; c.Limit.Name == limit {
			c.Cost, found = actual, true
			if a.ended {
				a.settleLocked(c)
			}
		}
	}
	return found
}
