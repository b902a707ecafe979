package httplimit

import (
	"cmp"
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

// appendCharges finds what r owes.
func (m *Middleware) appendCharges(charges []enforce.Charge, r *http.Request) []enforce.Charge {
	for _, passes := range m.filters {
		if passes(r) {
			return nil
		}
	}
	for i := range m.limits {
		l := &m.limits[i]
		switch {
		case l.Skip != nil && l.Skip(r):
		case l.Key == nil:
			charges = l.appendCharge(charges, m.clients.KeyOf(r), r)
		default:
			key := m.key(l, r)
			charges = l.appendCharge(charges, key, r)
			if last := withLastLines(r); last != nil && m.key(l, last) != key {
				charges = l.appendCharge(charges, m.key(l, last), last)
			}
		}
	}
	return charges
}

func (m *Middleware) key(l *limit, r *http.Request) string {
	if key := l.Key(r); key != "" {
		return web.Keyed(key)
	}
	return web.Keyless(m.clients.KeyOf(r))
}

func (l *limit) appendCharge(charges []enforce.Charge, key string, r *http.Request) []enforce.Charge {
	charges = append(charges, enforce.Charge{})
	c := &charges[len(charges)-1]
	c.Limit, c.Key, c.Cost = l.policy, key, 1
	if r.Method == http.MethodOptions && r.ContentLength == 0 && web.IsPreflight(r.Header.Values, r.URL.RawQuery) {
		c.Limit, c.Key = l.policy.ForPreflight(), web.Preflight(key)
	} else if l.Cost != nil {
		c.Cost = l.Cost(r)
	}
	c.Bucket = l.Limiter.GetOrAdd(c.Key)
	if l.Quota != nil {
		if q := l.Quota(r); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	return charges
}

// report passes on a refusal, which may have been waived.
func (m *Middleware) report(r *http.Request, v verdict, refused *enforce.Charge, all []enforce.Charge) {
	if m.opts.OnRefused != nil {
		m.opts.OnRefused(r, v.decision(refused, all))
	} else {
		m.log.Refusal(r.Context(), refused, v.allowed)
	}
}
