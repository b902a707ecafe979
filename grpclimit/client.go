package grpclimit

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Client says how a server finds who made a call. With the zero value it is the
// peer of the connection, whatever the metadata claims.
type Client struct {
	// Trusted are your proxies. If the peer is one, the client is the last entry
	// of Header that is not. The peer of a Unix socket counts as 127.0.0.1.
	Trusted []netip.Prefix

	// Header is the metadata in which the proxies put the address; "" means
	// x-forwarded-for. Of any other, such as x-real-ip, the last entry counts.
	Header string

	// Position, unless 0, is the entry that counts, trusted or not: 1 is the
	// last and 2 the one before it. It suits proxies whose addresses change.
	Position int

	// IPv6Bits is the length of the prefix that is one IPv6 client; 0 means 64.
	IPv6Bits int
}

// With no proxy trusted, metadata cannot change the key. It is then read only to warn of a
// proxy that should be, and only in the first calls, since it costs more than the decision.
const callsToInspect = 100

// clients finds the addresses of calls.
type clients struct {
	finder      *web.Clients
	trustsProxy bool
	inspected   atomic.Int32
}

func newClients(c Client) *clients {
	finder, err := web.NewClients(web.ClientOptions(c))
	check(err)
	return &clients{finder: finder, trustsProxy: len(c.Trusted) > 0}
}

func (c *clients) key(ctx context.Context) string {
	if c.trustsProxy || c.inspected.Load() < callsToInspect && c.inspected.Add(1) <= callsToInspect {
		return c.finder.Key(c.address(ctx))
	}
	return c.finder.Key(peerAddress(ctx))
}

func (c *clients) address(ctx context.Context) web.Address {
	return c.finder.FromHeaders(peerAddress(ctx), func(name string) []string { return metadata.ValueFromIncomingContext(ctx, name) })
}

func peerAddress(ctx context.Context) web.Address {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return web.Address{}
	}
	switch addr := p.Addr.(type) {
	case *net.TCPAddr:
		ip, _ := netip.AddrFromSlice(addr.IP)
		return web.AddressOf(ip)
	case nil, *net.UnixAddr: // a client can name its socket, also like an IP address
		return web.Address{}
	default: // as under grpc.Server.ServeHTTP
		return web.ParseAddress(addr.String())
	}
}
