package web

import (
	"fmt"
	"net/netip"
	"strings"
)

// An Address is one end of a connection, or an entry of a forwarding header. The
// zero Address has no IP, like the peer of a Unix socket.
type Address struct {
	ip     netip.Addr // unmapped, without a zone
	text   string     // of an IPv4 address, if it came as text: a key without allocating
	unsure bool       // it is probably a proxy's, with an unknown client behind it
}

// AddressOf returns the Address of ip.
func AddressOf(ip netip.Addr) Address { return Address{ip: ip.Unmap().WithZone("")} }

// ParseAddress reads an IP address with or without a port. Anything else gives
// the zero Address.
func ParseAddress(s string) Address {
	if rest, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(rest, "]")
	} else if i := strings.IndexByte(s, ':'); i >= 0 && strings.IndexByte(s[i+1:], ':') < 0 {
		s = s[:i]
	}
	ip, _ := netip.ParseAddr(s)
	if ip.Is4() {
		return Address{ip: ip, text: s} // netip accepts only one spelling
	}
	return AddressOf(ip)
}

// IP returns the address, which is not valid for a peer that has none.
func (a Address) IP() netip.Addr { return a.ip }

// In reports whether a client is certainly within ranges. A proxy that stands in
// for an unknown client is not, or exempting its network would exempt the world.
func (a Address) In(ranges []netip.Prefix) bool {
	return !a.unsure && within(a.ip, ranges, 0)
}

// within ignores the ranges shorter than minBits.
func within(ip netip.Addr, ranges []netip.Prefix, minBits int) bool {
	for _, p := range ranges {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
		if p.Bits() >= minBits && p.Contains(ip) {
			return true
		}
	}
	return false
}

// CheckRanges says which of the ranges in a named setting is not valid, if any.
func CheckRanges(setting string, ranges []netip.Prefix) error {
	for i, p := range ranges {
		if !p.IsValid() {
			return fmt.Errorf("%s[%d] is not a valid address range", setting, i)
		}
	}
	return nil
}
