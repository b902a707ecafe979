//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const (
	proxiesPage = "docs/proxies.md"
	balancer    = "192.0.2.10" // on that page
)

// A setUp is a proxy's configuration in the manual.
type setUp struct {
	// mode is the service's. Without one, the service stands between the proxy and the backend.
	mode   string
	config string
	// command runs config. The manual's addresses are turned into the test's by local.
	command func(t *testing.T, config string, local *strings.Replacer) []string
}

// A deployment is a running proxy, with its service and backend.
type deployment struct {
	url     string
	service *servicetest.Service
}

// echo is a backend that tells what it got.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Path", r.URL.Path)
	w.Header()["X-Got-Plan"] = r.Header.Values("X-Plan")
	w.Header()["X-Got-For"] = r.Header.Values("X-Forwarded-For")
	if r.URL.Path == "/private" {
		w.WriteHeader(http.StatusForbidden)
	}
	fmt.Fprintf(w, "hello%s\n", body)
}

func port(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// trustingLoopback makes the test stand for a load balancer, and a proxy's headers count.
func trustingLoopback(rules string) string {
	return strings.Replace(rules, "{", `{"trustedProxies": ["127.0.0.1"], `, 1)
}

// start has the proxy trust the test as its load balancer if the rules do.
func (u setUp) start(t *testing.T, rules string) deployment {
	backend := httptest.NewServer(http.HandlerFunc(echo))
	t.Cleanup(backend.Close)
	trusted := balancer
	if strings.Contains(rules, "trustedProxies") {
		trusted = "127.0.0.1"
	}

	probes, flags := testserver.FreeAddr(t), "-mode="+u.mode
	if u.mode == "" {
		flags = strings.NewReplacer("127.0.0.1:3000", backend.Listener.Addr().String(), "127.0.0.1:4002", probes).
			Replace(find(t, "```sh\nratelimiter -f=rules.json (.*)", read(t, proxiesPage)))
	}
	s := servicetest.Start(t, rules, append([]string{binary}, strings.Fields(flags)...)...)

	require.Contains(t, u.config, "127.0.0.1:4000")
	address := testserver.FreeAddr(t)
	return deployment{service: s, url: front(t, address, u.command(t, u.config, strings.NewReplacer(
		"127.0.0.1:4000", strings.TrimPrefix(s.URL, "http://"),
		"127.0.0.1:3000", backend.Listener.Addr().String(),
		"4002", port(probes),
		"4003", port(testserver.FreeAddr(t)),
		"listen 8080", "listen "+address,
		"bind :8080", "bind "+address,
		"=:8080", "="+address,
		":8080", ":"+port(address),
		balancer, trusted,
	))...)}
}

// insert adds to a configuration what a user might, after the text at.
func insert(t *testing.T, config, at, more string) string {
	require.Contains(t, config, at)
	return strings.Replace(config, at, at+more, 1)
}

func nginx(t *testing.T) setUp {
	program := testserver.Require(t, "nginx")
	return setUp{"nginx", blocks(t, proxiesPage, "nginx")[0], func(t *testing.T, config string, local *strings.Replacer) []string {
		config = local.Replace(config)
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			config += kind + "_temp_path " + kind + ";\n"
		}
		config = "daemon off; master_process off; pid pid; events {} http { access_log off;\n" + config + "}"
		return []string{program, "-e", "stderr", "-p", t.TempDir(), "-c", write(t, "nginx.conf", config)}
	}}
}

func caddy(t *testing.T) setUp {
	program := testserver.Require(t, "caddy")
	return setUp{"caddy", blocks(t, proxiesPage, "caddyfile")[0], func(t *testing.T, config string, local *strings.Replacer) []string {
		if !strings.HasPrefix(config, "{") {
			config = "{\n}\n\n" + config
		}
		config = insert(t, local.Replace(config), "{\n", "\tadmin off\n\tdefault_bind 127.0.0.1\n")
		home := t.TempDir()
		return []string{"env", "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home, program, "run", "--config", write(t, "Caddyfile", config)}
	}}
}

func traefik(t *testing.T) setUp {
	program := unpackaged(t, "traefik", "RATELIMITER_REQUIRE_TRAEFIK")
	flags := strings.ReplaceAll(find(t, "(?s)```sh\ntraefik (.*?)```", read(t, proxiesPage)), `\`, "")
	return setUp{"traefik", blocks(t, proxiesPage, "yaml")[0], func(t *testing.T, config string, local *strings.Replacer) []string {
		argv := []string{program, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"}
		file := write(t, "dynamic.yaml", local.Replace(config))
		for flag := range strings.FieldsSeq(local.Replace(flags)) {
			argv = append(argv, strings.Replace(flag, "dynamic.yaml", file, 1))
		}
		return argv
	}}
}

func haproxy(t *testing.T) setUp {
	program := testserver.Require(t, "haproxy")
	return setUp{"", blocks(t, proxiesPage, "haproxy")[0], func(t *testing.T, config string, local *strings.Replacer) []string {
		return []string{program, "-db", "-f", write(t, "haproxy.cfg", "global\n    maxconn 100\n"+local.Replace(config))}
	}}
}

// These four are the variants that keep the site up.

func nginxKeptUp(t *testing.T) setUp {
	u, more := nginx(t), blocks(t, proxiesPage, "nginx")
	u.config = insert(t, insert(t, u.config, "location = /_ratelimiter {\n", more[1]), "listen 8080;\n", more[2])
	return u
}

func caddyKeptUp(t *testing.T) setUp {
	u, more := caddy(t), blocks(t, proxiesPage, "caddyfile")
	u.config = more[2] + insert(t, u.config, "forward_auth 127.0.0.1:4000 {\n", more[1])
	return u
}

func traefikKeptUp(t *testing.T) setUp {
	u := traefik(t)
	u.mode, u.config = "", blocks(t, proxiesPage, "yaml")[1]
	return u
}

func haproxyKeptUp(t *testing.T) setUp {
	u := haproxy(t)
	u.config += blocks(t, proxiesPage, "haproxy")[1]
	return u
}
