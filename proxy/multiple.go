package proxy

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

// A RateLimitedMultipleRP is an [http.Handler] that sends /host:port/rest to that
// backend as /rest. One rate covers all backends and added handlers. A request
// that matches none is answered at once and costs nothing.
type RateLimitedMultipleRP struct {
	// Router has the pattern /host:port/ for each backend, and takes more
	// handlers. Serve the proxy, not Router, or those are not limited.
	Router *http.ServeMux

	backends map[string]route // by pattern
	queued   http.Handler     // Router, behind the queue
}

// A route leads from the paths under prefix, through the queue, to a backend.
type route struct {
	prefix string
	queued http.Handler
}

// NewRateLimitedMultipleRP returns a proxy that sends its targets at most rate
// requests a second in all. A target with no port is reached by its bare host as
// well as with its scheme's port. It panics if rate is not above zero, a target
// is not an http or https URL, or two targets have one host.
func NewRateLimitedMultipleRP(rate float64, targets ...*url.URL) *RateLimitedMultipleRP {
	const caller = "proxy.NewRateLimitedMultipleRP"
	queue := newQueue(caller, rate)
	p := &RateLimitedMultipleRP{Router: http.NewServeMux(), backends: map[string]route{}}
	p.queued = queue(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.Router.ServeHTTP(w, r) }))
	for i, target := range targets {
		server, err := upstream.New(target, upstream.Options{})
		if err != nil {
			panic(fmt.Errorf("%s: targets[%d] %w", caller, i, err))
		}
		for _, host := range hostsOf(target) {
			prefix, pattern := "/"+host, "/"+url.PathEscape(host)+"/"
			if _, taken := p.backends[pattern]; taken {
				panic(fmt.Errorf("%s: targets[%d] repeats the host %s, which is all that tells backends apart", caller, i, host))
			}
			p.backends[pattern] = route{prefix, queue(strip(prefix, upstream.MergeLimits(server)))}
			p.Router.Handle(pattern, p.backends[pattern].queued)
		}
	}
	return p
}

func hostsOf(target *url.URL) []string {
	switch {
	case target.Port() != "":
		return []string{target.Host}
	case target.Scheme == "https":
		return []string{target.Host, target.Host + ":443"}
	}
	return []string{target.Host, target.Host + ":80"}
}

// strip is [http.StripPrefix] for a first segment, however the client escaped it.
func strip(prefix string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stripped, u := *r, *r.URL
		_, rest, _ := strings.Cut(strings.TrimPrefix(u.RawPath, "/"), "/")
		u.Path, u.RawPath = strings.TrimPrefix(u.Path, prefix), "/"+rest // ignored unless it spells Path
		stripped.URL = &u
		next.ServeHTTP(w, &stripped)
	})
}

// ServeHTTP waits for the request's turn and routes it.
func (p *RateLimitedMultipleRP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	handler, pattern := p.Router.Handler(r)
	backend, listed := p.backends[pattern]
	switch {
	case listed && strings.HasPrefix(r.URL.Path+"/", backend.prefix+"/"):
		// Router would redirect a path such as /a//b, which is for the backend to judge.
		handler = backend.queued
	case !listed && pattern != "":
		handler = p.queued
	}
	handler.ServeHTTP(w, r)
}
