package rules

import (
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Decision is what a rule made of a request. That of [Limiter.Check] is the strictest
// rule's, and has no Rule if none applied.
type Decision struct {
	// Allowed says whether the rule lets the request go on. Status is then 200, and otherwise
	// 429, 503 if there was no decision, or 400 for a path or key with too many readings.
	Allowed bool
	Status  int
	Message string // the file's text for a refusal, if it has one

	Rule   string
	Shadow bool // the request went on, whatever the Result
	Result ratelimiter.Result
	Err    error // why there was no result

	checked   *checked           // nil in a call of OnDecision
	admission *enforce.Admission // nil unless Check charged the request
}

type checked struct {
	verdict engine.Verdict
	charges []enforce.Charge
}

func decisionOfRule(rule *rulefile.Rule, r ratelimiter.Result, err error) Decision {
	d := Decision{Allowed: true, Status: http.StatusOK, Rule: rule.Name, Shadow: rule.Shadow, Result: r, Err: err}
	if a := (web.Answer{Result: r, Err: err}); !a.Allowed() && !rule.Shadow {
		d.Allowed, d.Status, d.Message = false, a.Status(), rule.Message
	}
	return d
}

// Check charges r to every rule that matches it, holding it for as long as they say. It
// writes nothing. It is for a framework that cannot use [Limiter.Handler].
func (l *Limiter) Check(r *http.Request) Decision {
	req, c := l.requestOf(r), new(checked)
	c.verdict, c.charges = l.engine.Decide(r.Context(), &req, nil)
	v := &c.verdict
	d := Decision{Allowed: v.Allowed(), Status: v.Status(), Message: v.Message, Rule: v.Policy, Result: v.Result, Err: v.Err, checked: c}
	if d.Allowed && len(c.charges) > 0 {
		d.admission = enforce.Admit(r.Context(), c.charges)
	}
	return d
}

// Admit checks r, sets the limit headers, and writes the refusal if there is one.
// The caller serves the request only if the decision is Allowed.
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request) Decision {
	d := l.Check(r)
	d.checked.verdict.Respond(w, r, d.checked.charges)
	return d
}

// SetHeaders puts the limit headers of what [Limiter.Check] returned, and Retry-After, in the response header h.
func (l *Limiter) SetHeaders(h http.Header, r *http.Request, d Decision) {
	if d.checked != nil {
		d.checked.verdict.SetHeaders(h, r, d.checked.charges)
	}
}

// Attach returns r as its handler must get it for httplimit.SetCost to work, after
// [Limiter.Admit] or [Limiter.Check].
func (d Decision) Attach(r *http.Request) *http.Request {
	return web.Attach(r, d.admission)
}

// Settle ends a request that [Limiter.Admit] or [Limiter.Check] allowed, given the status of
// its response: it makes the refunds of countStatus, charges the costs given to httplimit.SetCost,
// and releases its places in flight. Defer it, or a panic keeps those for ever.
func (l *Limiter) Settle(_ *http.Request, d Decision, status int) {
	d.admission.Finish(status)
}
