package throttle

import (
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/throttle/internal/serverlimit"
)

// A Transport is an [http.RoundTripper] that makes each request wait for a
// limiter. Processes whose limiters share a storage share one budget.
//
// It also reads what each response says remains of the server's own limits, and
// holds requests until the server has room for them; a hold of over two minutes that no
// refusal has backed is tested by one request after a minute. A 429 pauses requests for the
// time given, from one second up to MaxBlock. So does a 503 with Retry-After, and a
// 403 whose headers say that it is a rate limit. That response still goes to the
// caller: nothing is retried. What a host says holds only the requests to that host
// that have the same Key.
//
// It is safe for concurrent use. Do not copy it or change its fields once it is in use.
type Transport struct {
	// Limiter is required. Its template must not be a [ratelimiter.Cloner],
	// which cannot wait. Under an in-flight limit, a request holds its place until the
	// response's body is closed or has been read to its end.
	Limiter *ratelimiter.BucketLimiter

	// Base sends the requests; nil means [http.DefaultTransport].
	Base http.RoundTripper

	// Key says whose budget a request spends; nil means [ByHost].
	Key func(*http.Request) string

	// Cost says how much it spends; nil means 1.
	Cost func(*http.Request) int

	// Quota chooses a request's limit, such as its host's crawl delay. Nil, or the
	// zero Quota, means the limiter's own.
	Quota func(*http.Request) algorithms.Quota

	// Priority puts a request before the waiting requests of a lower one, under all
	// the limits and under the server's. Nil means 0 for all.
	Priority func(*http.Request) int

	// MaxBlock caps the time for which one response can hold requests; 0 means an hour.
	MaxBlock time.Duration

	// Name stands for this limit in [SetCost]; "" means "default".
	Name string

	// Also are more limits. A request waits until all of them have room, and is
	// charged to all of them or to none.
	Also []Limit

	// IgnoreLimitHeaders is for a server whose limit headers are wrong. Refusals
	// and their Retry-After are still obeyed.
	IgnoreLimitHeaders bool

	serverLimits serverlimit.Tracker
}

// A Limit is one of [Transport.Also]. Its fields mean what they do in [Transport],
// for this limit alone. None is inherited from there.
type Limit struct {
	Limiter *ratelimiter.BucketLimiter // not one that another of the limits uses
	Name    string
	Key     func(*http.Request) string
	Cost    func(*http.Request) int
	Quota   func(*http.Request) algorithms.Quota
}

// charge returns what r spends under l, and its key.
func (l Limit) charge(r *http.Request, host string) (c ratelimiter.Charge, key string) {
	key, c.Cost = host, 1
	if l.Key != nil {
		key = l.Key(r)
	}
	if l.Cost != nil {
		c.Cost = l.Cost(r)
	}
	c.Bucket = l.Limiter.GetOrAdd(key)
	if l.Quota != nil {
		if q := l.Quota(r); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	return c, key
}

// ByHost gives each host and port its own budget. Letter case, a final dot and
// the scheme's default port make no difference.
func ByHost(r *http.Request) string {
	host := web.Host(r.URL.Host)
	port := strings.TrimLeft(r.URL.Port(), "0")
	if port == "" || port == "80" && r.URL.Scheme == "http" || port == "443" && r.URL.Scheme == "https" {
		return host
	}
	return net.JoinHostPort(host, port)
}

// Global gives all requests one budget.
func Global(*http.Request) string { return "global" }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.roundTrip(r, t.Base)
}

// CloseIdleConnections closes those of Base, for [http.Client.CloseIdleConnections].
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}
