//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

const alice, bob = "; X-Forwarded-For: 203.0.113.1", "; X-Forwarded-For: 203.0.113.2"

// behindBalancer checks that clients are told apart, and choose no plan although the service would believe the proxy.
func (u setUp) behindBalancer(t *testing.T) string {
	url, hello := u.start(t, trustingLoopback(siteRules)).url, " GET /hello"+site
	servicetest.Expect(t, url, "200"+hello+alice, "200"+hello+alice, "429"+hello+alice, "429"+hello+alice+lies,
		"429"+hello+"; X-Forwarded-For: 192.0.2.1, 203.0.113.1", "200"+hello+bob, "429 GET /paid; X-Plan: gold"+bob)
	reachesBackend(t, url)
	return url
}

// reachesBackend checks that a request arrives with all of its body, and without the plan that its client claims.
func reachesBackend(t *testing.T, url string) {
	t.Helper()
	body := strings.Repeat("0123456789", 20_000) // more than a proxy's buffer
	reply := servicetest.Ask(t, "POST", url+"/upload", body, "X-Plan: pro", "X-Plan: gold")
	require.Equal(t, http.StatusOK, reply.Status)
	assert.Zero(t, strings.Compare("hello"+body+"\n", reply.Body), "the backend got another body")
	assert.Empty(t, reply.Header.Values("X-Got-Plan"), "the backend got the client's X-Plan")
}

// asks checks a proxy that asks the service, and strips /api from paths. It returns the
// URL of one that clients reach directly, and that one's first allowed reply.
func (u setUp) asks(t *testing.T) (string, servicetest.Reply) {
	u.behindBalancer(t)

	url := u.start(t, siteRules).url
	servicetest.Expect(t, url, "200 GET /keyed; X-Api-Key: a", "429 GET /keyed; X-Api-Key: a", "200 GET /keyed; X-Api-Key: b",
		"200 GET /plan; X-Plan: free", "429 GET /plan; X-Plan: gold", "403 GET /private")
	assert.Equal(t, "/items", servicetest.Ask(t, "GET", url+"/api/items", "").Header.Get("X-Path"))
	servicetest.Expect(t, url, "429 GET /api/items")
	assert.Equal(t, "hello there\n", servicetest.Ask(t, "POST", url+"/hello", " there", site[2:]).Body)
	return url, limits(t, url)
}

// each runs a test on a set-up, and on its variant that keeps the site up.
func each(t *testing.T, plain, keptUp func(*testing.T) setUp, test func(*testing.T, setUp)) {
	t.Run("by default", func(t *testing.T) { test(t, plain(t)) })
	t.Run("kept up", func(t *testing.T) { test(t, keptUp(t)) })
}

func TestNginx(t *testing.T) {
	each(t, nginx, nginxKeptUp, func(t *testing.T, u setUp) {
		u.config = insert(t, u.config, "location / {", " rewrite ^/api(/.*) $1 break;")
		u.config = insert(t, u.config, "error_page 403 = @limited;", " location /denied { auth_request /_ratelimiter; deny all; }"+
			" location /old { auth_request /_ratelimiter; try_files /absent /older; }"+
			" location /older { auth_request /_ratelimiter; try_files /absent /new; }")
		u.config += "proxy_cache_path cache keys_zone=all:1m; proxy_cache all; proxy_cache_valid 200 1h;\n"
		url, allowed := u.asks(t)
		assert.Equal(t, "1", allowed.Header.Get("RateLimit-Remaining"))
		assert.Empty(t, allowed.Header.Values("Retry-After"))
		servicetest.Expect(t, url, "403 GET /denied")

		redirected := servicetest.Ask(t, "GET", url+"/old", "")
		assert.Equal(t, "/new", redirected.Header.Get("X-Path"), "internal redirects are not charged again")
		assert.Equal(t, []string{"1"}, redirected.Header.Values("RateLimit-Limit"))
	})
}

func TestNginxRefusesInJSON(t *testing.T) {
	u := nginx(t)
	u.config = strings.Replace(u.config, "default_type text/plain", "default_type application/json", 1)
	url := u.start(t, `{"refusalFormat": "json", "routes": [{"route": "/a.html", "limit": 0, "interval": "1h", "message": "Say \"please\"."}]}`).url
	refusal := servicetest.Ask(t, "GET", url+"/a.html", "")
	assert.Equal(t, http.StatusTooManyRequests, refusal.Status)
	assert.Equal(t, "application/json", refusal.Header.Get("Content-Type"))
	var body struct{ Error string }
	require.NoError(t, json.Unmarshal([]byte(refusal.Body), &body))
	assert.Equal(t, `Say "please".`, body.Error)
}

func TestCaddy(t *testing.T) {
	each(t, caddy, caddyKeptUp, func(t *testing.T, u setUp) {
		u.config = insert(t, u.config, ":8080 {\n", "\turi strip_prefix /api\n\trewrite /old /new\n")
		url, _ := u.asks(t)
		assert.Equal(t, "/new", servicetest.Ask(t, "GET", url+"/old", "").Header.Get("X-Path"))
		servicetest.Expect(t, url, "429 GET /old")
	})
}

func TestTraefik(t *testing.T) {
	u := traefik(t)
	u.config = insert(t, u.config, ", ratelimiter", ", strip")
	u.config = insert(t, u.config, "\n  middlewares:\n", "    strip: {stripPrefix: {prefixes: [/api]}}\n")
	u.asks(t)
}

// passesThrough checks a proxy that has the service between itself and the backend.
func passesThrough(t *testing.T, u setUp) {
	reply := servicetest.Ask(t, "GET", u.behindBalancer(t)+"/hello", "", site[2:], bob[2:])
	assert.Equal(t, "0", reply.Header.Get("RateLimit-Remaining"))
	assert.Equal(t, "203.0.113.2, 127.0.0.1, 127.0.0.1", strings.Join(reply.Header.Values("X-Got-For"), ", "), "the proxy and the service each add their peer")
}

func TestTraefikFailover(t *testing.T) { passesThrough(t, traefikKeptUp(t)) }

func TestHAProxy(t *testing.T) { each(t, haproxy, haproxyKeptUp, passesThrough) }
