package httplimit

import (
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Decision is what a [Middleware] made of one request.
type Decision struct {
	// Allowed says whether to serve the request. With [Options.Shadow] it always
	// is, and Result and Err tell what would have happened.
	Allowed bool

	// Status is 200 if Allowed, [Options.Status] if over the limit, and 503 if
	// the limiter could not decide.
	Status int

	// Name, Key and Result are those of the strictest limit. If the request is allowed,
	// a rate goes before an in-flight limit. They are zero for a request that passed
	// untouched. Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why the limiter could not decide, or [ratelimiter.ErrCostTooLarge].
	Err error

	charges   []enforce.Charge // nil unless the headers need them
	admission *enforce.Admission
}

// ResultOf returns the answer of the limit of that name, if the request met it. In a
// refusal, its Allowed says whether that limit alone would have passed.
func (d Decision) ResultOf(limit string) (result ratelimiter.Result, met bool) {
	if limit == d.Name {
		return d.Result, limit != ""
	}
	for i := range d.charges {
		if c := &d.charges[i]; c.Limit.Name == limit {
			return c.Result, true
		}
	}
	return result, false
}

// Attach returns r as its handler must get it for [SetCost] to work. Call it after
// [Middleware.Admit] or [Middleware.Check]; [Middleware.Handler] does so itself.
func (d Decision) Attach(r *http.Request) *http.Request {
	return web.Attach(r, d.admission)
}

// Settle ends a request that [Middleware.Admit] or [Middleware.Check] allowed, given the
// status of its response: it makes the refunds of [Options.Count], charges the costs given to
// [SetCost], and releases its places in flight. Defer it, or a panic keeps those for ever.
// [Middleware.Handler] does all that itself.
func (m *Middleware) Settle(_ *http.Request, d Decision, status int) {
	d.admission.Finish(status)
}

// SetCost reports, from a handler, what its request really cost under the limit of that name.
// When the handler returns, even from a stream or a panic, the charge is corrected to the
// last cost given: less is refunded, and more is charged, even into debt. A later call takes
// effect at once, if the charge has yet to be corrected.
//
// The limit must have a Name or a Cost. It can be a rule of package rules too. If the
// request was not charged to it, SetCost does nothing, and logs that the first time.
func SetCost(r *http.Request, limit string, actual int) {
	enforce.SetCostOrWarn(r.Context(), limit, actual)
}

// A verdict is what a Decision has beside the charges. They are passed apart, since a
// struct that held them would move them to the heap.
type verdict struct {
	allowed   bool
	status    int
	admission *enforce.Admission
}

func (v verdict) decision(strictest *enforce.Charge, all []enforce.Charge) Decision {
	d := Decision{Allowed: v.allowed, Status: v.status, admission: v.admission}
	if c := strictest; c != nil {
		d.Name, d.Key, d.Result, d.Err = c.Limit.Name, c.Key, c.Result, c.Err
	}
	if len(all) > 1 || len(all) == 1 && all[0].Limit.InFlight {
		d.charges = make([]enforce.Charge, len(all))
		copy(d.charges, all)
	}
	return d
}
