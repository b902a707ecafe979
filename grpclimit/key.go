package grpclimit

import (
	"net/textproto"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A KeyFunc says whose allowance a call spends. If it returns "", the call is
// limited by its [Peer], apart from every key that it can return.
//
// A client that can make up keys can make up allowances. So key by metadata
// only once it is verified, or beside a limit by address.
type KeyFunc = func(*Call) string

// Peer is the other end of the call. On a server that is the client's address, as
// [Options.Client] finds it: "203.0.113.7", "2001:db8::/64", or "local" on a Unix socket.
// In a [Throttle] it is the connection's target.
func Peer(c *Call) string {
	switch {
	case c.conn != nil:
		return c.conn.Target()
	case c.clients == nil: // a user's test of a key function
		return newClients(Client{}).key(c.Context)
	}
	return c.clients.key(c.Context)
}

// Method is the call's full method name.
func Method(c *Call) string { return c.Method }

// Global is the same key for every call.
func Global(*Call) string { return "global" }

// Metadata keys by the value of a metadata name. In authorization, "bearer t" is "Bearer t".
//
// Handlers differ on which of several values counts, so a server charges the key of each,
// and refuses a call with more than 16 as InvalidArgument. A [Throttle] goes by the first.
// Metadata panics if name is not valid.
func Metadata(name string) KeyFunc {
	check(web.CheckToken("metadata name", name))
	lower, canonical := strings.ToLower(name), textproto.CanonicalMIMEHeaderKey(name)
	return func(c *Call) string { return web.HeaderValue(canonical, c.metadata(lower)) }
}

// Combine keys by all of keys together, as httplimit.Join writes them. A call that
// lacks one of them has no key.
func Combine(keys ...KeyFunc) KeyFunc {
	combined, err := web.Combine(keys)
	check(err)
	return combined
}
