package httplimit

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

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
		l := &m.limits[0]
		d.Name, d.Key = l.Name, m.key(l, r)
		d.Result, d.Err = l.bucket(d.Key, r).Take(r.Context(), l.cost(r))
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

func (l *Limit) bucket(key string, r *http.Request) ratelimiter.Bucket {
	if l.Quota != nil {
		if q := l.Quota(r); q != (algorithms.Quota{}) {
			return l.Limiter.GetOrAdd(key).WithQuota(q)
		}
	}
	return l.Limiter.GetOrAdd(key)
}

func (l *Limit) cost(r *http.Request) int {
	if l.Cost == nil {
		return 1
	}
	return l.Cost(r)
}

// An account is one key of one limit.
type account struct {
	limit *Limit
	key   string
}

// A bill is what one request owes. Its slices run in parallel.
type bill struct {
	accounts []account
	charges  []ratelimiter.Charge
	results  ratelimiter.Results
	err      error
}

func (b *bill) take(ctx context.Context) { b.results, b.err = ratelimiter.TakeAll(ctx, b.charges...) }

// strictest returns the result that binds, and its index.
func (b *bill) strictest() (int, ratelimiter.Result) {
	strictest := b.results.Strictest()
	return slices.IndexFunc(b.results, func(r ratelimiter.Result) bool {
		r.Degraded = strictest.Degraded
		return r == strictest
	}), strictest
}

func (m *Middleware) takeAll(r *http.Request, d *Decision) {
	b := bill{accounts: make([]account, 0, len(m.limits)), charges: make([]ratelimiter.Charge, 0, len(m.limits))}
	for i := range m.limits {
		if l := &m.limits[i]; l.Skip == nil || !l.Skip(r) {
			key := m.key(l, r)
			b.accounts = append(b.accounts, account{l, key})
			b.charges = append(b.charges, ratelimiter.Charge{Bucket: l.bucket(key, r), Cost: l.cost(r)})
		}
	}
	if b.take(r.Context()); m.opts.MaxWait > 0 && !m.opts.Shadow {
		m.lobby.hold(r.Context(), &b)
	}
	i, result := b.strictest()
	d.Name, d.Key, d.Result, d.Err = b.accounts[i].limit.Name, b.accounts[i].key, result, b.err
	if m.opts.Count != nil && result.Allowed {
		for i, c := range b.charges {
			d.receipts = append(d.receipts, receipt{c.Bucket, b.results[i]})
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
