package httplimit

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/waitqueue"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Middleware limits requests. It is safe for concurrent use, and all the
// handlers that it wraps share its allowances.
type Middleware struct {
	opts    Options // with defaults filled in
	limits  []Limit // New's own, then Also
	filters []filter
	clients *web.Clients
	style   web.Style
	logging rate.Sometimes

	waitBounds *waitqueue.Bounds
}

// New returns middleware that charges requests to limiter, which stays the
// caller's to close. It panics on a bad argument.
func New(limiter *ratelimiter.BucketLimiter, opts Options) *Middleware {
	limits := append([]Limit{{Limiter: limiter, Name: opts.Name, Key: opts.Key, Cost: opts.Cost, Quota: opts.Quota}}, opts.Also...)
	check(cmp.Or(opts.validate(), opts.validateLimits(limits)))
	for i := range limits {
		limits[i].Name = cmp.Or(limits[i].Name, "default")
	}
	opts.Status = cmp.Or(opts.Status, http.StatusTooManyRequests)
	opts.Message = cmp.Or(opts.Message, http.StatusText(opts.Status)+"\n")
	opts.ContentType = cmp.Or(opts.ContentType, web.PlainText)
	if opts.Shadow {
		opts.MaxWait = 0
	}
	clients := opts.Client.finder()
	return &Middleware{
		opts:    opts,
		limits:  limits,
		filters: opts.filters(clients),
		clients: clients,
		style:   web.Style(cmp.Or(opts.Headers, Standard) &^ NoHeaders),
		logging: rate.Sometimes{Interval: time.Second},

		waitBounds: &waitqueue.Bounds{MaxWait: opts.MaxWait, MaxWaiting: cmp.Or(opts.MaxWaiting, 1000)},
	}
}

// Handler returns next behind the limits.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d := Decision{ownsBody: true}
		switch {
		case !m.admit(w, r, &d):
		case m.opts.Count != nil && d.receipts != nil:
			m.serveCounted(next, w, r, d)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// Admit checks r, sets the limit headers, and writes the refusal if there is one.
// The caller serves the request only if the decision is Allowed.
func (m *Middleware) Admit(w http.ResponseWriter, r *http.Request) (d Decision) {
	m.admit(w, r, &d)
	return d
}

func (m *Middleware) admit(w http.ResponseWriter, r *http.Request, d *Decision) bool {
	m.check(r, d)
	if d.Allowed {
		m.setHeaders(w.Header(), r, d, nil)
	} else {
		m.refuse(w, r, d)
	}
	return d.Allowed
}

// SetHeaders puts the limit headers of d, and Retry-After, in the response header
// h. If h already tells of a stricter limit that also allowed r, that stays.
func (m *Middleware) SetHeaders(h http.Header, r *http.Request, d Decision) {
	m.setHeaders(h, r, &d, nil)
}

func (m *Middleware) setHeaders(h http.Header, r *http.Request, d *Decision, room []string) {
	if m.opts.Shadow || d.Name == "" || d.Err == nil && m.style.SetUsual(h, &d.Result, room) {
		return
	}
	a := web.Answer{Result: d.Result, Err: d.Err, Policy: d.Name}
	if m.style&web.Tollbooth != 0 {
		a.RemoteAddr, a.ForwardedFor = r.RemoteAddr, r.Header.Get(web.ForwardedFor)
	}
	m.style.Set(h, &a, room)
}

func (m *Middleware) refuse(w http.ResponseWriter, r *http.Request, d *Decision) {
	h, values := w.Header(), make([]string, 5)
	m.setHeaders(h, r, d, values[1:])
	if m.opts.Refuse != nil {
		m.refuseCustom(w, r, *d)
		return
	}
	message := m.opts.Message
	values[0] = m.opts.ContentType
	if d.undecided() {
		values[0], message = web.PlainText, "Service Unavailable\n"
	}
	h["Content-Type"] = values[:1:1]
	w.WriteHeader(d.Status)
	_, _ = io.WriteString(w, message) // a client that has left needs no answer
}

// refuseCustom keeps a forgotten WriteHeader from turning a refusal into a 200.
func (m *Middleware) refuseCustom(w http.ResponseWriter, r *http.Request, d Decision) {
	watched := &statusWatcher{ResponseWriter: w, implied: d.Status}
	m.opts.Refuse(watched, r, d)
	watched.begin()
}
