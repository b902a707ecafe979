package httplimit

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Middleware limits requests. It is safe for concurrent use, and all the
// handlers that it wraps share its allowances.
type Middleware struct {
	opts               Options
	limits, preflights *requestlimit.Limits[*http.Request]
	filters            []filter
	clients            *web.Clients
	responder          web.Responder
}

// New returns middleware that charges requests to limiter, which stays the
// caller's to close. It panics on a bad argument.
func New(limiter *ratelimiter.BucketLimiter, opts Options) *Middleware {
	style, err := opts.style()
	check(cmp.Or(opts.validate(), err))
	m := &Middleware{opts: opts, clients: opts.Client.finder()}
	m.responder = web.Responder{Style: style, Status: opts.Status, Message: opts.Message, ContentType: opts.ContentType, JSON: opts.JSON}
	m.filters = opts.filters(m.clients)

	wait, err := web.WaitBounds(opts.MaxWait, opts.MaxWaiting)
	check(err)
	own := Limit{
		Limiter: limiter, Name: opts.Name, Key: opts.Key, Cost: opts.Cost, Quota: opts.Quota,
		Block: opts.Block, MaxBlock: opts.MaxBlock, Priority: opts.Priority,
	}
	if opts.Headers&IETF != 0 && len(opts.Also) > 0 { // these list every limit, so the decision must keep them all
		own.Name = cmp.Or(own.Name, "default")
	}
	var limits, preflights []requestLimit
	for _, l := range append([]Limit{own}, opts.Also...) {
		limits, preflights = append(limits, m.convert(l, wait, false)), append(preflights, m.convert(l, wait, true))
	}
	common := requestlimit.Options[*http.Request]{Shadow: opts.Shadow}
	if opts.OnRefused != nil {
		common.OnRefused = func(r *http.Request, d requestlimit.Decision) { opts.OnRefused(r, decisionOf(&d, &m.responder)) }
	}
	m.limits, err = requestlimit.New(limits, common)
	check(err)
	m.preflights, err = requestlimit.New(preflights, common)
	check(err)
	return m
}

type requestLimit = requestlimit.Limit[*http.Request]

// convert returns l for requests, or else for CORS preflights. Those have an allowance of their own,
// and are neither blocked nor refunded.
func (m *Middleware) convert(l Limit, wait *ratelimiter.WaitBounds, forPreflights bool) requestLimit {
	limit := requestLimit{
		Limiter: l.Limiter, Name: l.Name, Key: m.clients.KeyOf, Cost: l.Cost, Quota: l.Quota, Skip: l.Skip, Count: l.Count,
		Block: l.Block, MaxBlock: l.MaxBlock, Wait: wait, Priority: l.Priority, Shadow: l.Shadow,
	}
	if l.Count == nil {
		limit.Count = m.opts.Count
	}
	if client := limit.Key; l.Key != nil {
		limit.Key = func(r *http.Request) string { return web.KeyOr(l.Key(r), client, r) }
	}
	if key := limit.Key; forPreflights {
		limit.Key = func(r *http.Request) string { return web.Preflight(key(r)) }
		limit.Cost, limit.Count, limit.Block, limit.MaxBlock = nil, nil, 0, 0
	}
	if key := limit.Key; l.Key != nil {
		limit.AllKeys = func(r *http.Request) (map[string]*http.Request, error) { return allKeys(r, key) }
	}
	return limit
}

// check panics on a mistake in how the program is put together.
func check(err error) {
	if err != nil {
		panic(fmt.Errorf("httplimit: %w", err))
	}
}

// Handler returns next behind the limits.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if m.opts.MaxWait > 0 { // only here, since a caller of Admit or Check may have passed a copy of the request
			ctx = web.WatchingHangUp(r)
		}
		var d requestlimit.Decision
		m.decide(ctx, r, &d)
		m.respond(w, r, &d)
		web.Serve(next, w, r, &d)
	})
}

// Admit checks r, sets the limit headers, and writes the refusal if there is one.
// The caller serves the request only if the decision is Allowed.
func (m *Middleware) Admit(w http.ResponseWriter, r *http.Request) Decision {
	d := m.Check(r)
	m.respond(w, r, &d.request)
	return d
}

// Check charges r to the limits, holding it for up to [Options.MaxWait], and
// calls [Options.OnRefused] for a refusal. It writes nothing.
func (m *Middleware) Check(r *http.Request) Decision {
	var d requestlimit.Decision
	m.decide(r.Context(), r, &d)
	return decisionOf(&d, &m.responder)
}

// decide fills in d, since to return it would cost another copy.
func (m *Middleware) decide(ctx context.Context, r *http.Request, d *requestlimit.Decision) {
	for _, passes := range m.filters {
		if passes(r) {
			d.Allowed = true
			return
		}
	}
	limits := m.limits
	if r.Method == http.MethodOptions && r.ContentLength == 0 && web.IsPreflight(r.Header.Values, r.URL.RawQuery) {
		limits = m.preflights
	}
	*d = limits.Admit(ctx, r)
}

// SetHeaders puts the limit headers of d, and Retry-After, in the response header
// h. If h already describes a stricter limit that also allowed r, that stays.
func (m *Middleware) SetHeaders(h http.Header, r *http.Request, d Decision) {
	if !m.opts.Shadow && d.Name != "" {
		d.request.Allowed, d.request.Name, d.request.Result, d.request.Err = d.Allowed, d.Name, d.Result, d.Err // which the caller may have changed
		m.responder.SetHeaders(h, r, &d.request)
	}
}

// respond sets the limit headers, and writes any refusal.
func (m *Middleware) respond(w http.ResponseWriter, r *http.Request, d *requestlimit.Decision) {
	switch {
	case m.opts.Shadow:
	case d.Allowed || m.opts.Refuse == nil:
		m.responder.Respond(w, r, d)
	default:
		m.responder.SetHeaders(w.Header(), r, d)
		refusal := decisionOf(d, &m.responder)
		// A forgotten WriteHeader must not turn a refusal into a 200.
		web.RefuseWith(w, r, refusal.Status, func(w http.ResponseWriter) { m.opts.Refuse(w, r, refusal) })
	}
}
