package engine

import (
	"cmp"
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Style is the limit headers that every answer carries.
const Style = web.Standard

// RequestOf describes a request that a client sent to a net/http server.
func RequestOf(r *http.Request) Request {
	return Request{Method: web.Method(r.Method), Host: r.Host, Target: cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), Message: direct{r}}
}

type direct struct{ r *http.Request }

func (d direct) Header(name string) string   { return d.r.Header.Get(name) }
func (d direct) Client(t *Trust) web.Address { return t.Direct.Of(d.r) }

// Trusts reports whether r came straight from one of the file's trusted proxies.
func (e *Engine) Trusts(r *http.Request) bool {
	return web.ParseAddress(r.RemoteAddr).In(e.plan.Load().trust.Proxies)
}

// Admit sets the limit headers and reports true, or else writes the whole refusal.
func Admit(w http.ResponseWriter, a *web.Answer) bool {
	if !a.Allowed() {
		Style.Refuse(w, a)
		return false
	}
	Style.Set(w.Header(), a, nil)
	return true
}
