package frameworks

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

// A starter serves a framework behind limit, and returns its URL.
type starter func(t *testing.T, limit *httplimit.Middleware) string

func overNetHTTP(build func(*httplimit.Middleware) http.Handler) starter {
	return func(t *testing.T, limit *httplimit.Middleware) string {
		s := httptest.NewServer(build(limit))
		t.Cleanup(s.Close)
		return s.URL
	}
}

var starters = map[string]starter{
	"chi":        overNetHTTP(Chi),
	"Gin":        overNetHTTP(Gin),
	"Echo":       overNetHTTP(Echo),
	"go-restful": overNetHTTP(Restful),
	"httprouter": overNetHTTP(HTTPRouter),
	"Negroni":    overNetHTTP(Negroni),
	"Iris": func(t *testing.T, limit *httplimit.Middleware) string {
		app := Iris(limit)
		require.NoError(t, app.Build())
		return overNetHTTP(func(*httplimit.Middleware) http.Handler { return app })(t, limit)
	},
	"fasthttp": func(t *testing.T, limit *httplimit.Middleware) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		go func() { _ = fasthttp.Serve(listener, FastHTTP(limit, fasthttpadaptor.NewFastHTTPHandlerFunc(hello))) }()
		return "http://" + listener.Addr().String()
	},
}

// twoAnHour starts a server that takes this test for a proxy.
func twoAnHour(t *testing.T, start starter, opts httplimit.Options) (get func(client, token string) (int, http.Header, string)) {
	gin.SetMode(gin.TestMode)
	limiter, err := ratelimiter.New(algorithms.NewFixedWindow(2, time.Hour), ratelimiter.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { limiter.Close() })
	opts.Client.Trusted = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	url := start(t, httplimit.New(limiter, opts))

	return func(client, token string) (int, http.Header, string) {
		r, err := http.NewRequest(http.MethodGet, url+"/hello", nil)
		require.NoError(t, err)
		r.Header = http.Header{"X-Forwarded-For": {"198.51.100.9", client}, "Authorization": {token}}
		resp, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.StatusCode, resp.Header, string(body)
	}
}

func TestEachLimits(t *testing.T) {
	for name, start := range starters {
		t.Run(name, func(t *testing.T) {
			get := twoAnHour(t, start, httplimit.Options{})
			for _, want := range []struct{ client, remaining string }{{"203.0.113.1", "1"}, {"203.0.113.1", "0"}, {"203.0.113.2", "1"}} {
				_, header, body := get(want.client, "token")
				assert.Equal(t, "hello", body)
				assert.Equal(t, []string{want.remaining}, header.Values("RateLimit-Remaining"))
			}
			status, header, body := get("203.0.113.1", "token")
			assert.Equal(t, http.StatusTooManyRequests, status)
			assert.Regexp(t, `^Too Many Requests\n?$`, body)
			assert.NotEmpty(t, header.Get("Retry-After"))
		})
	}
}

func TestEachCountsOnlyFailures(t *testing.T) {
	for name, start := range starters {
		t.Run(name, func(t *testing.T) {
			get := twoAnHour(t, start, httplimit.Options{Count: func(status int) bool { return status == http.StatusUnauthorized }})
			var statuses []int
			for _, token := range []string{"token", "token", "token", "", "", "token"} {
				status, _, _ := get("203.0.113.1", token)
				statuses = append(statuses, status)
			}
			assert.Equal(t, []int{200, 200, 200, 401, 401, 429}, statuses)
		})
	}
}

func TestGinStreamsInsideAMiddlewareThatCountsStatuses(t *testing.T) {
	streams := func(limit *httplimit.Middleware) http.Handler {
		router := gin.New()
		router.GET("/hello", func(c *gin.Context) {
			c.Stream(func(w io.Writer) bool {
				_, _ = io.WriteString(w, "hello")
				return false
			})
		})
		return limit.Handler(router)
	}
	get := twoAnHour(t, overNetHTTP(streams), httplimit.Options{Count: func(status int) bool { return status != http.StatusOK }})
	for range 3 {
		_, _, body := get("203.0.113.1", "token")
		assert.Equal(t, "hello", body)
	}
}
