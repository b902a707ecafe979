package throttle

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/pace"
)

// An HTTPClient is an [http.Client] that sends at one steady rate, to all hosts
// together. Each redirect is a request of its own, Timeout includes the wait,
// and requests to a host are held when it says that it has no room, as described
// at [Transport].
//
// Where an *http.Client is wanted, pass &c.Client: it keeps to the same rate, as
// long as Client.Transport, which does the limiting, is left in place or wrapped.
type HTTPClient struct {
	http.Client

	// Transport sends each request once its turn has come. It starts as
	// [http.DefaultTransport], and may be replaced or wrapped before use.
	Transport http.RoundTripper

	limit *Transport // its Base is not used
}

// NewHTTPClient returns a client that sends at most rate requests a second. It
// panics if rate is not above zero.
func NewHTTPClient(rate float64) *HTTPClient {
	c := &HTTPClient{Transport: http.DefaultTransport, limit: &Transport{Limiter: pace.New("throttle.NewHTTPClient", rate), Key: Global}}
	c.Client.Transport = limitingTransport{c}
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
	if own := (limitingTransport{c}); client.Transport == nil {
		client.Transport = own
	} else if client.Transport != own {
		client.Transport = replacedTransport{own, client.Transport}
	}
	return &client
}

// transport gives a client that NewHTTPClient did not make one that fails each request with the reason.
func (c *HTTPClient) transport() *Transport {
	if c.limit == nil {
		return new(Transport)
	}
	return c.limit
}

// A limitingTransport is the embedded client's transport. It looks up the outer Transport
// field for each request, so that setting that field cannot remove the limit.
type limitingTransport struct{ client *HTTPClient }

func (t limitingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if charged, ok := r.Context().Value(t).(*atomic.Pointer[call]); ok {
		if c := charged.Swap(nil); c != nil {
			return c.send(r, t.client.Transport)
		}
	}
	return t.client.transport().roundTrip(r, t.client.Transport)
}

func (t limitingTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.client.Transport}).CloseIdleConnections()
}

// A replacedTransport limits the requests of a client whose embedded transport was overwritten.
// The replacement may wrap the original, and a request should not wait twice, so it is marked as charged.
type replacedTransport struct {
	original    limitingTransport
	replacement http.RoundTripper
}

func (t replacedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.original.client.transport().roundTrip(r, t)
}

// markCharged lets r pass the original transport once without waiting.
func (t replacedTransport) markCharged(r *http.Request, c *call) *http.Request {
	charged := new(atomic.Pointer[call])
	charged.Store(c)
	return r.WithContext(context.WithValue(r.Context(), t.original, charged))
}
