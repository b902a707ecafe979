package rulefile

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/netip"
	"regexp"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A value is taken for a credential if the name of its header or parameter says so, or if it is long and no name.
// A name is an email address, a host name, or words and numbers with a separator between them.
var (
	credentialWord = regexp.MustCompile(`(?i)key|token|auth|secret|session|cookie|pass|sign|jwt|credential|^[sprg]k[-_]`)
	emailOrHost    = regexp.MustCompile(`^[^@\s:]+@[^@\s]+$|^([a-z\d-]+\.)+[a-z]{2,12}$`)
	words          = regexp.MustCompile(`^((\p{Lu}?\p{Ll}{1,14}|\d{1,12})?([^\pL\d]|$))+$`)
)

const shortestCredential = 16

// Label names a key for people, given what follows its rule's prefix in the storage. A credential
// appears only as "sha256:" and the first 8 digits of its digest. The rest is a client's own
// text, which the caller must escape.
func (k *Key) Label(stored string) string {
	stored, preflight := web.CutPreflight(stored)
	if preflight {
		return k.Label(stored) + " (preflights)"
	}
	key, keyless := web.Unmark(stored)
	switch {
	case keyless:
		return key
	case k.Is(Global):
		return "all callers"
	case k.Secret:
		digest, _ := base64.RawURLEncoding.DecodeString(key) // Stored wrote it
		return fingerprint(digest)
	case len(k.Parts) == 1:
		return k.Parts[0].label(key)
	}
	values := web.Split(key)
	if len(values) != len(k.Parts) { // a backend's key, which stands in for the list
		return Part{Source: Caller}.label(key)
	}
	for i := range values {
		values[i] = k.Parts[i].label(values[i])
	}
	return strings.Join(values, ", ")
}

var userinfoOrParameters = regexp.MustCompile(`^([^/]*//)[^/]*@|;[^/]*`)

// LabelPath is a request's path, or whole URL, without its userinfo and its ";" parameters,
// and with a fingerprint for each segment that looks like a credential.
func LabelPath(path string) string {
	segments := strings.Split(userinfoOrParameters.ReplaceAllString(path, "$1"), "/")
	for i := range segments {
		segments[i] = Part{Source: Caller}.label(segments[i])
	}
	return strings.Join(segments, "/")
}

func (p Part) label(value string) string {
	switch {
	case p.Source >= Header && credentialWord.MatchString(p.Name):
	case len(value) < shortestCredential, p.Name == "User-Agent", isAddress(value), emailOrHost.MatchString(value),
		words.MatchString(value) && !credentialWord.MatchString(value):
		return value
	}
	return Fingerprint(value)
}

// Fingerprint returns "sha256:" and the first 8 digits of a value's digest.
func Fingerprint(value string) string {
	digest := sha256.Sum256([]byte(value))
	return fingerprint(digest[:])
}

// isAddress is stricter than [web.ParseAddress], which ignores whatever follows as a port or a zone.
func isAddress(value string) bool {
	_, prefixErr := netip.ParsePrefix(value)
	addr, err := netip.ParseAddr(value)
	return prefixErr == nil || err == nil && addr.Zone() == ""
}

func fingerprint(digest []byte) string {
	return "sha256:" + hex.EncodeToString(digest[:min(len(digest), 4)])
}
