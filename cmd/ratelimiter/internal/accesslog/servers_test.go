//go:build unix

package accesslog

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const (
	oddAgent = `tool "1.0" \x41 é`
	oddQuery = `q="a"\b&c=%2F`
	// It is written by hand, since net/http would tidy it. The user is "ann lee".
	oddRequest = "POST /a%20b?" + oddQuery + " HTTP/1.1\r\nHost: shop.example\r\nUser-Agent: " + oddAgent +
		"\r\nReferer: https://shop.example/\r\nX-Forwarded-For: 203.0.113.1\r\nX-Api-Key: k1\r\nX-Api-Key: k2" +
		"\r\nAuthorization: Basic YW5uIGxlZTpwdw==\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)

// loggedRequest runs a server, sends it junk and oddRequest, and checks what every format shows.
func loggedRequest(t *testing.T, address, log string, status int, argv ...string) (logged Request) {
	servicetest.Run(t, t.Output(), argv...)
	send := func(text string) string {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return ""
		}
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		_, _ = io.WriteString(conn, text) // if it fails there is no reply
		reply, _ := io.ReadAll(conn)
		return string(reply)
	}
	junk := strings.Repeat("\x01 junk", 10) + "\r\n\r\n" // Traefik waits for more if it is short
	require.True(t, servicetest.Eventually(func() bool { return send(junk) != "" }))
	before := time.Now().Truncate(time.Second)
	require.True(t, servicetest.Eventually(func() bool {
		send(oddRequest)
		_, err := Read(t.Context(), []string{log}, nil, nil, func(r *Request) { logged = *r })
		return err == nil && logged.Status == status
	}))
	assert.WithinRange(t, time.Unix(0, logged.Time), before, time.Now())
	assert.Equal(t, []string{"127.0.0.1", "POST", "/a%20b", oddQuery}, []string{logged.Client, logged.Method, logged.Path, logged.Query})
	assert.Equal(t, []string{oddAgent}, logged.Header("User-Agent"))
	assert.Equal(t, []string{"https://shop.example/"}, logged.Header("Referer"))
	assert.Nil(t, logged.Header("Authorization"))
	return logged
}

func TestNginx(t *testing.T) {
	nginx := testserver.Require(t, "nginx")
	for format, forwardedFor := range map[string][]string{"combined": nil, "image": {"203.0.113.1"}} {
		address, dir := testserver.FreeAddr(t), t.TempDir()
		config := writeFiles(t, fmt.Sprintf(`daemon off; master_process off; pid pid; events {} http {
			client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
			log_format image '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
				'"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
			access_log access.log %s;
			server { listen %s; return 201; }
		}`, format, address))[0]
		r := loggedRequest(t, address, filepath.Join(dir, "access.log"), 201, "env", "TZ=IST-5:30", nginx, "-e", "stderr", "-p", dir, "-c", config)
		assert.Equal(t, "ann lee", r.User)
		assert.Equal(t, forwardedFor, r.Header("X-Forwarded-For"))
		assert.True(t, r.WholeSeconds)
		assert.Negative(t, r.Duration)
	}
}

func TestCaddy(t *testing.T) {
	caddy, address, dir := testserver.Require(t, "caddy"), testserver.FreeAddr(t), t.TempDir()
	_, port, _ := net.SplitHostPort(address)
	log := filepath.Join(dir, "access.log")
	config := writeFiles(t, fmt.Sprintf("{\n\tadmin off\n\tdefault_bind 127.0.0.1\n}\n\n:%s {\n\tlog {\n\t\toutput file %s\n\t}\n\trespond 201\n}\n", port, log))[0]
	r := loggedRequest(t, address, log, 201, "env", "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir, caddy, "run", "--adapter", "caddyfile", "--config", config)
	assert.Equal(t, "shop.example", r.Host)
	assert.Equal(t, []string{"k1", "k2"}, r.Header("X-Api-Key"))
	assert.False(t, r.WholeSeconds)
	assert.Positive(t, r.Duration)
}

func TestTraefik(t *testing.T) {
	traefik, err := exec.LookPath("traefik")
	if err != nil {
		const missing = "traefik is not on PATH; scripts/test.sh installs it if there is Homebrew or micromamba"
		require.NotEqual(t, "1", os.Getenv("RATELIMITER_REQUIRE_TRAEFIK"), missing)
		t.Skip(missing)
	}
	for _, format := range []string{"common", "json"} {
		address, dir := testserver.FreeAddr(t), t.TempDir()
		log, routes := filepath.Join(dir, "access.log"), filepath.Join(dir, "routes.yaml")
		// With no server behind it the answer is 503, which shows that the route has been loaded.
		require.NoError(t, os.WriteFile(routes, []byte("http: {routers: {the shop: {rule: 'PathPrefix(`/`)', service: shop}}, services: {shop: {loadBalancer: {servers: []}}}}"), 0o600))
		r := loggedRequest(t, address, log, 503, traefik, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
			"--entryPoints.web.address="+address, "--providers.file.filename="+routes, "--accessLog.filePath="+log, "--accessLog.format="+format,
			"--accessLog.fields.headers.defaultMode=keep", "--accessLog.fields.headers.names.Authorization=redact")
		assert.GreaterOrEqual(t, r.Duration, time.Duration(0))
		assert.Equal(t, format == "common", r.WholeSeconds)
		if format == "json" {
			assert.Equal(t, "shop.example", r.Host)
			assert.Equal(t, "k1,k2", strings.Join(r.Header("X-Api-Key"), ","))
		}
	}
}
