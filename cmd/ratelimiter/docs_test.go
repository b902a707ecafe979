//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func blocks(t *testing.T, page, language string) (texts []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		texts = append(texts, block[1])
	}
	require.NotEmpty(t, texts)
	return texts
}

func write(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestRuleFilesInTheDocs(t *testing.T) {
	for _, file := range blocks(t, "docs/rules.md", "json") {
		out, err := exec.Command(binary, "check", write(t, "rules.json", file)).CombinedOutput()
		assert.NoError(t, err, string(out))
	}
}

const siteRules = `{"algorithm": "SlidingWindowLog", "routes": [
	{"route": "/hello", "methods": ["GET"], "host": "site.example", "limit": 2, "interval": "1h"},
	{"route": "/keyed", "key": "header:X-Api-Key", "limit": 1, "interval": "1h"}
]}`

// front runs a program that is to listen on address, and returns its URL.
func front(t *testing.T, address string, argv ...string) string {
	servicetest.Run(t, t.Output(), argv...)
	require.True(t, servicetest.Eventually(func() bool {
		reply, _ := servicetest.Try("GET", "http://"+address+"/hello", "")
		return reply.Status == http.StatusOK
	}))
	return "http://" + address
}

// limits checks a site that has siteRules, and returns its first allowed reply.
func limits(t *testing.T, url string) servicetest.Reply {
	const site = "; Host: site.example"
	const lies = "; X-Forwarded-For: 192.0.2.1; X-Real-IP: 192.0.2.1; X-Rate-Limit-Key: new" +
		"; X-Forwarded-Uri: /b; X-Original-URI: /b; X-Original-Path: /b" +
		"; X-Forwarded-Method: PUT; X-Original-Method: PUT; X-Forwarded-Host: b; X-Original-Host: b"
	first := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Equal(t, "hello\n", first.Body)
	servicetest.Expect(t, url, "200 HEAD /Hello/"+site, "429 GET //%68ello?q"+site, "429 GET /hello"+site+lies, "200 GET /hello")

	refusal := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Regexp(t, `^3[56]\d\d$`, refusal.Header.Get("Retry-After"))
	assert.Equal(t, "2", refusal.Header.Get("RateLimit-Limit"))
	assert.Contains(t, refusal.Body, "Too Many Requests")
	return first
}

// behind tests the docs' configuration for a proxy, with nothing changed but its addresses.
func behind(t *testing.T, mode, language string, command func(address, config string) []string) servicetest.Reply {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/private" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprintf(w, "hello%s\n", body)
	}))
	t.Cleanup(backend.Close)
	s, address := servicetest.Start(t, siteRules, binary, "-mode", mode), testserver.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	config := blocks(t, "docs/service.md", language)[0]
	require.Contains(t, config, "127.0.0.1:4000")
	require.Contains(t, config, "127.0.0.1:3000")
	config = strings.NewReplacer(
		"127.0.0.1:4000", strings.TrimPrefix(s.URL, "http://"),
		"127.0.0.1:3000", backend.Listener.Addr().String(),
		"listen 8080", "listen "+address,
		":8080", ":"+port,
	).Replace(config)

	url := front(t, address, command(address, config)...)
	servicetest.Expect(t, url, "200 GET /keyed; X-Api-Key: a", "429 GET /keyed; X-Api-Key: a", "200 GET /keyed; X-Api-Key: b", "403 GET /private")
	assert.Equal(t, "hello there\n", servicetest.Ask(t, "POST", url+"/hello", " there", "Host: site.example").Body)
	return limits(t, url)
}

func TestNginx(t *testing.T) {
	nginx, dir := testserver.Require(t, "nginx"), t.TempDir()
	allowed := behind(t, "nginx", "nginx", func(_, config string) []string {
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			config += kind + "_temp_path " + kind + ";\n"
		}
		config = "daemon off; master_process off; pid pid; events {} http { access_log off;\n" + config + "}"
		return []string{nginx, "-e", "stderr", "-p", dir, "-c", write(t, "nginx.conf", config)}
	})
	assert.Equal(t, "1", allowed.Header.Get("RateLimit-Remaining"))
	assert.Empty(t, allowed.Header.Values("Retry-After"))
}

func TestCaddy(t *testing.T) {
	caddy, home := testserver.Require(t, "caddy"), t.TempDir()
	behind(t, "caddy", "caddyfile", func(_, config string) []string {
		config = "{\n\tadmin off\n\tdefault_bind 127.0.0.1\n}\n\n" + config
		return []string{"env", "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home, caddy, "run", "--config", write(t, "Caddyfile", config)}
	})
}

func TestTraefik(t *testing.T) {
	traefik, err := exec.LookPath("traefik")
	if err != nil {
		t.Skip("traefik is not on PATH, and is optional because Debian does not package it")
	}
	behind(t, "traefik", "yaml", func(address, config string) []string {
		return []string{traefik, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
			"--entryPoints.web.address=" + address, "--providers.file.filename=" + write(t, "dynamic.yaml", config)}
	})
}

func TestExpress(t *testing.T) {
	const example = "../../examples/express"
	node := testserver.Require(t, "node")
	if _, err := os.Stat(example + "/node_modules/express"); err != nil {
		require.NotEqual(t, "1", os.Getenv("RATELIMITER_REQUIRE_SERVERS"), "run npm install in examples/express")
		t.Skip("run npm install in examples/express")
	}
	s, address := servicetest.Start(t, siteRules, binary), testserver.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	url := front(t, address, "env", "PORT="+port, "RATELIMITER_URL="+s.URL, node, example+"/server.js")
	assert.Equal(t, "1", limits(t, url).Header.Get("RateLimit-Remaining"))

	require.NoError(t, s.Cmd.Process.Kill())
	require.Error(t, s.Cmd.Wait())
	servicetest.Expect(t, url, "503 GET /hello")
}
