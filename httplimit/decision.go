package httplimit

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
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

	// Name, Key and Result are those of the strictest limit. They are zero for a
	// request that passed untouched. Keys may be secrets: keep them out of logs.
	Name   string
	Key    string
	Result ratelimiter.Result

	// Err is why the limiter could not decide, or [ratelimiter.ErrCostTooLarge].
	Err error

	receipts []receipt // kept only for Options.Count

	// ownsBody means that the request checked is the very one to be served, so
	// that its Body may be replaced. A caller of Check may have passed a copy.
	ownsBody bool
}

func (d *Decision) undecided() bool { return !(&web.Answer{Err: d.Err}).Decided() }

// Check charges r to the limits, holding it for up to [Options.MaxWait], and
// tells [Options.OnRefused] of a refusal. It writes nothing.
func (m *Middleware) Check(r *http.Request) (d Decision) {
	m.check(r, &d)
	return d
}

func (m *Middleware) check(r *http.Request, d *Decision) {
	d.Allowed, d.Status = true, http.StatusOK
	for _, passes := range m.filters {
		if passes(r) {
			return
		}
	}
	if len(m.limits) > 1 {
		m.conclude(r, m.takeAll(r), d)
	} else {
		m.takeOne(r, d)
	}
	if d.Result.Allowed && d.Err == nil {
		return
	}
	if !m.opts.Shadow {
		if d.Allowed, d.Status = false, m.opts.Status; d.undecided() {
			d.Status = http.StatusServiceUnavailable
		}
	}
	m.report(r, d)
}

func (m *Middleware) key(l *Limit, r *http.Request) string {
	if l.Key == nil {
		return m.clients.Key(m.clients.Of(r))
	}
	if key := l.Key(r); key != "" {
		return web.Keyed(key)
	}
	return web.Keyless(m.clients.Key(m.clients.Of(r)))
}

func (l *Limit) charge(key string, r *http.Request, c *ratelimiter.Charge) {
	c.Bucket, c.Cost = l.Limiter.GetOrAdd(key), 1
	if l.Quota != nil {
		if q := l.Quota(r); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	if l.Cost != nil {
		c.Cost = l.Cost(r)
	}
}

// takeOne draws up a bill, which allocates, only if there is more to do.
func (m *Middleware) takeOne(r *http.Request, d *Decision) {
	l := &m.limits[0]
	d.Name, d.Key = l.Name, m.key(l, r)
	var c ratelimiter.Charge
	l.charge(d.Key, r, &c)
	if m.lobby.holds(account{l, d.Key}) {
		d.Result, d.Err = behind(r.Context(), c)
	} else {
		d.Result, d.Err = c.Bucket.Take(r.Context(), c.Cost)
	}
	if m.opts.Count != nil || !d.Result.Allowed && m.lobby.maxWait > 0 {
		m.conclude(r, bill{[]account{{l, d.Key}}, []ratelimiter.Charge{c}, ratelimiter.Results{d.Result}, d.Err}, d)
	}
}

func (m *Middleware) takeAll(r *http.Request) bill {
	b := bill{accounts: make([]account, 0, len(m.limits)), charges: make([]ratelimiter.Charge, len(m.limits))}
	for i := range m.limits {
		if l := &m.limits[i]; l.Skip == nil || !l.Skip(r) {
			key := m.key(l, r)
			l.charge(key, r, &b.charges[len(b.accounts)])
			b.accounts = append(b.accounts, account{l, key})
		}
	}
	b.charges = b.charges[:len(b.accounts)]
	b.take(r.Context())
	return b
}

// conclude holds r if that may help, and fills in d from the outcome.
func (m *Middleware) conclude(r *http.Request, b bill, d *Decision) {
	m.lobby.hold(r, &b, d.ownsBody)
	i, result := web.Strictest(b.results)
	d.Name, d.Key, d.Result, d.Err = b.accounts[i].limit.Name, b.accounts[i].key, result, b.err
	if m.opts.Count != nil && result.Allowed {
		d.receipts = make([]receipt, len(b.charges))
		for i, c := range b.charges {
			d.receipts[i] = receipt{c.Bucket, b.results[i]}
		}
	}
}

func (m *Middleware) report(r *http.Request, d *Decision) {
	switch name, err := d.Name, d.Err; {
	case m.opts.OnRefused != nil:
		m.opts.OnRefused(r, *d)
	case err != nil && errors.Is(err, r.Context().Err()): // the client has left
	case d.undecided():
		m.logging.Do(func() { slog.Error("rate limiter could not decide on a request", "limit", name, "error", err) })
	case m.opts.Shadow:
		m.logging.Do(func() { slog.Info("rate limiter in shadow mode would have refused a request", "limit", name) })
	}
}
