package httplimit

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// decide returns no strictest charge for a request that passes untouched. ownsBody means that r is
// the very request to be served, so that its Body may be replaced. A caller of Check may have passed a copy.
func (m *Middleware) decide(r *http.Request, charges []enforce.Charge, ownsBody bool) (v verdict, strictest *enforce.Charge) {
	v = verdict{allowed: true, status: http.StatusOK}
	switch {
	case len(charges) == 0:
		return v, nil
	case charges[0].Err != nil:
		strictest = &charges[0]
	case ownsBody && m.opts.MaxWait > 0 && r.ContentLength != 0:
		strictest = enforce.Decide(r.Context(), charges, func() { web.WatchHangUp(r) })
	default:
		strictest = enforce.Decide(r.Context(), charges, nil)
	}

	if !strictest.Allowed() { // the first limit is never a shadow, so there is one
		if !m.opts.Shadow {
			v = verdict{status: cmp.Or(web.StatusOfFailure(strictest.Err), m.opts.Status)}
		}
		m.report(r, v, strictest, charges)
		return v, strictest
	}
	if m.settles {
		v.admission = enforce.Admit(r.Context(), charges)
	}
	for i := 1; i < len(charges); i++ {
		if !charges[i].Allowed() {
			m.report(r, v, &charges[i], charges)
		}
	}
	return v, strictest
}

// appendCharges finds what r owes. If a key has too many values, that is one charge with an error.
func (m *Middleware) appendCharges(charges []enforce.Charge, r *http.Request) []enforce.Charge {
	for _, passes := range m.filters {
		if passes(r) {
			return nil
		}
	}
	for i := range m.limits {
		l, before := &m.limits[i], len(charges)
		if l.Skip != nil && l.Skip(r) {
			continue
		}
		if charges = m.appendForEachKey(charges, l, r); len(charges)-before > web.MaxValues {
			if !l.Shadow {
				return append(charges[:0], enforce.Charge{Limit: l.policy, Err: web.ErrAmbiguous})
			}
			charges = charges[:before]
		}
	}
	return charges
}

func (m *Middleware) appendForEachKey(charges []enforce.Charge, l *limit, r *http.Request) []enforce.Charge {
	var key string
	if l.Key != nil {
		key = l.Key(r)
	}
	switch {
	case l.Key == nil:
		key = m.clients.Key(m.clients.Of(r))
	case key == "":
		key = web.Keyless(m.clients.Key(m.clients.Of(r)))
	case !isSeveral(key):
		key = web.Keyed(key)
	default:
		for _, value := range valuesOf(key) {
			charges = l.appendCharge(charges, web.Keyed(value), r)
		}
		return charges
	}
	return l.appendCharge(charges, key, r)
}

func (l *limit) appendCharge(charges []enforce.Charge, key string, r *http.Request) []enforce.Charge {
	preflight := r.Method == http.MethodOptions && r.ContentLength == 0 && web.IsPreflight(r.Method, r.Header.Values)
	if preflight {
		key = web.Preflight(key)
	}
	charges = append(charges, enforce.Charge{})
	c := &charges[len(charges)-1]
	c.Limit, c.Key, c.Bucket, c.Cost = l.policy, key, l.Limiter.GetOrAdd(key), 1
	if l.Quota != nil {
		if q := l.Quota(r); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	if l.Cost != nil && !preflight {
		c.Cost = l.Cost(r)
	}
	return charges
}

// report tells of a refusal, which may have been waived.
func (m *Middleware) report(r *http.Request, v verdict, refused *enforce.Charge, all []enforce.Charge) {
	switch name, err := refused.Limit.Name, refused.Err; {
	case m.opts.OnRefused != nil:
		m.opts.OnRefused(r, v.decision(refused, all))
	case err != nil && errors.Is(err, r.Context().Err()): // the client has left
	case web.StatusOfFailure(err) == http.StatusServiceUnavailable:
		m.logging.Do(func() { slog.Error("rate limiter could not decide on a request", "limit", name, "error", err) })
	case v.allowed:
		m.logging.Do(func() { slog.Info("rate limiter in shadow mode would have refused a request", "limit", name) })
	}
}
