package throttle

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/pace"
)

// An HTTPClient is an [http.Client] that sends at one steady rate, to all hosts
// together. Each redirect is a request of its own, Timeout includes the wait,
// and a server's Retry-After pauses the whole client, as described at [Transport].
//
// Where an *http.Client is wanted, pass &c.Client: it keeps to the same rate, as
// long as Client.Transport, which does the limiting, is left in place or wrapped.
type HTTPClient struct {
	http.Client

	// Transport sends each request once its turn has come. It starts as
	// [http.DefaultTransport], and may be replaced or wrapped before use.
	Transport http.RoundTripper

	limiter *ratelimiter.BucketLimiter
}

// NewHTTPClient returns a client that sends at most rate requests a second. It
// panics if rate is not above zero.
func NewHTTPClient(rate float64) *HTTPClient {
	c := &HTTPClient{Transport: http.DefaultTransport, limiter: pace.New("throttle.NewHTTPClient", rate)}
	c.Client.Transport = gate{c}
	return c
}

// Do is [http.Client.Do] at the client's rate.
func (c *HTTPClient) Do(req *http.Request) (*http.Response, error) { return c.limited().Do(req) }

// Get is [http.Client.Get] at the client's rate.
func (c *HTTPClient) Get(url string) (*http.Response, error) { return c.limited().Get(url) }

// Head is [http.Client.Head] at the client's rate.
func (c *HTTPClient) Head(url string) (*http.Response, error) { return c.limited().Head(url) }

// Post is [http.Client.Post] at the client's rate.
func (c *HTTPClient) Post(url, contentType string, body io.Reader) (*http.Response, error) {
	return c.limited().Post(url, contentType, body)
}

// PostForm is [http.Client.PostForm] at the client's rate.
func (c *HTTPClient) PostForm(url string, data url.Values) (*http.Response, error) {
	return c.limited().PostForm(url, data)
}

// limited is the embedded client, with the limit put back if it was overwritten.
func (c *HTTPClient) limited() *http.Client {
	client := c.Client
	if own := (gate{c}); client.Transport == nil {
		client.Transport = own
	} else if client.Transport != own {
		client.Transport = c.around(prepaid{own, client.Transport})
	}
	return &client
}

func (c *HTTPClient) around(base http.RoundTripper) *Transport {
	return &Transport{Limiter: c.limiter, Base: base, Key: Global}
}

// A gate is the embedded client's transport. It looks up the outer Transport
// field for each request, so that setting that field cannot remove the limit.
type gate struct{ c *HTTPClient }

func (g gate) RoundTrip(r *http.Request) (*http.Response, error) {
	t := g.c.around(g.c.Transport)
	if used, ok := r.Context().Value(g).(*atomic.Bool); ok && !used.Swap(true) {
		return t.send(r, t.Limiter.GetOrAdd(Global(r)))
	}
	return t.RoundTrip(r)
}

func (g gate) CloseIdleConnections() { g.c.around(g.c.Transport).CloseIdleConnections() }

// prepaid gives a request one free pass through a gate. What took the gate's
// place may well be a wrapper around it, and a request should not wait twice.
type prepaid struct {
	gate gate
	next http.RoundTripper
}

func (p prepaid) RoundTrip(r *http.Request) (*http.Response, error) {
	return p.next.RoundTrip(r.WithContext(context.WithValue(r.Context(), p.gate, new(atomic.Bool))))
}
