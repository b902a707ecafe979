package service_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

func TestABackendStatesTheRealCost(t *testing.T) {
	const name = "X-Rate-Limit-Cost"
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cost := r.URL.Query().Get("cost")
		switch r.URL.Path {
		case "/header":
			w.Header().Set(name, cost)
		case "/trailer":
			w.Header().Set("Trailer", name)
			defer w.Header().Set(name, cost)
		case "/unannounced":
			defer w.Header().Set(http.TrailerPrefix+name, cost)
		}
		_, _ = io.WriteString(w, "answer")
		w.(http.Flusher).Flush()
	}))
	defer backend.Close()
	s := start(t, `{"routes": [
		{"name": "tokens", "route": "/*", "algorithm": "FixedWindow", "limit": 1000, "interval": "1h", "cost": 100},
		{"name": "parallel", "route": "/*", "algorithm": "InFlight", "limit": 2}]}`, "-upstream", backend.URL)

	// Each response shows the earlier requests at their real cost, and its own at the estimate.
	for _, step := range [][2]string{
		{"/header?cost=tokens=10,other=1", "900"},
		{"/trailer?cost=tokens+=+300", "890"},
		{"/unannounced?cost=tokens=0", "590"},
		{"/header?cost=tokens=-5,tokens", "590"},
		{"/", "490"},
	} {
		resp, err := http.Get(s.URL + step[0])
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, "answer", string(body))
		assert.Equal(t, step[1], resp.Header.Get("RateLimit-Remaining"), "%s; the headers are of the rate, not of the places in flight", step[0])
		assert.NotContains(t, resp.Header, name)
		assert.Empty(t, resp.Trailer)
	}
	s.Await("ignored a backend's X-Rate-Limit-Cost")
}

func TestEarlyHintsCarryNoCost(t *testing.T) {
	s := start(t, oneRule, "-upstream", serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Rate-Limit-Cost", "a=1")
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
	})))
	var hints textproto.MIMEHeader
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
		hints = h
		return nil
	}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/a", nil)
	require.NoError(t, err)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Contains(t, hints, "Link")
	assert.NotContains(t, hints, "X-Rate-Limit-Cost")
}

func TestACostForAnUnknownRuleIsLogged(t *testing.T) {
	backend := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Rate-Limit-Cost", "elsewhere=1, , tier=pro=2, token=3")
	}))
	s := start(t, `{"routes": [
		{"name": "tokens", "route": "/*", "limit": 1000, "interval": "1h"},
		{"name": "tier=pro", "route": "/*", "algorithm": "FixedWindow", "limit": 2, "interval": "1h"},
		{"name": "elsewhere", "route": "/other", "limit": 1, "interval": "1h"}]}`, "-upstream", backend)
	expect(t, s.URL, "200 GET /", "429 GET /")
	assert.Equal(t, "token=3", s.Await(`ignored a backend's X-Rate-Limit-Cost.* value="(.*)"`)[1], "only the first is logged")
}

func TestTheHeadersOfEqualRatesAreThoseOfTheLaterReset(t *testing.T) {
	s := start(t, `{"algorithm": "FixedWindow", "routes": [
		{"name": "minute", "route": "/*", "limit": 10, "interval": "1m"},
		{"name": "hour", "route": "/*", "limit": 10, "interval": "1h"},
		{"name": "parallel", "route": "/*", "algorithm": "InFlight", "limit": 2}]}`, "-upstream", serveHTTP(t, http.NotFoundHandler()))
	assert.Equal(t, "3600", servicetest.Ask(t, "GET", s.URL, "").Header.Get("RateLimit-Reset"))
}

func TestATrailerCountsThoughTheClientHasLeft(t *testing.T) {
	left := make(chan struct{})
	backend := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "[DONE]")
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-left
		select { // long enough for the service to notice
		case <-r.Context().Done():
		case <-time.After(100 * time.Millisecond):
		}
		if r.URL.Path == "/more" {
			_, _ = io.WriteString(w, strings.Repeat("unread", 50_000))
		}
		w.Header().Set(http.TrailerPrefix+"X-Rate-Limit-Cost", "tokens=900")
	}))
	for _, path := range []string{"/", "/more"} {
		s := start(t, routes(`"name": "tokens", "route": "/*", "key": "global", "limit": 1000, "cost": 50`), "-upstream", backend)
		resp, err := http.Get(s.URL + path)
		require.NoError(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, len("[DONE]")))
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		left <- struct{}{}
		assert.True(t, servicetest.Eventually(func() bool { return succeed(t, s, "peek", `"rule": "tokens"`).Remaining == 100 }), path)
	}
}
