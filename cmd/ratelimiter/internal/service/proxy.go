package service

import (
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

func (s *service) reverseProxy() (*httputil.ReverseProxy, error) {
	target, err := url.Parse(s.upstream)
	if err != nil { // which would quote any password
		return nil, errors.New("must be a URL like http://host:port")
	}
	proxy, err := upstream.New(target)
	if err != nil {
		return nil, err
	}
	rewrite := proxy.Rewrite
	proxy.Rewrite = func(r *httputil.ProxyRequest) {
		if rewrite(r); s.engine.Trusts(r.In) {
			relayForwarding(r.Out.Header, r.In.Header)
		}
	}
	sparingly := rate.Sometimes{Interval: time.Second}
	proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
		if r.Context().Err() == nil {
			sparingly.Do(func() { s.log.Warn("could not forward a request", "error", err) })
		}
		w.WriteHeader(http.StatusBadGateway)
	}
	return proxy, nil
}

// relayForwarding passes on what a trusted proxy said of the client.
func relayForwarding(out, in http.Header) {
	out.Set(web.ForwardedFor, strings.Join(slices.Concat(in[web.ForwardedFor], out[web.ForwardedFor]), ", "))
	for _, name := range [...]string{"X-Forwarded-Host", "X-Forwarded-Proto"} {
		if value := in.Get(name); value != "" {
			out.Set(name, value)
		}
	}
}
