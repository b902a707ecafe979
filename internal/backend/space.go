package backend

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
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

var builtIn = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{},
}

// BuiltIn returns the algorithm of a stored key, or nil if it is a user's.
func BuiltIn(storedKey string) algorithms.Algorithm {
	name, _, _ := strings.Cut(storedKey, ".")
	for _, a := range builtIn {
		if a.Name() == name {
			return a
		}
	}
	return nil
}

// StoredKey is what a storage is given for key: at most 200 printable ASCII bytes.
func (s *Space) StoredKey(key string) string { return s.Prefix + Storable(key, new(KeyBuffer)) }

// A KeyBuffer is room for the hash of a key.
type KeyBuffer [44]byte

// Storable returns key if it is short and readable, or else its SHA-256, which
// lives in buffer so that nothing is allocated.
func Storable(key string, buffer *KeyBuffer) string {
	b := unsafe.Slice(unsafe.StringData(key), len(key)) // only read
	if len(b) == 0 || len(b) <= 128 && b[0] != '#' && printable(b) {
		return key
	}
	sum := sha256.Sum256(b)
	buffer[0] = '#'
	base64.RawURLEncoding.Encode(buffer[1:], sum[:])
	return unsafe.String(&buffer[0], len(buffer))
}

// printable reports whether every byte is from '!' to '~'.
func printable(b []byte) bool {
	const ones = 0x0101010101010101
	var outside uint64 // a byte out of range sets its top bit, here or in its word
	for ; len(b) >= 8; b = b[8:] {
		word := binary.LittleEndian.Uint64(b)
		outside |= word | (word + ones) | (word - '!'*ones)
	}
	for _, c := range b {
		outside |= uint64(c | (c + 1) | (c - '!'))
	}
	return outside&(0x80*ones) == 0
}
