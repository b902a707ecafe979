package httplimit

import (
	"cmp"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Middleware limits requests. It is safe for concurrent use, and all the
// handlers that it wraps share its allowances.
type Middleware struct {
	opts    Options // with defaults filled in
	limits  []limit // New's own, then Also
	filters []filter
	clients *web.Clients
	style   web.Style
	log     *enforce.Log

	contentType []string // shared by all refusals, which saves each an allocation

	// settles means that a charge can change after the decision. Following the
	// request for that costs a copy of it, which the plainest middleware is spared.
	settles bool
}

type limit struct {
	Limit
	policy *enforce.Limit
}

// New returns middleware that charges requests to limiter, which stays the
// caller's to close. It panics on a bad argument.
func New(limiter *ratelimiter.BucketLimiter, opts Options) *Middleware {
	style, err := opts.style()
	check(cmp.Or(opts.validate(), err))
	opts.Status = cmp.Or(opts.Status, http.StatusTooManyRequests)
	opts.Message = cmp.Or(opts.Message, http.StatusText(opts.Status)+"\n")

	m := &Middleware{opts: opts, clients: opts.Client.finder(), style: style, log: enforce.NewLog()}
	m.contentType = []string{cmp.Or(opts.ContentType, web.PlainText)}
	m.filters = opts.filters(m.clients)
	m.limits, m.settles = newLimits(limiter, &opts)
	return m
}

func newLimits(limiter *ratelimiter.BucketLimiter, opts *Options) (limits []limit, settles bool) {
	own := Limit{Limiter: limiter, Name: opts.Name, Key: opts.Key, Cost: opts.Cost, Quota: opts.Quota, Block: opts.Block}
	all := append([]Limit{own}, opts.Also...)
	common := enforce.Options{Shadow: opts.Shadow, MaxWait: opts.MaxWait, MaxWaiting: opts.MaxWaiting}
	for _, l := range all {
		if l.Count == nil {
			l.Count = opts.Count
		}
		common.Limits = append(common.Limits, enforce.LimitOptions{
			Limiter: l.Limiter, Name: l.Name, Block: l.Block, Shadow: l.Shadow, Counts: l.Count, HasCost: l.Cost != nil, HasQuota: l.Quota != nil,
		})
	}
	policies, settles, err := enforce.NewLimits(common)
	check(err)
	for i, l := range all {
		limits = append(limits, limit{l, policies[i]})
	}
	return limits, settles
}

// Handler returns next behind the limits.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch v := m.handle(w, r); {
		case !v.allowed:
		case v.admission != nil:
			web.Serve(next, w, r, v.admission)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// handle is Admit without the making of a Decision, unless a hook needs one.
func (m *Middleware) handle(w http.ResponseWriter, r *http.Request) verdict {
	charges := m.appendCharges(make([]enforce.Charge, 0, enforce.UsualCharges), r)
	v, strictest := m.decide(r, charges, true)
	m.respond(w, r, v, strictest, charges)
	return v
}

// Admit checks r, sets the limit headers, and writes the refusal if there is one.
// The caller serves the request only if the decision is Allowed.
func (m *Middleware) Admit(w http.ResponseWriter, r *http.Request) Decision {
	charges := m.appendCharges(make([]enforce.Charge, 0, enforce.UsualCharges), r)
	v, strictest := m.decide(r, charges, false)
	m.respond(w, r, v, strictest, charges)
	return v.decision(strictest, charges)
}

// Check charges r to the limits, holding it for up to [Options.MaxWait], and
// calls [Options.OnRefused] for a refusal. It writes nothing.
func (m *Middleware) Check(r *http.Request) Decision {
	charges := m.appendCharges(make([]enforce.Charge, 0, enforce.UsualCharges), r)
	v, strictest := m.decide(r, charges, false)
	return v.decision(strictest, charges)
}
