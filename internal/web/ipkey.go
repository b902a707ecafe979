package web

import (
	"encoding/binary"
	"net/netip"
	"strconv"
)

// nat64 holds all of IPv4, as a translator presents it to an IPv6 server.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Key names a client: "203.0.113.7", "2001:db8::/64", or "local" if it has no IP.
func (c *Clients) Key(client Address) string {
	if client.text != "" {
		return client.text
	}
	switch ip, bytes := client.ip, client.ip.As16(); {
	case !ip.IsValid():
		return "local"
	case ip.Is4() || nat64.Contains(ip):
		return ipv4Key(bytes[12:])
	case c.opts.IPv6Bits == 64 && bytes[0] != 0:
		return prefix64Key(binary.BigEndian.Uint64(bytes[:]))
	default:
		return netip.PrefixFrom(ip, c.opts.IPv6Bits).Masked().String()
	}
}

// KeyOfIP is [Clients.Key] for the 4 or 16 bytes of a net.IP.
func (c *Clients) KeyOfIP(ip []byte) string {
	addr, _ := netip.AddrFromSlice(ip)
	return c.Key(Address{ip: addr.Unmap()})
}

// The rest writes the usual keys as netip would, in a fraction of the time. Through netip, the
// text of an address takes about as long as the decision.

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
