package throttle_test

import (
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/throttle"
)

//nolint:bodyclose // done closes them
func TestEveryWayOfSendingIsLimited(t *testing.T) {
	for name, install := range map[string]func(*throttle.HTTPClient, http.RoundTripper){
		"Transport set":        func(c *throttle.HTTPClient, rt http.RoundTripper) { c.Transport = rt },
		"Client.Transport set": func(c *throttle.HTTPClient, rt http.RoundTripper) { c.Client.Transport = rt },
		"Client replaced":      func(c *throttle.HTTPClient, rt http.RoundTripper) { c.Client, c.Transport = http.Client{}, rt },
		"Client.Transport wrapped": func(c *throttle.HTTPClient, rt http.RoundTripper) {
			c.Client.Transport, c.Transport = roundTripFunc(c.Client.Transport.RoundTrip), rt
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := newNetwork(&http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {"http://b.test"}}})
				client := throttle.NewHTTPClient(0.5)
				install(client, network)
				done := func(resp *http.Response, err error) {
					require.NoError(t, err)
					assert.NoError(t, resp.Body.Close())
				}
				done(client.Get("http://a.test"))
				done(client.Head("http://a.test"))
				done(client.Post("http://a.test", "text/plain", http.NoBody))
				done(client.PostForm("http://a.test", nil))
				done(client.Do(&http.Request{URL: &url.URL{Scheme: "http", Host: "a.test"}}))
				assert.Equal(t, seconds(0, 2, 4, 6, 8, 10), network.times)
			})
		})
	}
}

func TestEmbeddedClientSharesTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, client := newNetwork(), throttle.NewHTTPClient(1)
		client.Transport = network
		for _, get := range []func(string) (*http.Response, error){client.Client.Get, client.Get, client.Client.Get} {
			resp, err := get("http://a.test")
			require.NoError(t, err)
			assert.NoError(t, resp.Body.Close())
		}
		assert.Equal(t, seconds(0, 1, 2), network.times)
		client.CloseIdleConnections()
		assert.True(t, network.idleClosed)
	})
}

func TestAWrappersRetriesWaitToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, client := newNetwork(tooMany("30")), throttle.NewHTTPClient(1) //nolint:bodyclose // it has no body
		client.Transport = network
		inner := client.Client.Transport
		client.Client.Transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
			for {
				if resp, err := inner.RoundTrip(r); err != nil || resp.StatusCode == http.StatusOK {
					return resp, err
				}
			}
		})
		resp, err := client.Get("http://a.test")
		require.NoError(t, err)
		assert.NoError(t, resp.Body.Close())
		assert.Equal(t, seconds(0, 30), network.times)
	})
}

func TestUnlimitedClientStillObeysTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, client := newNetwork(nil, tooMany("0")), throttle.NewHTTPClient(math.Inf(1)) //nolint:bodyclose // send closes it
		client.Transport = network
		for range 4 {
			send(t, client.Client.Transport, "http://a.test")
		}
		assert.Equal(t, seconds(0, 0, 1, 1), network.times)
	})
}

// A busy machine can only delay an arrival, so only the lower bounds are checked.
func TestRateIsHeldOverSockets(t *testing.T) {
	arrivals := newTimeline()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = arrivals.mark(r.Context())
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "/new", http.StatusFound)
		}
	}))
	client := throttle.NewHTTPClient(100)
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			if resp, err := client.Get(server.URL + "/old"); assert.NoError(t, err) {
				assert.NoError(t, resp.Body.Close())
			}
		})
	}
	wg.Wait()
	server.Close()
	assert.Len(t, arrivals.times, 20)
	for i, at := range arrivals.times {
		assert.GreaterOrEqual(t, at, time.Duration(i)*10*time.Millisecond)
	}
}
