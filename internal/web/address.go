package web

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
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

// NamedAddress returns a client that a log shows only by its host name, which is then its key.
func NamedAddress(name string) Address { return Address{text: name} }

// ParseAddress reads an IP address with or without a port. Anything else gives
// the zero Address.
func ParseAddress(s string) Address {
	if rest, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(rest, "]")
	} else if colon := strings.IndexByte(s, ':'); colon >= 0 && colon == strings.LastIndexByte(s, ':') {
		s = s[:colon]
	}
	ip, _ := netip.ParseAddr(s)
	if ip.Is4() { // which has only one spelling
		return Address{ip: ip, text: s}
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
		p = Unmapped(p)
		if p.Bits() >= minBits && p.Contains(ip) {
			return true
		}
	}
	return false
}

// Unmapped returns a range of mapped IPv4 addresses as IPv4, and any other as it is.
func Unmapped(p netip.Prefix) netip.Prefix {
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p
}

// CheckExempt is checkRanges for the clients that are not limited.
func CheckExempt(ranges []netip.Prefix) error {
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		return errors.New("an Exempt range of /0 would switch limiting off; to refuse nobody, set Shadow")
	}
	return checkRanges("Exempt", ranges)
}

// checkRanges says which of the ranges in a named setting is not valid, if any.
func checkRanges(setting string, ranges []netip.Prefix) error {
	for i, p := range ranges {
		if !p.IsValid() {
			return fmt.Errorf("%s[%d] is not a valid address range", setting, i)
		}
	}
	return nil
}
