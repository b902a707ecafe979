package upstream_test

import (
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

func serve(t *testing.T, h http.HandlerFunc) *url.URL {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	u, err := url.Parse(server.URL)
	require.NoError(t, err)
	return u
}

// front serves a proxy to target, behind a limiter that sets the headers limits.
func front(t *testing.T, target *url.URL, limits http.Header) string {
	proxy, err := upstream.New(target, upstream.Options{})
	require.NoError(t, err)
	proxy.ErrorLog = log.New(t.Output(), "", 0)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		maps.Copy(w.Header(), limits)
		upstream.MergeLimits(proxy).ServeHTTP(w, r)
	}).String()
}

type reply struct {
	status int
	header http.Header
	body   string
}

func get(t *testing.T, address string, header http.Header) reply {
	req, err := http.NewRequest(http.MethodGet, address, nil)
	require.NoError(t, err)
	maps.Copy(req.Header, header)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

func TestBadTargets(t *testing.T) {
	_, err := upstream.New(nil, upstream.Options{})
	assert.ErrorContains(t, err, "nil")
	for _, raw := range []string{"", "localhost:8080", "/path", "http://", "http://:80", "ftp://user:secret@host"} {
		target, err := url.Parse(raw)
		require.NoError(t, err)
		_, err = upstream.New(target, upstream.Options{})
		require.ErrorContains(t, err, "http://host:port", raw)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestForwardingHeadersAreTheProxysOwn(t *testing.T) {
	address := front(t, serve(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) }), nil)
	sent := http.Header{"X-Other": {"kept"}, "Connection": {"X-Forwarded-For"}}
	for name := range strings.FieldsSeq(`Forwarded X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto
		X-Forwarded-Port X_Forwarded_For X-Real-IP X-Client-IP True-Client-IP CF-Connecting-IP`) {
		sent.Set(name, "forged")
	}
	seen := get(t, address, sent).body
	assert.NotContains(t, seen, "forged")
	assert.Contains(t, seen, "X-Forwarded-For: 127.0.0.1\r\n")
	assert.Contains(t, seen, "X-Other: kept\r\n")
}

func TestPathsStayUnderTheTargets(t *testing.T) {
	target := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
	target.Path = "/api"
	address := front(t, target, nil)
	for asked, want := range map[string]string{
		"/a%2Fb//c..d/?q=1": "/api/a%2Fb//c..d/?q=1",
		"/../admin":         "/api/admin",
		"/a/%2e%2e/%2E./b":  "/api/b",
	} {
		assert.Equal(t, want, get(t, address+asked, nil).body)
	}
}

func TestTargetsCredentialsAreSent(t *testing.T) {
	target := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Authorization")) })
	target.User = url.UserPassword("a", "b")
	address := front(t, target, nil)
	assert.Equal(t, "Basic YTpi", get(t, address, nil).body)
	assert.Equal(t, "Bearer own", get(t, address, http.Header{"Authorization": {"Bearer own"}}).body)
}

func TestTheStricterLimitIsReported(t *testing.T) {
	nine := http.Header{"Ratelimit-Limit": {"10"}, "Ratelimit-Remaining": {"9"}, "Ratelimit-Reset": {"6"}}
	two := http.Header{"Ratelimit-Limit": {"100"}, "Ratelimit-Remaining": {"2"}}
	github := http.Header{"X-Ratelimit-Limit": {"60"}, "X-Ratelimit-Remaining": {"59"}}
	both := nine.Clone()
	maps.Copy(both, github)
	list5 := http.Header{"Ratelimit": {`"a";r=5;t=1`}, "Ratelimit-Policy": {`"a";q=6;w=1`}}
	list3 := http.Header{"Ratelimit": {`"b";r=70;t=2, "c";r=3;t=9`}}
	tollbooth := http.Header{"X-Rate-Limit-Limit": {"1"}}

	for name, c := range map[string]struct{ ours, backends, want http.Header }{
		"backend stricter": {nine, two, two},
		"proxy stricter":   {two, nine, two},
		"backend silent":   {nine, nil, nine},
		"proxy silent":     {nil, two, two},
		"unreadable":       {nine, http.Header{"Ratelimit-Remaining": {"-1"}}, nine},
		"other family":     {nine, github, both},
		"lists":            {list5, list3, list3},
		"odd policy name":  {list5, http.Header{"Ratelimit": {`"tier 1 \";r=0,";r=9`}}, list5},
		"no remainder":     {tollbooth, http.Header{"X-Rate-Limit-Limit": {"7"}}, tollbooth},
	} {
		t.Run(name, func(t *testing.T) {
			target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusEarlyHints) // after which ReverseProxy clears the headers
				maps.Copy(w.Header(), c.backends)
			})
			got := get(t, front(t, target, c.ours), nil).header
			maps.DeleteFunc(got, func(name string, _ []string) bool { return !strings.Contains(name, "Rate") })
			assert.Equal(t, c.want, got)
		})
	}
}

func TestDeadBackendIsABadGateway(t *testing.T) {
	target := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	got := get(t, front(t, target, http.Header{"Ratelimit-Remaining": {"9"}}), nil)
	assert.Equal(t, http.StatusBadGateway, got.status)
	assert.Equal(t, []string{"9"}, got.header["Ratelimit-Remaining"])
}

func TestAnOpaqueTargetIsNotPassedOn(t *testing.T) {
	backend := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
	proxy, err := upstream.New(backend.JoinPath("public"), upstream.Options{})
	require.NoError(t, err)
	w := httptest.NewRecorder()
	proxy.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "x:"+backend.String()+"/admin", nil))
	assert.Equal(t, "/public/", w.Body.String())
}
