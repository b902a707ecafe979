package httplimit

import (
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Decision is what a [Middleware] made of one request.
type Decision struct {
	// Allowed says whether to serve the request. With [Options.Shadow] it always
	// is, and Result and Err tell what would have happened.
	Allowed bool

	// Status is 200 if Allowed, [Options.Status] if over the limit, and 503 if the limiter
	// could not decide. If the request's key cannot be told, it is 400, 413 or 415.
	Status int

	// Name, Key and Result are those of the strictest limit. If the request is allowed,
	// a rate goes before an in-flight limit. They are zero for a request that passed
	// untouched. Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why the limiter could not decide, or [ratelimiter.ErrCostTooLarge].
	Err error

	request requestlimit.Decision
}

func decisionOf(d *requestlimit.Decision, responder *web.Responder) Decision {
	return Decision{Allowed: d.Allowed, Status: responder.StatusOf(d), Name: d.Name, Key: d.Key, Result: d.Result, Err: d.Err, request: *d}
}

// DecisionOf returns, in a handler, the decision that let its request through, such as to show what
// remains. The limit must have a Name, or be a rule of package rules. Of nested middlewares it is the innermost's.
func DecisionOf(r *http.Request) (d Decision, ok bool) {
	if request, ok := requestlimit.FromContext(r.Context()); ok {
		return decisionOf(&request, new(web.Responder)), true
	}
	return d, false
}

// ResultOf returns the answer of the limit of that name, if the request met it. In a
// refusal, its Allowed says whether that limit alone would have passed.
func (d Decision) ResultOf(limit string) (result ratelimiter.Result, met bool) {
	return d.request.ResultOf(limit)
}

// Attach returns r as its handler must get it for [SetCost] and [DecisionOf] to work. Call it after
// [Middleware.Admit] or [Middleware.Check]; [Middleware.Handler] does so itself.
func (d Decision) Attach(r *http.Request) *http.Request {
	return web.Attach(r, &d.request)
}

// Settle ends a request that [Middleware.Admit] or [Middleware.Check] allowed, given the
// status of its response: it makes the refunds of [Options.Count], charges the costs given to
// [SetCost], and releases its places in flight. Defer it, or a panic keeps those for ever.
// [Middleware.Handler] does all that itself.
func (m *Middleware) Settle(_ *http.Request, d Decision, status int) {
	d.request.SetOutcome(status)
	d.request.Finish()
}

// SetCost reports, from a handler, what its request really cost under the limit of that name.
// When the handler returns, even from a stream or a panic, the charge is corrected to the
// last cost given: less is refunded, and more is charged, even into debt. A later call takes
// effect at once, if the charge has yet to be corrected.
//
// The limit must have a Name or a Cost, and of those without a Name only the first is the "default".
// It can be a rule of package rules too. If the request was not charged to it, SetCost does
// nothing, and logs that the first time.
func SetCost(r *http.Request, limit string, actual int) {
	requestlimit.SetCost(r.Context(), limit, actual)
}
