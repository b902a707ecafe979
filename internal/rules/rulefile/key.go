package rulefile

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Key says whose allowance a request draws on.
type Key struct {
	Parts  []Part // at least one
	Secret bool   // it is stored only as a digest
}

// A Part is one value of a request.
type Part struct {
	Source     Source
	Name       string // in canonical form, for a header
	IgnoreCase bool
}

// A Source is where a [Part] comes from.
type Source int

// Caller is the source of a rule that names none.
const (
	Caller Source = iota
	IP
	Global
	BasicAuth
	Bearer
	Header // this and those below have a name
	Path
	Query
	Cookie
	Body
	User
)

// sourceNames is in the order of the sources from IP on.
var sourceNames = []string{"ip", "global", "basic-auth", "bearer", "header", "path", "query", "cookie", "body"}

func keyOf(source Source, name string) Key { return Key{Parts: []Part{{Source: source, Name: name}}} }

// Is reports whether k is that one source and nothing else.
func (k *Key) Is(source Source) bool { return len(k.Parts) == 1 && k.Parts[0].Source == source }

// Has reports whether some part of k comes from source.
func (k *Key) Has(source Source) bool {
	return slices.ContainsFunc(k.Parts, func(p Part) bool { return p.Source == source })
}

func (p Part) String() string {
	if p.Source >= Header {
		return sourceNames[p.Source-IP] + ":" + p.Name
	}
	return sourceNames[p.Source-IP]
}

// readKey returns the key of a rule that names none if the list is wrong, since any override suits that.
func readKey(l list[scalar], ignoreCase scalar) (k Key) {
	sound := true
	for element := range l.nonEmpty {
		part := element.part()
		switch {
		case slices.Contains(k.Parts, part):
			element.fail("key has %q twice; remove one", element.text())
		case len(k.Parts) == maxParts:
			element.fail("key has more than %d parts; remove some", maxParts)
			return keyOf(Caller, "")
		case len(k.Parts) > 0 && (part.Source == Global || k.Parts[0].Source == Global):
			element.fail(`"global" is one key for all, so it cannot be part of a list; remove it`)
		}
		if element.sound() {
			k.Parts = append(k.Parts, part)
		} else {
			sound = false
		}
	}
	if k.Parts == nil || !sound {
		k = keyOf(Caller, "")
	}
	for i := range k.Parts {
		p := &k.Parts[i]
		// Backends often take these three in any case. A header's is stored as the first release stored it.
		p.IgnoreCase = ignoreCase.boolean() || !ignoreCase.present() && (p.Source == BasicAuth || p.Source == Path || p.Source == Body)
		k.Secret = k.Secret || p.Source == Bearer || p.Source == Query || p.Source == Cookie || p.Source == Header && len(k.Parts) > 1
	}
	return k
}

const maxParts = 8

func (v scalar) part() Part {
	text, name, named := strings.Cut(v.text(), ":")
	i := lookUp(text, sourceNames)
	part := Part{Source: IP + Source(i), Name: strings.TrimSpace(name)}
	if i < 0 || named != (part.Source >= Header) || named && part.Name == "" {
		v.fail(`unknown key %.40q; use "ip", "global", "basic-auth", "bearer", "header:NAME", "path:NAME", "query:NAME", "cookie:NAME" or "body:NAME"`, v.text())
		return Part{Source: IP}
	}
	switch part.Source {
	case Header:
		v.check(web.CheckToken("header name", part.Name))
		part.Name = http.CanonicalHeaderKey(part.Name)
	case Cookie:
		v.check(web.CheckToken("cookie name", part.Name))
	case Path:
		part.Name = strings.Trim(part.Name, "{}")
	}
	return part
}

// Normalize gives one form to the spellings that a backend reads as one value. That form is
// what is stored, so a change here starts those keys afresh.
func (p *Part) Normalize(value string) string {
	switch p.Source {
	case Header:
		value = web.HeaderValue(p.Name, value)
	case BasicAuth, Body:
		value = strings.TrimSpace(value)
	case Cookie:
		value = web.Cookie(value)
	case Path, Query:
		value = plainNumber(strings.TrimSpace(value))
	}
	if p.IgnoreCase {
		return web.Fold(value)
	}
	return value
}

// plainNumber makes 7 of 007 and +7, and leaves what is not a number.
func plainNumber(value string) string {
	if len(value) < 2 || value[0] != '0' && value[0] != '+' {
		return value
	}
	digits := strings.TrimPrefix(value, "+")
	if strings.Trim(digits, "0123456789") != "" {
		return value
	}
	return strings.TrimLeft(digits[:len(digits)-1], "0") + digits[len(digits)-1:]
}

// Stored returns what stands for a key in the storage, given its normal form.
func (k *Key) Stored(key string) string {
	if !k.Secret {
		return web.Keyed(key)
	}
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:18])
}

// ErrNoAddress comes with a key that has other text for its address, as a backend's may.
var ErrNoAddress = errors.New(`the key "ip" must be for one address, such as "192.0.2.7"`)

// Parse returns the normal form of a key as a person writes it, with commas between the
// values of a list. Its errors do not quote the key, which may be a secret.
func (k *Key) Parse(text string, clients *web.Clients) (key string, err error) {
	values := strings.SplitN(text, ",", len(k.Parts))
	if len(values) < len(k.Parts) {
		return "", fmt.Errorf("this rule's key has %d parts; give a value for each, with commas between them", len(k.Parts))
	}
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
		if k.Parts[i].Source != IP {
			values[i] = k.Parts[i].Normalize(values[i])
		} else if client, ok := ParseClient(values[i], clients); ok {
			values[i] = clients.Key(client)
		} else {
			err = ErrNoAddress
		}
		if values[i] == "" {
			return "", errors.New("the key, or a part of it, is empty; fill it in")
		}
	}
	if len(values) == 1 {
		return values[0], err
	}
	return web.Join(values...), err
}

// ParseClient reads an address, or the IPv6 prefix that clients make of one.
func ParseClient(text string, clients *web.Clients) (client web.Address, ok bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Bits() == clients.IPv6Bits() {
		return web.AddressOf(prefix.Addr()), true
	}
	client = web.ParseAddress(text)
	return client, client.IP().IsValid()
}
