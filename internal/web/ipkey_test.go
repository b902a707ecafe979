package web

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKeysAreWrittenAsNetipWritesThem(t *testing.T) {
	ips := []net.IP{net.IPv6zero, net.IPv6loopback, net.ParseIP("2001:0:0:1::")}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		ip := make(net.IP, net.IPv6len)
		for i := range ip {
			ip[i] = byte(random.IntN(256) >> random.IntN(12)) // often short, or zero
		}
		ips = append(ips, ip, ip[:4], ip[:4].To16())
	}
	for _, bits := range []int{48, 64, 128} {
		clients, err := NewClients(ClientOptions{IPv6Bits: bits})
		require.NoError(t, err)
		for _, ip := range ips {
			addr, _ := netip.AddrFromSlice(ip)
			want := netip.PrefixFrom(addr, bits).Masked().String()
			if addr.Unmap().Is4() {
				want = addr.Unmap().String()
			}
			require.Equal(t, want, clients.KeyOfIP(ip))
		}
		require.Equal(t, "local", clients.KeyOfIP(nil))
		require.Equal(t, "203.0.113.7", clients.KeyOfIP(net.ParseIP("64:ff9b::203.0.113.7")))
	}
}
