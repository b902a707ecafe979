package httplimit_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

func TestSourcePortsShareOneAllowance(t *testing.T) {
	got := limited(t, 2, httplimit.Options{}).statuses(make([]edit, 10)...)
	assert.Equal(t, append([]int{200, 200}, slices.Repeat([]int{429}, 8)...), got)
}

func TestHeadersAreNotBelievedByDefault(t *testing.T) {
	got := limited(t, 1, httplimit.Options{}).statuses(forwardedFor("203.0.113.1"), forwardedFor("203.0.113.2"), header("X-Real-IP", "203.0.113.3"))
	assert.Equal(t, []int{200, 429, 429}, got)
}

func TestClientsBehindATrustedProxy(t *testing.T) {
	for name, opts := range map[string]httplimit.Options{
		"Client":   {Client: behindProxy},
		"ClientIP": {Key: httplimit.ClientIP(behindProxy.Trusted...)},
	} {
		s := limited(t, 1, opts)
		assert.Equal(t, []int{200, 429, 429, 200}, s.statuses(
			forwardedFor("198.51.100.9, 203.0.113.7"), forwardedFor("198.51.100.10", "203.0.113.7"),
			forwardedFor("203.0.113.7:5000"), forwardedFor("198.51.100.9")), name)
		assert.Equal(t, []int{200, 429, 200}, s.statuses(
			forwardedFor("2001:db8::1"), forwardedFor("[2001:db8::2]:443"), forwardedFor("2001:db8:0:1::1")), name)
	}
}

func TestClientKey(t *testing.T) {
	trusted, proxy := behindProxy.Trusted, peer("10.0.0.1:80")
	for _, c := range []struct {
		name   string
		client httplimit.Client
		edit   edit
		want   string
	}{
		{"IPv4", httplimit.Client{}, peer("203.0.113.7:5000"), "203.0.113.7"},
		{"no port", httplimit.Client{}, peer("203.0.113.7"), "203.0.113.7"},
		{"mapped", httplimit.Client{}, peer("[::ffff:203.0.113.7]:1"), "203.0.113.7"},
		{"NAT64", httplimit.Client{}, peer("[64:ff9b::cb00:7107]:1"), "203.0.113.7"},
		{"IPv6", httplimit.Client{}, peer("[2001:DB8::1]:443"), "2001:db8::/64"},
		{"zone", httplimit.Client{}, peer("[fe80::1%eth0]:443"), "fe80::/64"},
		{"/48", httplimit.Client{IPv6Bits: 48}, peer("[2001:db8:1:2::1]:443"), "2001:db8:1::/48"},
		{"Unix socket on Linux", httplimit.Client{}, peer("@"), "local"},
		{"Unix socket on macOS", httplimit.Client{}, peer(""), "local"},
		{"proxy on a Unix socket", behindProxy, all(peer("@"), forwardedFor("203.0.113.7")), "203.0.113.7"},
		{"untrusted peer", behindProxy, all(peer("192.0.2.1:1"), forwardedFor("203.0.113.7")), "192.0.2.1"},
		{"no header", behindProxy, proxy, "10.0.0.1"},
		{"several proxies and lines", behindProxy, all(proxy, forwardedFor("1.1.1.1", "203.0.113.7,\t10.0.0.3", "", "10.0.0.2,")), "203.0.113.7"},
		{"all are trusted", behindProxy, all(proxy, forwardedFor("10.0.0.3, 10.0.0.2")), "10.0.0.3"},
		{"nonsense hides what is left of it", behindProxy, all(proxy, forwardedFor("1.1.1.1, unknown, 10.0.0.2")), "10.0.0.2"},
		{"so does a long entry", behindProxy, all(proxy, forwardedFor("1.1.1.1,"+strings.Repeat(" ", 100)+"2.2.2.2")), "10.0.0.1"},
		{"mapped range", httplimit.Client{Trusted: ranges("::ffff:10.0.0.0/104")}, all(proxy, forwardedFor("203.0.113.7")), "203.0.113.7"},
		{"any peer is trusted", httplimit.Client{Trusted: ranges("0.0.0.0/0")}, all(proxy, forwardedFor("1.1.1.1, 203.0.113.7")), "203.0.113.7"},
		{"position", httplimit.Client{Trusted: trusted, Position: 2}, all(proxy, forwardedFor("1.1.1.1, 203.0.113.7", "192.0.2.1")), "203.0.113.7"},
		{"position beyond the start", httplimit.Client{Trusted: trusted, Position: 2}, all(proxy, forwardedFor("1.1.1.1")), "10.0.0.1"},
		{"X-Real-IP", httplimit.Client{Trusted: trusted, Header: "X-Real-IP"}, all(proxy, header("X-Real-IP", "1.1.1.1", "203.0.113.7")), "203.0.113.7"},
		{"no other header is read", httplimit.Client{Trusted: trusted, Header: "cf-connecting-ip"}, all(proxy, forwardedFor("1.1.1.1")), "10.0.0.1"},
	} {
		assert.Equal(t, c.want, c.client.Key()(request(c.edit)), c.name)
	}
}

func TestClientAddrIsWhole(t *testing.T) {
	m := httplimit.New(perMinute(t, 1), httplimit.Options{Client: behindProxy})
	assert.Equal(t, netip.MustParseAddr("2001:db8::7"), m.ClientAddr(request(peer("10.0.0.1:1"), forwardedFor("2001:db8::7"))))
}

func TestUnixSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "sock") // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	require.NoError(t, err)
	s := &httptest.Server{Listener: listener, Config: &http.Server{Handler: httplimit.New(perMinute(t, 1), httplimit.Options{}).Handler(ok)}}
	s.Start()
	defer s.Close()
	s.URL, s.Client().Transport = "http://localhost", &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", listener.Addr().String())
		},
	}
	assert.Equal(t, []int{200, 429}, site{t, s}.statuses(nil, nil))
}

func TestAnUntrustedProxyIsLoggedOnce(t *testing.T) {
	warnings := func(opts httplimit.Options, edits ...edit) int {
		h := httplimit.New(perMinute(t, 9), opts).Handler(ok)
		return strings.Count(logged(func() { record(h, edits...); record(h, edits...) }), "no proxy is trusted")
	}
	proxy, client := peer("10.0.0.1:1"), forwardedFor("203.0.113.7")
	assert.Equal(t, 1, warnings(httplimit.Options{}, proxy, client))
	assert.Equal(t, 1, warnings(httplimit.Options{}, proxy, header("X-Real-IP", "203.0.113.7")))
	assert.Zero(t, warnings(httplimit.Options{}, proxy))
	assert.Zero(t, warnings(httplimit.Options{}, peer("192.0.2.1:1"), client))
	assert.Zero(t, warnings(httplimit.Options{Client: behindProxy}, proxy, client))
	assert.Zero(t, warnings(httplimit.Options{Key: httplimit.ClientIP(behindProxy.Trusted...)}, proxy, client))
}
