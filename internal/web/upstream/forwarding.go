package upstream

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// setForwarding tells the backend who the client is. What a trusted peer said
// of that is passed on, and what any other said is dropped.
func setForwarding(r *httputil.ProxyRequest, trusted bool) {
	in, out := r.In.Header, r.Out.Header
	for name := range out {
		// CGI and its heirs read an underscore as a dash. No proxy writes one, so
		// even from a trusted peer such a header is the client's.
		if strings.Contains(name, "_") && isForwarding(http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) ||
			!trusted && isForwarding(name) {
			delete(out, name)
		}
	}
	r.SetXForwarded()
	if !trusted {
		return
	}
	// ReverseProxy has removed these four, whoever sent them.
	out.Set(web.ForwardedFor, strings.Join(slices.Concat(in[web.ForwardedFor], out[web.ForwardedFor]), ", "))
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if in.Get(name) != "" {
			out[name] = slices.Clone(in[name])
		}
	}
}

// isForwarding reports whether a backend would take a header for a proxy's word.
func isForwarding(canonical string) bool {
	switch canonical {
	case "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip":
		return true
	}
	return strings.HasPrefix(canonical, "X-Forwarded-")
}
