package routers

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// plain is the handler of each ordinary path, at every router. A handler answers
// 200 with its name, a space, and the decoded id if it has one.
var plain = map[string]string{
	"/login":         "login",
	"/account/login": "account",
	"/u/alice/posts": "posts",
	"/u/7/posts":     "posts",
	"/api/items":     "api",
	"/healthz":       "healthz",
	"/assets/app.js": "assets",
	"/x":             catchAll,
}

const catchAll = "other"

// A router starts a server that lasts until the test ends, and returns its address.
type router func(*testing.T) string

var routers = []struct {
	name  string
	start router
}{
	{"ServeMux", serveMux},
	{"chi", chiWith()},
	{"chi CleanPath", chiWith(middleware.CleanPath)},
	{"chi StripSlashes", chiWith(middleware.StripSlashes)},
	{"Gin", ginWith(func(*gin.Engine) {})},
	{"Gin UseRawPath", ginWith(func(e *gin.Engine) { e.UseRawPath = true })},
	{"Gin RemoveExtraSlash", ginWith(func(e *gin.Engine) { e.RemoveExtraSlash = true })},
	{"Gin with both", ginWith(func(e *gin.Engine) { e.UseRawPath, e.RemoveExtraSlash = true, true })},
	{"Express", express},
	{"nginx", nginxLocations},
	{"nginx before chi", nginxBefore(chiWith())},
	{"nginx before Express", nginxBefore(express)},
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// goRoutes returns the handler of each route, in one router's syntax. As in a rule
// file, what is under /assets includes /assets itself.
func goRoutes(id, rest string) map[string]string {
	return map[string]string{
		"/login": "login", "/account/login": "account", "/u/" + id + "/posts": "posts",
		"/api/" + rest: "api", "/healthz": "healthz", "/assets": "assets", "/assets/" + rest: "assets",
	}
}

func serveMux(t *testing.T) string {
	mux, routes := http.NewServeMux(), goRoutes("{id}", "")
	routes["/"] = catchAll
	for route, name := range routes {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, name, " ", r.PathValue("id")) })
	}
	return serve(t, mux)
}

func chiWith(middlewares ...func(http.Handler) http.Handler) router {
	return func(t *testing.T) string {
		mux, routes := chi.NewRouter(), goRoutes("{id}", "*")
		routes["/*"] = catchAll
		mux.Use(middlewares...)
		for route, name := range routes {
			mux.Get(route, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, name, " ", chiID(r)) })
		}
		return serve(t, mux)
	}
}

// chiID decodes the id exactly once: chi leaves it encoded when it routes by RawPath.
func chiID(r *http.Request) string {
	id := chi.URLParam(r, "id")
	if decoded, err := url.PathUnescape(id); err == nil && strings.Contains(r.URL.RawPath, "/"+id+"/") {
		return decoded
	}
	return id
}

func ginWith(configure func(*gin.Engine)) router {
	return func(t *testing.T) string {
		answer := func(name string) gin.HandlerFunc {
			return func(c *gin.Context) { c.String(http.StatusOK, "%s %s", name, c.Param("id")) }
		}
		gin.SetMode(gin.ReleaseMode)
		engine := gin.New()
		configure(engine)
		for route, name := range goRoutes(":id", "*rest") {
			engine.GET(route, answer(name))
		}
		engine.NoRoute(answer(catchAll))
		return serve(t, engine)
	}
}

func express(t *testing.T) string {
	node := testserver.Require(t, "node")
	library, err := filepath.Abs("../../express/node_modules/express")
	require.NoError(t, err)
	if _, err := os.Stat(library); err != nil {
		require.NotEqual(t, "1", os.Getenv("RATELIMITER_REQUIRE_SERVERS"), "run npm install in examples/express")
		t.Skip("run npm install in examples/express")
	}
	address := testserver.FreeAddr(t)
	ip, port, _ := net.SplitHostPort(address)
	return run(t, address, node, "--no-deprecation", "testdata/express.cjs", library, ip, port)
}

func nginxLocations(t *testing.T) string {
	return nginx(t, "", `
		location = /login { return 200 "login "; }
		location = /account/login { return 200 "account "; }
		location ~ ^/u/([^/]+)/posts$ { return 200 "posts $1"; }
		location /api/ { return 200 "api "; }
		location = /healthz { return 200 "healthz "; }
		location = /assets { return 200 "assets "; }
		location /assets/ { return 200 "assets "; }
		location / { return 200 "other "; }`)
}

// nginxBefore has a path read twice: as proxy_pass has a URI, nginx sends on its own reading.
func nginxBefore(backend router) router {
	return func(t *testing.T) string {
		return nginx(t, "upstream backend { server "+backend(t)+"; keepalive 1; }",
			`location / { proxy_pass http://backend/; proxy_http_version 1.1; proxy_set_header Connection ""; }`)
	}
}

func nginx(t *testing.T, upstream, locations string) string {
	program, dir, address := testserver.Require(t, "nginx"), t.TempDir(), testserver.FreeAddr(t)
	config := fmt.Sprintf(`daemon off; master_process off; pid pid; events {}
		http {
			access_log off; client_body_temp_path body; proxy_temp_path proxy;
			fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			%s
			server { listen %s; %s }
		}`, upstream, address, locations)
	file := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	return run(t, address, program, "-e", "stderr", "-p", dir, "-c", file)
}

// run starts a program, and returns address once it answers there.
func run(t *testing.T, address string, argv ...string) string {
	servicetest.Run(t, t.Output(), argv...)
	require.True(t, servicetest.Eventually(func() bool {
		reply, _ := servicetest.Try("GET", "http://"+address+"/healthz", "")
		return reply.Status == http.StatusOK
	}), "%s did not come up", argv[0])
	return address
}

// A client writes its own request lines, since net/http's would respell them.
type client struct {
	t       *testing.T
	address string
	conn    net.Conn
	reader  *bufio.Reader
}

func newClient(t *testing.T, address string) *client {
	c := &client{t: t, address: address}
	t.Cleanup(c.hangUp)
	return c
}

func (c *client) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// send takes headers such as "Name: value".
func (c *client) send(method, target string, headers ...string) servicetest.Reply {
	if c.conn == nil {
		conn, err := net.Dial("tcp", c.address)
		require.NoError(c.t, err)
		c.conn, c.reader = conn, bufio.NewReader(conn)
	}
	require.NoError(c.t, c.conn.SetDeadline(time.Now().Add(30*time.Second)))
	lines := append([]string{method + " " + target + " HTTP/1.1", "Host: " + host}, headers...)
	_, err := io.WriteString(c.conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	require.NoError(c.t, err, target)

	response, err := http.ReadResponse(c.reader, nil)
	require.NoError(c.t, err, target)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err, target)
	if response.Close {
		c.hangUp()
	}
	require.Less(c.t, response.StatusCode, http.StatusInternalServerError, target)
	return servicetest.Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}
}

// reach returns the handler that a GET of target reaches, or "" for none, and its id.
func (c *client) reach(target string) (handler, id string) {
	if reply := c.send("GET", target); reply.Status == http.StatusOK {
		handler, id, _ = strings.Cut(reply.Body, " ")
	}
	return handler, id
}
