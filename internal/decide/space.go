package decide

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A Space is one limiter's share of a storage.
type Space struct {
	Algorithm algorithms.Algorithm // nil for a Cloner
	Quota     algorithms.Quota     // the template's
	Prefix    string               // starts each stored key, and ends at its first colon
	Private   bool                 // in process, share with nobody
	Timeout   time.Duration
	Report    func(error) // is told of trouble that fails no call
}

// Prefix names a limiter's keys in a storage. The hash tells limiters apart;
// the words before it are for people, and for [BuiltIn].
func Prefix(algorithm, name string, identity algorithms.Quota) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d %d", algorithm, name, identity.Limit, identity.Per, identity.Burst))
	return label(algorithm) + "." + label(name) + "." + base64.RawURLEncoding.EncodeToString(sum[:12]) + ":"
}

func label(s string) string {
	s = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, s)
	return s[:min(len(s), 24)]
}

// BuiltIn returns the algorithm of a stored key, or nil if it is a user's.
func BuiltIn(storedKey string) algorithms.Algorithm {
	name, _, _ := strings.Cut(storedKey, ".")
	for _, a := range [...]algorithms.Algorithm{
		algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
	} {
		if a.Name() == name {
			return a
		}
	}
	return nil
}

// StoredKey is what a storage is given for key: at most 200 printable ASCII bytes.
func (s *Space) StoredKey(key string) string {
	if Readable(key) {
		return s.Prefix + key
	}
	hashed := Hashed(key)
	return s.Prefix + string(hashed[:])
}

// Readable reports whether key is stored as it is, rather than [Hashed].
func Readable(key string) bool {
	if len(key) > 128 || strings.HasPrefix(key, "#") {
		return false
	}
	for i := range len(key) {
		if key[i]-'!' > '~'-'!' {
			return false
		}
	}
	return true
}

// Hashed stands in for a key that is not [Readable].
func Hashed(key string) (hashed [44]byte) {
	sum := sha256.Sum256(unsafe.Slice(unsafe.StringData(key), len(key))) // only read; a conversion would allocate
	hashed[0] = '#'
	base64.RawURLEncoding.Encode(hashed[1:], sum[:])
	return hashed
}
