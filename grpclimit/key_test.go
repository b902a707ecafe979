package grpclimit_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/grpclimit"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

// keyOf returns the key under which the client that connect makes is refused.
func keyOf(t *testing.T, opts grpclimit.Options, connect func(*echo) client) string {
	refused := newDecisions()
	opts.OnRefused = refused.add
	c := connect(serve(t, aMinute(t, 1), opts))
	require.Equal(t, []codes.Code{ok, exhausted}, c.says("a b"))
	return (<-refused).Key
}

func TestKeys(t *testing.T) {
	const forwarded = "x-forwarded-for"
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for name, tc := range map[string]struct {
		opts     grpclimit.Options
		peer     string
		metadata []string
		want     string
	}{
		"IPv4":            {peer: alice, want: "203.0.113.7"},
		"mapped":          {peer: "[::ffff:203.0.113.7]:1", want: "203.0.113.7"},
		"IPv6":            {peer: "[2001:db8:0:1::9]:1", want: "2001:db8:0:1::/64"},
		"IPv6Bits":        {grpclimit.Options{Client: grpclimit.Client{IPv6Bits: 48}}, "[2001:db8:0:1::9]:1", nil, "2001:db8::/48"},
		"untrusted proxy": {peer: "10.0.0.1:1", metadata: []string{forwarded, "198.51.100.1"}, want: "10.0.0.1"},
		"not a proxy":     {grpclimit.Options{Client: grpclimit.Client{Trusted: proxies}}, alice, []string{forwarded, "198.51.100.1"}, "203.0.113.7"},
		"trusted proxy": {
			grpclimit.Options{Key: grpclimit.Peer, Client: grpclimit.Client{Trusted: proxies}},
			"10.0.0.1:1", []string{forwarded, "192.0.2.1", forwarded, "198.51.100.1, 10.0.0.2"}, "198.51.100.1",
		},
		"global":        {grpclimit.Options{Key: grpclimit.Global}, alice, nil, "global"},
		"metadata":      {grpclimit.Options{Key: grpclimit.Metadata("X-API-Key")}, alice, []string{"x-api-key", "k"}, "k"},
		"authorization": {grpclimit.Options{Key: grpclimit.Metadata("authorization")}, alice, []string{"authorization", "bearer  t"}, "Bearer t"},
		"missing":       {grpclimit.Options{Key: grpclimit.Metadata("user")}, alice, nil, "~203.0.113.7"},
		"like keyless":  {grpclimit.Options{Key: grpclimit.Metadata("user")}, alice, []string{"user", "~203.0.113.8"}, "~~203.0.113.8"},
		"combined":      {grpclimit.Options{Key: grpclimit.Combine(grpclimit.Peer, grpclimit.Method)}, alice, nil, httplimit.Join("203.0.113.7", sayMethod)},
	} {
		run(t, name, func(t *testing.T) {
			assert.Equal(t, tc.want, keyOf(t, tc.opts, func(e *echo) client { return e.from(tc.peer).with(tc.metadata...) }))
		})
	}
}

func TestPeersOnRealSockets(t *testing.T) {
	assert.Equal(t, "127.0.0.1", keyOf(t, grpclimit.Options{}, func(e *echo) client { return dial(t, e.onLoopback()) }))

	assert.Equal(t, "local", keyOf(t, grpclimit.Options{}, func(e *echo) client {
		dir, err := os.MkdirTemp("", "") // t.TempDir can be too long for a socket
		require.NoError(t, err)
		t.Cleanup(func() { os.RemoveAll(dir) })
		listener, err := net.Listen("unix", filepath.Join(dir, "s"))
		require.NoError(t, err)
		e.listen(listener)
		return dial(t, "unix:"+listener.Addr().String())
	}))

	limiter := aMinute(t, 5)
	server := httptest.NewUnstartedServer(grpcOnly(t, grpclimit.New(limiter, grpclimit.Options{})))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	assert.NoError(t, dial(t, server.Listener.Addr().String()).say("a"))
	assert.Equal(t, 4, remaining(t, limiter, "127.0.0.1"), "under net/http")
}

func grpcOnly(t *testing.T, limit *grpclimit.Interceptor) http.Handler {
	e := newEcho(t, grpc.UnaryInterceptor(limit.Unary))
	t.Cleanup(e.Stop) // under net/http, GracefulStop panics
	return e
}

func TestKeyFunctionsWorkOnACallOfYourOwn(t *testing.T) {
	from := func(addr net.Addr) *grpclimit.Call {
		ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: addr})
		return &grpclimit.Call{Context: metadata.NewIncomingContext(ctx, metadata.Pairs("user", "ann"))}
	}
	assert.Equal(t, "ann", grpclimit.Metadata("user")(from(nil)))
	assert.Equal(t, "local", grpclimit.Peer(from(nil)))
	assert.Equal(t, "local", grpclimit.Peer(&grpclimit.Call{Context: context.Background()}))
	assert.Equal(t, "local", grpclimit.Peer(from(&net.UnixAddr{Name: alice})))
}

func TestRepeatedMetadata(t *testing.T) {
	user := grpclimit.Metadata("user")
	run(t, "every value is charged, once", func(t *testing.T) {
		limiter := aMinute(t, 2)
		c := serve(t, limiter, grpclimit.Options{Key: func(c *grpclimit.Call) string { return strings.ToLower(user(c)) }}).from(alice)
		assert.NoError(t, c.with("user", "ann", "user", "ANN").say("a"))
		assert.NoError(t, c.with("user", "", "user", "ann", "user", "decoy").chat("b"))
		assert.Equal(t, exhausted, status.Code(c.with("user", "x", "user", "ann", "user", "y").say("c")))
		assert.Equal(t, 2, remaining(t, limiter, "x"))
	})
	run(t, "every combination is charged", func(t *testing.T) {
		limiter := aMinute(t, 1)
		c := serve(t, limiter, grpclimit.Options{Key: grpclimit.Combine(user, grpclimit.Metadata("org"))}).from(alice)
		assert.NoError(t, c.with("user", "a", "user", "b", "org", "x", "org", "y").say("a"))
		for _, key := range [][]string{{"a", "x"}, {"a", "y"}, {"b", "x"}, {"b", "y"}} {
			assert.Zero(t, remaining(t, limiter, httplimit.Join(key...)), key)
		}
	})
	run(t, "too many values are refused, unless by a shadow", func(t *testing.T) {
		values := func(n int) (pairs []string) {
			for i := range n {
				pairs = append(pairs, "user", strconv.Itoa(i))
			}
			return pairs
		}
		c := serve(t, aMinute(t, 5), grpclimit.Options{Key: user}).from(alice)
		assert.NoError(t, c.with(values(16)...).say("a"))
		assert.Equal(t, refusal{code: codes.InvalidArgument}, refusalIn(c.with(values(17)...).say("b")))
		c = serve(t, aMinute(t, 5), grpclimit.Options{Also: []grpclimit.Limit{{Limiter: aMinute(t, 5), Key: user, Shadow: true}}}).from(alice)
		assert.NoError(t, c.with(values(17)...).say("c"))
	})
}
