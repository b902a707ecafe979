package throttle

import (
	"io"
	"net/http"
	"net/url"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/pace"
)

// An HTTPClient is an [http.Client] that sends at one steady rate, to all hosts
// together. Each redirect is a request of its own, Timeout includes the wait,
// and a server's Retry-After pauses the whole client, as described at [Transport].
//
// Where an *http.Client is wanted, pass &c.Client: it keeps to the same rate, as
// long as Client.Transport, which does the limiting, is left in place.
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
	if _, intact := client.Transport.(gate); intact || client.Transport == nil {
		client.Transport = c.Transport
	}
	client.Transport = c.around(client.Transport)
	return &client
}

func (c *HTTPClient) around(base http.RoundTripper) *Transport {
	return &Transport{Limiter: c.limiter, Base: base, Key: Global}
}

// A gate is the embedded client's transport. It looks up the outer Transport
// field for each request, so that setting that field cannot remove the limit.
type gate struct{ c *HTTPClient }

func (g gate) RoundTrip(r *http.Request) (*http.Response, error) {
	return g.c.around(g.c.Transport).RoundTrip(r)
}

func (g gate) CloseIdleConnections() { g.c.around(g.c.Transport).CloseIdleConnections() }
