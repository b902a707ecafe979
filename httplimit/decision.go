package httplimit

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/waitqueue"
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
	if len(m.limits) > 1 || m.opts.MaxWait > 0 || m.opts.Count != nil {
		m.takeAll(r, d)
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

// takeOne is takeAll for one limit that neither waits nor settles. It does not allocate.
func (m *Middleware) takeOne(r *http.Request, d *Decision) {
	l := &m.limits[0]
	d.Name, d.Key = l.Name, m.key(l, r)
	var c ratelimiter.Charge
	l.charge(d.Key, r, &c)
	d.Result, d.Err = c.Bucket.Take(r.Context(), c.Cost)
}

// usualLimits is how many a request can have before the lists of them are allocated.
const usualLimits = 4

func (m *Middleware) takeAll(r *http.Request, d *Decision) {
	type label struct{ name, key string }
	labels, charges := make([]label, 0, usualLimits), make([]ratelimiter.Charge, 0, usualLimits)
	for i := range m.limits {
		if l := &m.limits[i]; l.Skip == nil || !l.Skip(r) {
			key := m.key(l, r)
			labels, charges = append(labels, label{l.Name, key}), append(charges, ratelimiter.Charge{})
			l.charge(key, r, &charges[len(charges)-1])
		}
	}

	var results ratelimiter.Results
	if m.opts.MaxWait == 0 {
		results, d.Err = ratelimiter.TakeAll(r.Context(), charges...)
	} else {
		ctx := &waitqueue.BoundedContext{Context: r.Context(), Bounds: m.waitBounds}
		if d.ownsBody && r.ContentLength != 0 {
			ctx.OnWait = func() { web.WatchHangUp(r) }
		}
		results, d.Err = ratelimiter.WaitAll(ctx, charges...)
	}

	i, strictest := web.Strictest(results)
	d.Name, d.Key, d.Result = labels[i].name, labels[i].key, strictest
	if m.opts.Count != nil && strictest.Allowed {
		d.receipts = make([]receipt, len(charges))
		for i, c := range charges {
			d.receipts[i] = receipt{c.Bucket, results[i]}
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
