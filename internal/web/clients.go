package web

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
)

// ForwardedFor is the header that most proxies append their peer's address to.
const ForwardedFor = "X-Forwarded-For"

// However long a forwarding header is, only this much of its end is read.
const (
	maxHops  = 32
	maxEntry = 64 // bytes; the longest address with a port has 53
)

// ClientOptions are documented at httplimit.Client.
type ClientOptions struct {
	Trusted  []netip.Prefix
	Header   string
	Position int
	IPv6Bits int
}

// Clients finds who sent a request. It is safe for concurrent use.
type Clients struct {
	opts   ClientOptions
	warned atomic.Bool
}

// NewClients checks opts and fills in their defaults.
func NewClients(opts ClientOptions) (*Clients, error) {
	switch {
	case opts.IPv6Bits < 0 || opts.IPv6Bits > 128:
		return nil, fmt.Errorf("IPv6Bits must be from 1 to 128, got %d", opts.IPv6Bits)
	case opts.Position < 0 || opts.Position > maxHops:
		return nil, fmt.Errorf("the Position must be from 1 to %d, got %d", maxHops, opts.Position)
	case len(opts.Trusted) == 0 && (opts.Header != "" || opts.Position != 0):
		return nil, errors.New("a Header or Position needs Trusted, the proxies that may set it")
	case strings.EqualFold(opts.Header, "Forwarded"):
		return nil, errors.New("the Header must hold plain addresses, which Forwarded does not")
	}
	if opts.Header != "" {
		if err := CheckToken("header name", opts.Header); err != nil {
			return nil, err
		}
	}
	opts.Trusted = slices.Clone(opts.Trusted)
	opts.IPv6Bits = cmp.Or(opts.IPv6Bits, 64)
	opts.Header = http.CanonicalHeaderKey(cmp.Or(opts.Header, ForwardedFor))
	if opts.Header != ForwardedFor {
		opts.Position = cmp.Or(opts.Position, 1)
	}
	return &Clients{opts: opts}, checkRanges("Trusted", opts.Trusted)
}

// Of is [Clients.FromHeaders] for net/http.
func (c *Clients) Of(r *http.Request) Address {
	return c.FromHeaders(ParseAddress(r.RemoteAddr), func(name string) []string { return r.Header[name] })
}

// FromHeaders is [Find] for a request of which any header can be read.
func (c *Clients) FromHeaders(peer Address, header Lines) Address {
	if lines := header(c.opts.Header); len(lines) > 0 {
		return Find(c, peer, lines)
	}
	// A proxy that names the client in another header than ours is still a proxy.
	if (peer.internal() || c.Trusts(peer)) && len(header(ForwardedFor))+len(header("X-Real-Ip"))+len(header("Forwarded")) > 0 {
		return c.fallBackToPeer(peer)
	}
	return peer
}

// KeyOf is Key(Of(r)), with a short cut for an IPv4 peer that cannot be a proxy. The server
// has written that address, so its text can be the key as it stands.
func (c *Clients) KeyOf(r *http.Request) string {
	if s := r.RemoteAddr; len(c.opts.Trusted) == 0 && len(s) >= len("1.1.1.1:1") && (s[1] == '.' || s[2] == '.' || s[3] == '.') {
		// Of has to see a private peer only until it has warned of one.
		mayBePrivate := s[:3] == "10." || s[:4] == "127." || s[:4] == "172." || s[:4] == "192."
		if end := strings.IndexByte(s, ':'); end > 0 && (!mayBePrivate || c.warned.Load()) {
			return s[:end]
		}
	}
	return c.Key(c.Of(r))
}

// nat64 holds all of IPv4, as a translator presents it to an IPv6 server.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Key names a client: "203.0.113.7", "2001:db8::/64", or "local" if it has no IP.
func (c *Clients) Key(client Address) string {
	switch ip := client.ip; {
	case client.text != "":
		return client.text
	case !ip.IsValid():
		return "local"
	case ip.Is4():
		return ip.String()
	case nat64.Contains(ip):
		return netip.AddrFrom4([4]byte(ip.AsSlice()[12:])).String()
	default:
		return string(netip.PrefixFrom(ip, c.opts.IPv6Bits).Masked().AppendTo(make([]byte, 0, maxEntry)))
	}
}

// Find returns the client of a request that came from peer with these lines of
// the forwarding header. If they do not name one, it is the last proxy to be believed.
func Find[T string | []byte](c *Clients, peer Address, lines []T) Address {
	switch {
	case len(lines) == 0:
		return peer
	case c.Trusts(peer):
		return forwarded(c, peer, lines)
	case peer.internal():
		return c.fallBackToPeer(peer)
	}
	return peer
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Trusts reports whether peer is a trusted proxy. It takes the peer of a Unix socket for
// 127.0.0.1: both are this machine.
func (c *Clients) Trusts(peer Address) bool {
	return within(cmp.Or(peer.ip, loopback), c.opts.Trusted, 0)
}

func (a Address) internal() bool {
	return a.ip.IsPrivate() || a.ip.IsLoopback() || !a.ip.IsValid()
}

// fallBackToPeer returns a proxy in place of a client that it does not credibly name.
func (c *Clients) fallBackToPeer(peer Address) Address {
	if len(c.opts.Trusted) == 0 && !c.warned.Load() && !c.warned.Swap(true) {
		slog.Warn("rate limiter: forwarded requests arrive from a private address but no proxy is trusted, " +
			"so all clients behind it share one limit; list it among the trusted proxies")
	}
	peer.unsure = true
	return peer
}

// forwarded reads from the right, since a client can write anything on the left.
func forwarded[T string | []byte](c *Clients, last Address, lines []T) Address {
	entries, position := reverseScanner[T]{lines: lines}, 0
	for range maxHops {
		entry, ok := entries.next()
		if !ok {
			last.unsure = c.opts.Position != 0 || len(entries.line) > 0
			return last
		}
		if entry == "" {
			continue
		}
		position++
		if position < c.opts.Position {
			continue
		}
		hop := ParseAddress(entry)
		if !hop.ip.IsValid() {
			break
		}
		// To trust every address means any peer. Skipping every entry too would
		// end at the one that the client wrote.
		if c.opts.Position != 0 || !within(hop.ip, c.opts.Trusted, 1) {
			return hop
		}
		last = hop
	}
	last.unsure = true
	return last
}

// reverseScanner yields the comma-separated entries of a header, last first.
type reverseScanner[T string | []byte] struct {
	lines []T
	line  T // what is left of the current one
}

// next fails at the start of the header, and at an entry that is too long,
// which it leaves in line.
func (b *reverseScanner[T]) next() (entry string, ok bool) {
	if len(b.line) == 0 {
		if len(b.lines) == 0 {
			return "", false
		}
		b.line, b.lines = b.lines[len(b.lines)-1], b.lines[:len(b.lines)-1]
	}
	start := len(b.line)
	for ; start > 0 && b.line[start-1] != ','; start-- {
		if len(b.line)-start == maxEntry {
			return "", false
		}
	}
	entry, b.line = strings.TrimSpace(string(b.line[start:])), b.line[:max(start-1, 0)]
	return entry, true
}

// IPv6Bits is the length of the prefix that is one IPv6 client.
func (c *Clients) IPv6Bits() int { return c.opts.IPv6Bits }
