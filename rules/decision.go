package rules

import (
	"net/http"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Decision is what a rule made of a request. That of [Limiter.Check] is the strictest
// rule's, and has no Rule if none applied.
type Decision struct {
	// Allowed says whether the rule lets the request go on. Status is then 200, and otherwise
	// 429, 503 if there was no decision, or 400, 413 or 415 if the path or key cannot be told.
	Allowed bool
	Status  int
	Message string // the file's text for a refusal, if it has one

	Rule   string
	Shadow bool // the request went on, whatever the Result
	Result ratelimiter.Result
	Err    error // why there was no result

	verdict *engine.Verdict // nil in a call of OnDecision
}

func decisionOfRule(rule *rulefile.Rule, r ratelimiter.Result, err error) Decision {
	d := Decision{Allowed: rule.Shadow || r.Allowed && err == nil, Rule: rule.Name, Shadow: rule.Shadow, Result: r, Err: err}
	d.Status = new(web.Responder).StatusOf(&requestlimit.Decision{Allowed: d.Allowed, Result: r, Err: err})
	if !d.Allowed {
		d.Message = rule.Message
	}
	return d
}

// Check charges r to every rule that matches it, holding it for as long as they say. It
// writes nothing. It is for a framework that cannot use [Limiter.Handler].
func (l *Limiter) Check(r *http.Request) Decision {
	req := l.requestOf(r)
	v := new(l.engine.Decide(r.Context(), &req, nil))
	d := Decision{
		Allowed: v.Allowed, Status: v.Responder.StatusOf(&v.Decision), Message: strings.TrimSpace(v.Responder.Message),
		Rule: v.Name, Result: v.Result, Err: v.Err, verdict: v,
	}
	d.Result.Allowed = d.Result.Allowed || d.Allowed // also if no rule applied
	return d
}

// Admit checks r, sets the limit headers, and writes the refusal if there is one.
// The caller serves the request only if the decision is Allowed.
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request) Decision {
	d := l.Check(r)
	d.verdict.Responder.Respond(w, r, &d.verdict.Decision)
	return d
}

// SetHeaders puts the limit headers of what [Limiter.Check] returned, and Retry-After, in the response header h.
func (l *Limiter) SetHeaders(h http.Header, r *http.Request, d Decision) {
	if d.verdict != nil {
		d.verdict.Responder.SetHeaders(h, r, &d.verdict.Decision)
	}
}

// Attach returns r as its handler must get it for httplimit.SetCost to work, after
// [Limiter.Admit] or [Limiter.Check].
func (d Decision) Attach(r *http.Request) *http.Request {
	if d.verdict == nil {
		return r
	}
	return web.Attach(r, &d.verdict.Decision)
}

// Settle ends a request that [Limiter.Admit] or [Limiter.Check] allowed, given the status of
// its response: it makes the refunds of countStatus, charges the costs given to httplimit.SetCost,
// and releases its places in flight. Defer it, or a panic keeps those for ever.
func (l *Limiter) Settle(_ *http.Request, d Decision, status int) {
	if d.verdict != nil {
		d.verdict.SetOutcome(status)
		d.verdict.Finish()
	}
}
