package rulefile_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// overriding returns the fields of a rule whose overrides have the limits 1, 2, 3 and so on.
func overriding(key string, written ...string) string {
	entries := make([]string, len(written))
	for i := range written {
		entries[i] = fmt.Sprintf(`%q: {"limit": %d}`, written[i], i+1)
	}
	return `"limit": "1/s", "key": ` + key + `, "overrides": {` + strings.Join(entries, ",") + `}`
}

// assertLimits takes 0 for a key with no override.
func assertLimits(t *testing.T, r *rulefile.Rule, want map[string]int) {
	t.Helper()
	for key, limit := range want {
		quota, found := r.Override(key)
		assert.Equal(t, limit, quota.Limit, key)
		assert.Equal(t, limit > 0, found, key)
	}
}

func digestOf(key string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key))) }

func TestOverrideByDigest(t *testing.T) {
	const ofABC = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" // as sha256sum prints it
	long := strings.Repeat("x", 1000)
	r := readRule(t, overriding(`"bearer"`, ofABC, strings.ToUpper(digestOf("b")), digestOf("c"), "c", digestOf(long), "SHA256:ssh/key"))
	assertLimits(t, r, map[string]int{"abc": 1, "b": 2, "c": 4, long: 5, "SHA256:ssh/key": 6, "ABC": 0, ofABC: 0, "": 0})
	assert.Equal(t, ofABC[:len("sha256:")+8], r.Key.Label(r.Key.Stored("abc")))
	assert.Len(t, slices.Collect(r.OverrideQuotas()), 6)
}

func TestOverrideByRange(t *testing.T) {
	for _, key := range []string{`"ip"`, "null"} {
		r := readRule(t, overriding(key, "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3", digestOf("10.1.2.4"), "::ffff:192.0.2.0/120",
			"2001:db8::/32", "2001:DB8:1::/48", "2001:db8:1:2::/64", "172.16.0.9/12"))
		assertLimits(t, r, map[string]int{
			"10.0.0.0": 1, "10.255.255.255": 1, "10.1.0.1": 2, "10.1.2.3": 3, "10.1.2.4": 4, "192.0.2.7": 5, "172.17.0.1": 9,
			"2001:db8::/64": 6, "2001:db8:1:1::/64": 7, "2001:db8:1:2::/64": 8,
			"11.0.0.0": 0, "2001:db9::/64": 0, "local": 0, "10.0.0.1:alice": 0, "": 0,
		})
		assert.Len(t, slices.Collect(r.OverrideQuotas()), 9)
	}
	wide := read(t, `{"ipv6Bits": 48, `+withRule(overriding(`"ip"`, "::/0", "2001:db8::/32"))[1:])
	assertLimits(t, &wide.Rules[0], map[string]int{"2001:db8:1::/48": 2, "2002::/48": 1, "10.0.0.1": 0})
}

func TestTheNarrowestRangeWins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr { // from few bytes, so that ranges nest and share their ends
		bytes := make([]byte, 4+12*random.IntN(2))
		for i := range bytes {
			bytes[i] = []byte{0, 0, 0, 1, 128, 255}[random.IntN(6)]
		}
		addr, _ := netip.AddrFromSlice(bytes)
		return addr.Unmap()
	}
	for size := 1; size < 200; size += 3 {
		var ranges []netip.Prefix
		var written []string
		for len(ranges) < size {
			addr := address()
			if p := netip.PrefixFrom(addr, random.IntN(addr.BitLen())).Masked(); !slices.Contains(ranges, p) && !p.Addr().Is4In6() {
				ranges, written = append(ranges, p), append(written, p.String())
			}
		}
		want := map[string]int{}
		for range 200 {
			addr, limit := address(), 0
			for i, p := range ranges {
				if p.Contains(addr) && (limit == 0 || p.Bits() > ranges[limit-1].Bits()) {
					limit = i + 1
				}
			}
			want[strings.TrimSuffix(netip.PrefixFrom(addr, addr.BitLen()).String(), "/32")] = limit
		}
		assertLimits(t, &read(t, `{"ipv6Bits": 128, `+withRule(overriding(`"ip"`, written...))[1:]).Rules[0], want)
	}
}

func TestTextLikeARangeCanBeAPlainKey(t *testing.T) {
	assertLimits(t, readRule(t, overriding(`"header:X-Net"`, "10.0.0.0/8")), map[string]int{"10.0.0.0/8": 1, "10.0.0.1": 0})
	assertLimits(t, readRule(t, overriding("null", "10.0.0.0/8", "2001:db8::/96", "10.0.0.1/8")),
		map[string]int{"10.0.0.0/8": 1, "2001:db8::/96": 2, "10.0.0.1/8": 3, "10.0.0.1": 1, "2001:db8::/64": 0})
}

func TestARuleWithoutOverrides(t *testing.T) {
	r := readRule(t, `"limit": "1/s"`)
	assertLimits(t, r, map[string]int{"a": 0, "": 0})
	assert.Empty(t, slices.Collect(r.OverrideQuotas()))
}

func TestOverridesThatCouldNotApply(t *testing.T) {
	for fields, want := range map[string]string{
		overriding(`"bearer"`, digestOf("a")[:15]):                            "all 64 hex digits",
		overriding(`"bearer"`, digestOf("a")+"0"):                             "all 64 hex digits",
		overriding(`"bearer"`, "sha256:"+strings.Repeat("g", 64)):             "all 64 hex digits",
		overriding(`"bearer"`, digestOf("")):                                  "an empty key",
		overriding(`"bearer"`, digestOf("a"), strings.ToUpper(digestOf("a"))): "two overrides",
		overriding(`["ip", "bearer"]`, "10.0.0.1, "+digestOf("a")):            "only for a whole key",
		overriding(`["ip", "bearer"]`, "10.0.0.0/8, a"):                       `only if "ip" is the rule's whole key`,
		overriding("null", "10.0.0.0/8", "10.0.0.0/8"):                        "two overrides",
		overriding(`"ip"`, "10.0.0.0/33"):                                     "or for a range",
		overriding(`"ip"`, "2001:db8::/96"):                                   "an IPv6 client is a whole /64",
		overriding(`"ip"`, "10.0.0.0/8", "10.0.0.1/8"):                        "two overrides",
	} {
		lines := errorLines(t, withRule(fields))
		require.Len(t, lines, 1)
		assert.Contains(t, lines[0], want)
		assert.NotContains(t, lines[0], digestOf("a")[7:15])
	}
}

func TestOverrideDoesNotAllocate(t *testing.T) {
	r := readRule(t, overriding("null", "a", digestOf("b"), "10.0.0.0/8", "2001:db8::/32"))
	for _, key := range []string{"a", "b", "nobody", strings.Repeat("x", 200), "10.0.0.1", "11.0.0.1", "2001:db8::/64"} {
		assert.Zero(t, testing.AllocsPerRun(10, func() { r.Override(key) }), key)
	}
}

// BenchmarkOverride looks up clients spread over 100,000 ranges of many lengths.
func BenchmarkOverride(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	var written, ipv4, ipv6 []string
	for seen := map[netip.Prefix]bool{}; len(written) < 100_000; {
		n := random.Uint32()
		v4 := netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
		v6 := netip.AddrFrom16([16]byte{0x20, 0x01, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n), 1, 1})
		for _, p := range []netip.Prefix{netip.PrefixFrom(v4, 16+random.IntN(16)).Masked(), netip.PrefixFrom(v6, 32+random.IntN(32)).Masked()} {
			if !seen[p] {
				seen[p], written = true, append(written, p.String())
			}
		}
		ipv4, ipv6 = append(ipv4, v4.String()), append(ipv6, netip.PrefixFrom(v6, 64).String())
	}
	ranges := readRule(b, overriding(`"ip"`, written...))
	for _, c := range []struct {
		name string
		rule *rulefile.Rule
		keys []string
		want bool
	}{
		{"IPv4", ranges, ipv4, true},
		{"IPv6", ranges, ipv6, true},
		{"IPv4 of 100 clients", ranges, slices.Repeat(ipv4[:100], 400), true},
		{"IPv6 of 100 clients", ranges, slices.Repeat(ipv6[:100], 400), true},
		{"exact keys", readRule(b, overriding(`"ip"`, slices.Compact(slices.Sorted(slices.Values(ipv4)))...)), ipv4, true},
		{"one key", readRule(b, overriding(`"ip"`, "::1")), ipv4, false},
		{"none", readRule(b, `"limit": "1/s"`), ipv4, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, found := c.rule.Override(c.keys[i%(1<<15)]); found != c.want {
					b.Fatalf("found is %t", found)
				}
			}
		})
	}
}
