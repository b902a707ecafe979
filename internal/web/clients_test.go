package web

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var proxy = ParseAddress("10.0.0.1:80")

func trusting(tb testing.TB) *Clients {
	c, err := NewClients(ClientOptions{Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
	require.NoError(tb, err)
	return c
}

// FuzzParseAddress holds the parser to netip's.
func FuzzParseAddress(f *testing.F) {
	for _, s := range []string{"", "@", "1.2.3.4", "0.0.0.0:80", "01.2.3.4", "1.2.3.256", "1.2.3", "1.2.3.4.5", "1..3.4", "4294967297.1.1.1", "::1", "[::ffff:1.2.3.4]:1", "[fe80::1%a]:1"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got := ParseAddress(s)
		if got.text != "" {
			assert.Equal(t, got.ip.String(), got.text)
		}
		want, err := netip.ParseAddr(s)
		if withPort, portErr := netip.ParseAddrPort(s); portErr == nil {
			want, err = withPort.Addr(), nil
		}
		if err == nil || !strings.ContainsAny(s, ":[") { // a bad port does not spoil an address
			assert.Equal(t, AddressOf(want).ip, got.ip)
		}
	})
}

// FuzzForwardedFor takes its input for what a client wrote, a line for each of the header's.
func FuzzForwardedFor(f *testing.F) {
	for _, s := range []string{"", ",", "1.1.1.1", "1.1.1.1, 10.0.0.2", "[::1]:80\n\n10.0.0.2", "unknown", "[", strings.Repeat("10.0.0.2,", 40), strings.Repeat("1", 65)} {
		f.Add(s)
	}
	c := trusting(f)
	f.Fuzz(func(t *testing.T, written string) {
		for _, honest := range []string{",203.0.113.7", "\n203.0.113.7:5000, 10.0.0.2"} {
			assert.Equal(t, "203.0.113.7", c.Key(Find(c, proxy, strings.Split(written+honest, "\n"))))
		}
		lines := strings.Split(written, "\n")
		assert.Equal(t, "192.0.2.1", c.Key(Find(c, ParseAddress("192.0.2.1:80"), lines)))

		var asBytes [][]byte
		for _, line := range lines {
			asBytes = append(asBytes, []byte(line))
		}
		got := Find(c, proxy, lines)
		assert.True(t, got.IP().IsValid())
		assert.Equal(t, got, Find(c, proxy, asBytes))
	})
}

// A client that is named at the far end of 1 MB is not found, so the rest was not read.
func TestOnlyTheEndOfAHeaderIsRead(t *testing.T) {
	const client = "203.0.113.7"
	c := trusting(t)
	for filler, lines := range map[string][]string{
		"proxies": {client + strings.Repeat(",10.0.0.1", 1<<17)},
		"commas":  {client + strings.Repeat(",", 1<<20)},
		"spaces":  {client + strings.Repeat(" ", 1<<20)},
		"lines":   append([]string{client}, make([]string, 1<<16)...),
	} {
		got := Find(c, proxy, lines)
		assert.Equal(t, proxy.IP(), got.IP(), filler)
		assert.False(t, got.In(c.opts.Trusted), filler)
	}
}
