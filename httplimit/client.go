package httplimit

import (
	"net/http"
	"net/netip"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Client says how to find who sent a request. With the zero value it is the
// peer of the connection, whatever the headers claim.
type Client struct {
	// Trusted are your proxies. If the peer is one, the client is the last entry
	// of Header that is not. The peer of a Unix socket counts as 127.0.0.1.
	Trusted []netip.Prefix

	// Header is where the proxies put the address; "" means X-Forwarded-For. Of
	// any other, such as X-Real-IP or CF-Connecting-IP, the last entry counts.
	Header string

	// Position, unless 0, is the entry that counts, trusted or not: 1 is the
	// last and 2 the one before it. It suits proxies whose addresses change.
	Position int

	// IPv6Bits is the length of the prefix that is one IPv6 client; 0 means 64.
	IPv6Bits int
}

// Key returns the key function for the client's address: "203.0.113.7",
// "2001:db8::/64", or "local" on a Unix socket. It panics if c is not valid.
func (c Client) Key() KeyFunc {
	return c.finder().KeyOf
}

func (c Client) finder() *web.Clients {
	clients, err := web.NewClients(web.ClientOptions(c))
	check(err)
	return clients
}

// ClientIP is short for Client{Trusted: trusted}.Key(). It sets only the key:
// [Options.Exempt] and requests without a key go by [Options.Client].
func ClientIP(trusted ...netip.Prefix) KeyFunc { return Client{Trusted: trusted}.Key() }

// ClientAddr returns the whole address of r's client, as [Options.Client] finds
// it. On a Unix socket it may be the zero Addr.
func (m *Middleware) ClientAddr(r *http.Request) netip.Addr { return m.clients.Of(r).IP() }
