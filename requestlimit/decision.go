package requestlimit

import (
	"context"
	"errors"
	"sync"

	"github.com/ratelimiter/ratelimiter"
)

// A Decision is what the limits made of one request. Its copies stand for the same
// request, and its methods are safe for concurrent use.
type Decision struct {
	// Allowed says whether to serve the request. If a Shadow has waived a refusal,
	// Result and Err tell what would have happened.
	Allowed bool

	// Name, Key and Result are those of the strictest limit. If the request is allowed, a rate goes before an
	// in-flight limit. They are zero if no limit applied but shadows. Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why there was no decision, or [ratelimiter.ErrCostTooLarge].
	Err error

	charges   []Charge
	admission *admission // nil unless the request is followed to its end
}

func (d *Decision) describe(c *Charge, allowed bool) {
	d.Allowed = allowed
	if c != nil {
		d.Name, d.Key, d.Result, d.Err = c.Policy.Name, c.Key, c.Result, c.Err
	}
}

// OverLimit reports whether a limit refused the request, or would have if it were no shadow. Any other
// refusal is [ErrAmbiguous] or a failure to decide, which a client should not be told is its rate.
func (d *Decision) OverLimit() bool {
	if d.Err != nil {
		return errors.Is(d.Err, ratelimiter.ErrCostTooLarge)
	}
	return !d.Result.Allowed && (!d.Allowed || d.Name != "")
}

// ResultOf returns the answer of the limit of that name, if the request met it. In a
// refusal, its Allowed says whether that limit alone would have passed.
func (d *Decision) ResultOf(limit string) (result ratelimiter.Result, met bool) {
	if limit == d.Name {
		return d.Result, limit != ""
	}
	for i := range d.charges {
		if c := &d.charges[i]; c.Policy.Name == limit {
			return c.Result, true
		}
	}
	return result, false
}

// Charges returns the request's charges in the order of the limits, to be read before it is served.
// [Limits.Admit] keeps none if no limit has a Name, or if d describes all there is to tell.
func (d *Decision) Charges() []Charge { return d.charges }

// NeedsFinish reports whether [Decision.Attach], [Decision.SetOutcome] and [Decision.Finish] do anything.
// They do for an allowed request, if any of the [Limits] has a Name, a Cost or a Count, or is in flight.
func (d *Decision) NeedsFinish() bool { return d.admission != nil }

// SetOutcome refunds the limits that do not Count this outcome, such as an HTTP status, and may start
// a block. Only the first call has an effect. Call it before the response is sent, so that the client's
// next request finds the refund. A request that is given no outcome stays charged, and starts no block.
func (d *Decision) SetOutcome(outcome int) {
	if d.admission != nil {
		d.admission.setOutcome(outcome)
	}
}

// Finish ends the request: it settles the costs given to [SetCost], and releases its places in flight.
// Defer it, or a panic keeps those for ever. It is safe to repeat, and to call for a refusal.
func (d *Decision) Finish() {
	if d.admission != nil {
		d.admission.finish()
	}
}

// An admission is a request that is being served, whose charges can still change.
type admission struct {
	ctx       context.Context // in which it was admitted
	charges   []Charge
	strictest int // an index of charges, or -1

	mu                   sync.Mutex // guards the Cost and the unexported fields of the charges too
	hasOutcome, finished bool
}

// follow admits the request. strictest is one of charges, of which d has a copy, or nil.
func (d *Decision) follow(ctx context.Context, charges []Charge, strictest *Charge) {
	if len(charges) == 0 {
		return
	}
	d.admission = &admission{ctx: ctx, charges: d.charges, strictest: -1}
	for i := range charges {
		if &charges[i] == strictest {
			d.admission.strictest = i
		}
	}
}

func (a *admission) decision() Decision {
	d := Decision{Allowed: true, charges: a.charges, admission: a}
	if a.strictest >= 0 {
		d.describe(&a.charges[a.strictest], true)
	}
	return d
}

func (a *admission) setOutcome(outcome int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.hasOutcome || a.finished {
		return
	}
	a.hasOutcome = true
	for i := range a.charges {
		switch c := &a.charges[i]; {
		case c.Policy.Count == nil || !c.Allowed():
		case c.Policy.Count(outcome):
			c.counted(a.ctx)
		default:
			c.Cost = 0
			a.settleLocked(c)
			c.settled = true // even if there was nothing to give back
			c.endAttempt()
		}
	}
}

func (a *admission) finish() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.finished {
		return
	}
	a.finished = true
	for i := range a.charges {
		c := &a.charges[i]
		if c.isInFlight() {
			c.Bucket.Release(c.Result)
			c.settled = true
		}
		a.settleLocked(c)
		c.endAttempt()
	}
}

// settleLocked leaves any error to the limiter's OnError.
func (a *admission) settleLocked(c *Charge) {
	if !c.settled && c.Allowed() && c.Cost != c.Result.Cost {
		c.settled = true
		_ = c.Bucket.Settle(context.WithoutCancel(a.ctx), c.Result, c.Cost)
	}
}

func (a *admission) setCost(limit string, actual int) (found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.charges {
		if c := &a.charges[i]; c.Policy.Name == limit && !c.Policy.ignoresSetCost {
			c.Cost, found = actual, true
			if a.finished {
				a.settleLocked(c)
			}
		}
	}
	return found
}
