package service

import (
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

// A hostSource says whose Host header the backend gets. If it is empty, the
// upstream's scheme decides.
type hostSource string

const (
	clientsHost   hostSource = "client"
	upstreamsHost hostSource = "upstream"
)

func (h *hostSource) set(value string) error {
	*h = hostSource(value)
	if *h != clientsHost && *h != upstreamsHost {
		return errors.New("use client or upstream")
	}
	return nil
}

func (c *Config) upstreamURL() (*url.URL, error) {
	target, err := url.Parse(c.upstream)
	if err != nil { // which would quote any password
		return nil, errors.New("must be a URL like http://host:port")
	}
	return target, upstream.CheckTarget(target)
}

func (s *service) reverseProxy() (*httputil.ReverseProxy, error) {
	target, err := s.upstreamURL()
	if err != nil {
		return nil, err
	}
	// A server with TLS is usually somebody's virtual host, and answers only to its own name.
	keepHost := s.upstreamHost == clientsHost || s.upstreamHost == "" && target.Scheme == "http"
	proxy, err := upstream.New(target, upstream.Options{KeepHost: keepHost, Trusts: s.engine.Trusts})
	if err != nil {
		return nil, err
	}
	proxy.Transport, s.badCosts.Interval = costTransport{s, proxy.Transport}, time.Minute
	oncePerSecond := rate.Sometimes{Interval: time.Second}
	proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
		if r.Context().Err() != nil {
			// The client has left or stalled. A 502 would refund a countStatus rule, although
			// the backend may have acted on the request.
			panic(http.ErrAbortHandler)
		}
		oncePerSecond.Do(func() { s.log.Warn("could not forward a request", "error", err) })
		w.WriteHeader(http.StatusBadGateway)
	}
	return proxy, nil
}
