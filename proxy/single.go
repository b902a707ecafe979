package proxy

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

// A RateLimitedSingleRP is an [http.Handler] that forwards to one backend at a
// steady rate.
type RateLimitedSingleRP struct {
	// Server forwards each request once its turn has come, and has no limit
	// itself. It may be changed or replaced before use.
	Server *httputil.ReverseProxy

	queued http.Handler
}

// NewRateLimitedSingleRP returns a proxy that sends target at most rate requests
// a second. A path in target goes before each request's. It panics if rate is
// not above zero or target is not an http or https URL.
func NewRateLimitedSingleRP(rate float64, target *url.URL) *RateLimitedSingleRP {
	const caller = "proxy.NewRateLimitedSingleRP"
	server, err := upstream.New(target, upstream.Options{})
	if err != nil {
		panic(fmt.Errorf("%s: target %w", caller, err))
	}
	p := &RateLimitedSingleRP{Server: server}
	p.queued = newQueue(caller, rate)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upstream.MergeLimits(p.Server).ServeHTTP(w, r)
	}))
	return p
}

// ServeHTTP waits for the request's turn and forwards it.
func (p *RateLimitedSingleRP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.queued.ServeHTTP(w, r)
}
