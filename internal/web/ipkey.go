package web

import (
	"encoding/binary"
	"net/netip"
	"strconv"
)

// These write the usual keys as netip would, in a fraction of the time. Through netip, the
// text of an address takes about as long as the decision.

// KeyOfIP is [Clients.Key] for the 4 or 16 bytes of a net.IP.
func (c *Clients) KeyOfIP(ip []byte) string {
	switch {
	case len(ip) == 4:
		return ipv4Key(ip)
	case len(ip) == 16 && string(ip[:12]) == "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff": // as a dual-stack listener has it
		return ipv4Key(ip[12:])
	case len(ip) == 16 && ip[0] != 0 && c.opts.IPv6Bits == 64: // neither mapped nor NAT64
		return prefix64Key(binary.BigEndian.Uint64(ip))
	}
	addr, _ := netip.AddrFromSlice(ip)
	return c.Key(AddressOf(addr))
}

// octets has the digits of each byte, and a dot.
var octets = func() (all [256]struct {
	text   [4]byte
	length uint8
}) {
	for i := range all {
		all[i].length = uint8(copy(all[i].text[:], strconv.Itoa(i)+"."))
	}
	return all
}()

func ipv4Key(ip []byte) string {
	var key [16]byte
	end := 0
	for _, b := range ip {
		*(*[4]byte)(key[end:]) = octets[b].text
		end += int(octets[b].length)
	}
	return string(key[:end-1])
}

// prefix64Key needs a prefix that is not 0. The zeros after it are the longest run, which is the one that "::" stands for.
func prefix64Key(prefix uint64) string {
	key := make([]byte, 0, len("ffff:ffff:ffff:ffff::/64"))
	for ; prefix != 0; prefix <<= 16 {
		group := prefix >> 48
		for shift := 12; shift > 0; shift -= 4 {
			if group>>shift != 0 {
				key = append(key, hexDigits[group>>shift&15])
			}
		}
		key = append(key, hexDigits[group&15], ':')
	}
	return string(append(key, ":/64"...))
}

const hexDigits = "0123456789abcdef"
