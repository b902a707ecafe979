package httplimit

import (
	"io"
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// SetHeaders puts the limit headers of d, and Retry-After, in the response header
// h. If h already describes a stricter limit that also allowed r, that stays.
func (m *Middleware) SetHeaders(h http.Header, r *http.Request, d Decision) {
	if !m.opts.Shadow && d.Name != "" {
		m.style.Set(h, r, &web.Answer{Result: d.Result, Err: d.Err, Policy: d.Name}, d.charges)
	}
}

// respond sets the limit headers, and writes any refusal. c is the strictest charge.
func (m *Middleware) respond(w http.ResponseWriter, r *http.Request, v verdict, c *enforce.Charge, all []enforce.Charge) {
	if c == nil || m.opts.Shadow {
		return
	}
	h := w.Header()
	if c.Err != nil || !m.style.SetFast(h, &c.Result) {
		m.style.Set(h, r, &web.Answer{Result: c.Result, Err: c.Err, Policy: c.Limit.Name}, all)
	}
	if v.allowed {
		return
	}

	if m.opts.Refuse != nil {
		// A forgotten WriteHeader must not turn a refusal into a 200.
		d := v.decision(c, all)
		web.RefuseWith(w, r, d.Status, func(w http.ResponseWriter) { m.opts.Refuse(w, r, d) })
		return
	}
	message := m.opts.Message
	h["Content-Type"] = m.contentType
	if web.StatusOfFailure(c.Err) != 0 {
		message = web.FailureText(v.status)
		h.Set("Content-Type", web.PlainText)
	}
	web.DiscardBody(w, r)
	w.WriteHeader(v.status)
	_, _ = io.WriteString(w, message) // a client that has left needs no answer
}
