package rulefile

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Key says whose allowance a request draws on.
type Key struct {
	Source Source
	Header string // canonical; for Header and User
}

// A Source is where a [Key] comes from.
type Source int

// Caller is the source of a rule that names none.
const (
	Caller Source = iota
	IP
	Global
	Header
	BasicAuth
	User
)

// keyNames is in the order of the sources from IP on.
var keyNames = []string{"ip", "global", "header:", "basic-auth"}

func (v value) key() Key {
	if !v.present() {
		return Key{}
	}
	source, header, hasHeader := strings.Cut(v.text(), ":")
	header = strings.TrimSpace(header)
	switch i := lookUp(source, []string{"ip", "global", "header", "basicAuth"}); {
	case i < 0, hasHeader != (IP+Source(i) == Header), hasHeader && web.CheckToken("header name", header) != nil:
		v.fail(`unknown key %.40q; use "ip", "global", "basic-auth" or a header such as "header:X-Api-Key"`, v.text())
		return Key{}
	default:
		return Key{IP + Source(i), http.CanonicalHeaderKey(header)}
	}
}

// ParseClient reads an address, or the /64 that [ClientKey] makes of one.
func ParseClient(text string) (client web.Address, ok bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Bits() == 64 {
		return web.AddressOf(prefix.Addr()), true
	}
	client = web.ParseAddress(text)
	return client, client.IP().IsValid()
}

var clients, _ = web.NewClients(web.ClientOptions{}) // the defaults are valid

// ClientKey is the key of a client under the rules that go by address.
func ClientKey(client web.Address) string { return clients.Key(client) }
