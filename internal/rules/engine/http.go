package engine

import (
	"cmp"
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// RequestOf describes a request that a client sent to a net/http server.
func RequestOf(r *http.Request) Request {
	return Request{
		Method: web.Method(r.Method), Host: r.Host, Path: cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), Query: r.URL.RawQuery,
		HasBody: r.ContentLength != 0, Message: direct{r},
	}
}

type direct struct{ r *http.Request }

func (d direct) Lines(name string) []string  { return d.r.Header[name] }
func (d direct) Client(t *Trust) web.Address { return t.Direct.Of(d.r) }
func (d direct) Trusted(t *Trust) bool       { return t.Direct.Trusts(web.ParseAddress(d.r.RemoteAddr)) }

// Trusts reports whether r came straight from one of the file's trusted proxies.
func (e *Engine) Trusts(r *http.Request) bool { return direct{r}.Trusted(&e.set.Load().trust) }

// EachHeader calls add for each header of the answer to req. A value is good only until add returns.
func (v *Verdict) EachHeader(req *Request, charges []enforce.Charge, add func(name string, value []byte)) {
	v.set.Headers.Each(&v.Answer, charges, add)
	v.eachCORSHeader(req.Message, func(name, value string) { add(name, []byte(value)) })
}

// SetHeaders is EachHeader for net/http.
func (v *Verdict) SetHeaders(h http.Header, r *http.Request, charges []enforce.Charge) {
	if style := &v.set.Headers; v.Err != nil || !style.SetFast(h, &v.Result) {
		style.Set(h, r, &v.Answer, charges)
	}
	v.eachCORSHeader(direct{r}, func(name, value string) {
		if name == "Vary" || name == "Access-Control-Expose-Headers" { // lists, which other middleware may have begun
			h.Add(name, value)
		} else {
			h.Set(name, value)
		}
	})
}

func (v *Verdict) eachCORSHeader(m Message, add func(name, value string)) {
	if v.set.Origins != nil && (v.Policy != "" || !v.Allowed()) {
		v.set.Origins.Each(m.Lines("Origin"), !v.Allowed(), v.set.exposed, add)
	}
}

// Respond sets the limit headers, and writes the refusal if there is one.
func (v *Verdict) Respond(w http.ResponseWriter, r *http.Request, charges []enforce.Charge) {
	v.SetHeaders(w.Header(), r, charges)
	if !v.Allowed() {
		web.Refuse(w, r, &v.Answer, v.Message)
	}
}

// Serve answers a request itself, or passes it to next.
func (v *Verdict) Serve(next http.Handler, w http.ResponseWriter, r *http.Request, charges []enforce.Charge) {
	v.Respond(w, r, charges)
	switch {
	case !v.Allowed():
	case len(charges) == 0:
		next.ServeHTTP(w, r)
	default:
		web.Serve(next, w, r, enforce.Admit(r.Context(), charges))
	}
}
