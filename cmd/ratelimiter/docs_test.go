//go:build unix

package main

import (
	"encoding/json"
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

const siteRules = `{"algorithm": "SlidingWindowLog", "cors": "https://shop.example", "planFrom": "header:X-Plan", "routes": [
	{"route": "/paid", "limit": 0, "interval": "1h", "plans": {"gold": {"limit": 9}}, "message": "Pay first."},
	{"route": "/hello", "methods": ["GET"], "host": "site.example", "limit": 2, "interval": "1h"},
	{"route": "/keyed", "key": "header:X-Api-Key", "limit": 1, "interval": "1h"},
	{"route": "/plan", "key": "header:X-Plan", "limit": 1, "interval": "1h"},
	{"route": "/api/*", "limit": 1, "interval": "1h"},
	{"route": "/old", "limit": 1, "interval": "1h"}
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

const (
	site = "; Host: site.example"
	lies = "; X-Real-IP: 192.0.2.1; X-Rate-Limit-Key: new; X-Forwarded-Uri: /b; X-Original-URI: /b; X-Original-Path: /b" +
		"; X-Forwarded-Method: PUT; X-Original-Method: PUT; X-Forwarded-Host: b; X-Original-Host: b"
	balancer = "192.0.2.10" // in the docs
)

// limits checks a site that has siteRules, and returns its first allowed reply.
func limits(t *testing.T, url string) servicetest.Reply {
	first := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Equal(t, "hello\n", first.Body)
	servicetest.Expect(t, url, "200 HEAD /Hello/"+site, "429 GET //%68ello?q"+site, "429 GET /hello"+site+lies+"; X-Forwarded-For: 192.0.2.1", "200 GET /hello")

	refusal := servicetest.Ask(t, "GET", url+"/hello", "", site[2:])
	assert.Regexp(t, `^3[56]\d\d$`, refusal.Header.Get("Retry-After"))
	assert.Equal(t, "2", refusal.Header.Get("RateLimit-Limit"))
	assert.Contains(t, refusal.Body, "Too Many Requests")

	refusal = servicetest.Ask(t, "GET", url+"/paid", "", "X-Plan: gold", "Origin: https://shop.example")
	assert.Equal(t, "Pay first.\n", refusal.Body)
	assert.Equal(t, "https://shop.example", refusal.Header.Get("Access-Control-Allow-Origin"))
	return first
}

// A setUp is a proxy's configuration in the docs.
type setUp struct {
	mode, language string
	// command runs it. The docs' addresses are turned into the test's by local.
	command func(t *testing.T, config string, local *strings.Replacer) []string
}

// start returns the proxy's URL. If behindBalancer, the test stands for the balancer.
func (u setUp) start(t *testing.T, behindBalancer bool) string {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("X-Path", r.URL.Path)
		if r.URL.Path == "/private" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprintf(w, "hello%s\n", body)
	}))
	t.Cleanup(backend.Close)
	rules, trusted := siteRules, balancer
	if behindBalancer {
		rules, trusted = strings.Replace(rules, "{", `{"trustedProxies": ["127.0.0.1"], `, 1), "127.0.0.1"
	}
	s, address := servicetest.Start(t, rules, binary, "-mode", u.mode), testserver.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	config := blocks(t, "docs/service.md", u.language)[0]
	require.Contains(t, config, "127.0.0.1:4000")
	require.Contains(t, config, "127.0.0.1:3000")
	return front(t, address, u.command(t, config, strings.NewReplacer(
		"127.0.0.1:4000", strings.TrimPrefix(s.URL, "http://"),
		"127.0.0.1:3000", backend.Listener.Addr().String(),
		"listen 8080", "listen "+address,
		"=:8080", "="+address,
		":8080", ":"+port,
		balancer, trusted,
	))...)
}

// check expects command to have the proxy strip /api from paths. It returns the
// URL of one that clients reach directly, and that one's first allowed reply.
func (u setUp) check(t *testing.T) (string, servicetest.Reply) {
	const alice, bob = "; X-Forwarded-For: 203.0.113.1", "; X-Forwarded-For: 203.0.113.2"
	hello := " GET /hello" + site
	servicetest.Expect(t, u.start(t, true), "200"+hello+alice, "200"+hello+alice, "429"+hello+alice, "429"+hello+alice+lies,
		"429"+hello+"; X-Forwarded-For: 192.0.2.1, 203.0.113.1", "200"+hello+bob, "429 GET /paid; X-Plan: gold"+bob)

	url := u.start(t, false)
	servicetest.Expect(t, url, "200 GET /keyed; X-Api-Key: a", "429 GET /keyed; X-Api-Key: a", "200 GET /keyed; X-Api-Key: b",
		"200 GET /plan; X-Plan: free", "429 GET /plan; X-Plan: gold", "403 GET /private")
	assert.Equal(t, "/items", servicetest.Ask(t, "GET", url+"/api/items", "").Header.Get("X-Path"))
	servicetest.Expect(t, url, "429 GET /api/items")
	assert.Equal(t, "hello there\n", servicetest.Ask(t, "POST", url+"/hello", " there", site[2:]).Body)
	return url, limits(t, url)
}

// insert adds to a configuration what a user might, after the text at.
func insert(t *testing.T, config, at, more string) string {
	require.Contains(t, config, at)
	return strings.Replace(config, at, at+more, 1)
}

func TestNginx(t *testing.T) {
	nginx := testserver.Require(t, "nginx")
	url, allowed := setUp{"nginx", "nginx", func(t *testing.T, config string, local *strings.Replacer) []string {
		config = insert(t, local.Replace(config), "location / {", " rewrite ^/api(/.*) $1 break;")
		config = insert(t, config, "error_page 403 = @limited;", " location /denied { auth_request /_ratelimiter; deny all; }")
		config = insert(t, config, "deny all; }", " location /old { auth_request /_ratelimiter; try_files /absent /older; }"+
			" location /older { auth_request /_ratelimiter; try_files /absent /new; }")
		config += "proxy_cache_path cache keys_zone=all:1m; proxy_cache all; proxy_cache_valid 200 1h;\n"
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			config += kind + "_temp_path " + kind + ";\n"
		}
		config = "daemon off; master_process off; pid pid; events {} http { access_log off;\n" + config + "}"
		return []string{nginx, "-e", "stderr", "-p", t.TempDir(), "-c", write(t, "nginx.conf", config)}
	}}.check(t)
	assert.Equal(t, "1", allowed.Header.Get("RateLimit-Remaining"))
	assert.Empty(t, allowed.Header.Values("Retry-After"))
	servicetest.Expect(t, url, "403 GET /denied")

	redirected := servicetest.Ask(t, "GET", url+"/old", "")
	assert.Equal(t, "/new", redirected.Header.Get("X-Path"), "internal redirects are not charged again")
	assert.Equal(t, []string{"1"}, redirected.Header.Values("RateLimit-Limit"))
}

func TestCaddy(t *testing.T) {
	caddy := testserver.Require(t, "caddy")
	url, _ := setUp{"caddy", "caddyfile", func(t *testing.T, config string, local *strings.Replacer) []string {
		config = insert(t, config, ":8080 {\n", "\turi strip_prefix /api\n\trewrite /old /new\n")
		config = "{\n\tadmin off\n\tdefault_bind 127.0.0.1\n}\n\n" + local.Replace(config)
		home := t.TempDir()
		return []string{"env", "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home, caddy, "run", "--config", write(t, "Caddyfile", config)}
	}}.check(t)
	assert.Equal(t, "/new", servicetest.Ask(t, "GET", url+"/old", "").Header.Get("X-Path"))
	servicetest.Expect(t, url, "429 GET /old")
}

func TestTraefik(t *testing.T) {
	traefik, err := exec.LookPath("traefik")
	if err != nil {
		const missing = "traefik is not on PATH; scripts/test.sh installs it if there is Homebrew or micromamba"
		require.NotEqual(t, "1", os.Getenv("RATELIMITER_REQUIRE_TRAEFIK"), missing)
		t.Skip(missing)
	}
	line := regexp.MustCompile("(?s)```sh\ntraefik (.*?)```").FindStringSubmatch(read(t, "docs/service.md"))
	require.NotNil(t, line)
	setUp{"traefik", "yaml", func(t *testing.T, config string, local *strings.Replacer) []string {
		config = insert(t, local.Replace(config), ", ratelimiter", ", strip")
		config = insert(t, config, "\n  middlewares:\n", "    strip: {stripPrefix: {prefixes: [/api]}}\n")
		argv := []string{traefik, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"}
		for flag := range strings.FieldsSeq(local.Replace(strings.ReplaceAll(line[1], `\`, ""))) {
			argv = append(argv, strings.Replace(flag, "dynamic.yaml", write(t, "dynamic.yaml", config), 1))
		}
		return argv
	}}.check(t)
}

func TestKubernetesManifest(t *testing.T) {
	manifest := blocks(t, "docs/service.md", "yaml")[1]
	list := regexp.MustCompile(`args: (.*)`).FindStringSubmatch(manifest)
	require.NotNil(t, list)
	var args []string
	require.NoError(t, json.Unmarshal([]byte(list[1]), &args))
	probes := regexp.MustCompile(`Probe: \{httpGet: \{path: (\S+), port: (\d+)`).FindAllStringSubmatch(manifest, -1)
	require.Len(t, probes, 2)

	s := servicetest.New(t, limitOf(1))
	addresses := map[string]string{} // by the manifest's port
	for i, arg := range args {
		if flag, port, ok := strings.Cut(arg, "=:"); ok {
			addresses[port] = testserver.FreeAddr(t)
			args[i] = flag + "=" + addresses[port]
		} else {
			args[i] = strings.Replace(arg, "=/config/", "="+filepath.Dir(s.File)+"/", 1)
		}
	}
	servicetest.Run(t, s.Output, append([]string{binary}, args...)...)
	s.Await("listening")
	for _, probe := range probes {
		servicetest.Expect(t, "http://"+addresses[probe[2]], "200 GET "+probe[1]+"; Host: 10.0.0.7:"+probe[2])
	}
	require.Contains(t, manifest, "containerPort: 4000")
	servicetest.Expect(t, "http://"+addresses["4000"], "200 GET /; X-Rate-Limit-Key: k", "429 GET /; X-Rate-Limit-Key: k")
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
