package backend

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/storage"
)

// A Namespace is one limiter as its backend knows it.
type Namespace struct {
	Algorithm algorithms.Algorithm // nil for a Cloner
	Quota     entry.Quota          // the template's
	Anchor    time.Time            // likewise
	Cloner    *entry.Cloner        // nil unless the template is one

	Storage storage.Storage
	Prefix  string // starts each stored key, and ends at its first colon
	Unnamed bool

	KeyGroup  func(key string) string // may be nil
	Timeout   time.Duration
	OnFailure FailurePolicy
	Tolerance float64     // 0 for an in-flight limit or a Cloner, which always ask
	Report    func(error) // is called for trouble with the storage

	// The rest is set when the backend is opened.
	Backend   Backend
	ID        uint64 // equal for namespaces that are known to have the same keys
	InProcess bool   // the backend is a table
	Clock     clock.Clock
	Private   bool // no other limiter, in any process, can have these keys

	ownerSeed uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// SharedOwner is [Backend.Owner] for keys that other processes may have too.
func (ns *Namespace) SharedOwner(key string) uint32 {
	return max(crc32.Update(ns.ownerSeed, castagnoli, bytesOf(key)), 1)
}

// bytesOf does not copy, so the result must only be read.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// A FailurePolicy is documented in the core.
type FailurePolicy int

// The policies.
const (
	FailLocal FailurePolicy = iota
	FailOpen
	FailClosed
)

// Prefix names a limiter's keys in a storage. The hash tells limiters apart;
// the words before it are for people, and for [BuiltIn].
func Prefix(algorithm, name string, identity algorithms.Quota) string {
	text := fmt.Appendf(nil, "%q %q %d %d %d", algorithm, name, identity.Limit, identity.Per, identity.Burst)
	if anchor := identity.Anchor; entry.HasAnchor(&identity) { // by its wall clock, which no change of zone data moves
		text = fmt.Appendf(text, " %s %q", anchor.Format("2006-01-02T15:04:05.999999999"), anchor.Location())
	}
	sum := sha256.Sum256(text)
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
	algorithms.CalendarWindow{}, algorithms.InFlight{},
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

// AppendStoredKey appends what a shared storage is given for key: at most 200 printable ASCII
// bytes. A key that looks like a token is given as its digest. Earlier releases gave it as it is,
// after the prefix, and if so wasReadable is true.
func (ns *Namespace) AppendStoredKey(b []byte, key string) (_ []byte, wasReadable bool) {
	b = append(b, ns.Prefix...)
	readable := isReadable(key)
	if readable && !hasToken(key) {
		return append(b, key...), false
	}
	return append(b, digest(key, new(KeyBuffer))...), readable
}

// hasToken reports whether key has a run of 20 or more letters, digits, '-' and '_'.
func hasToken(key string) bool {
	const shortestToken = 20
	run := 0
	for i := 0; run < shortestToken && len(key)-i >= shortestToken-run; i++ {
		if c := key[i]; 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			run++
		} else {
			run = 0
		}
	}
	return run == shortestToken
}

// A KeyBuffer is room for the hash of a key.
type KeyBuffer [44]byte

// Storable returns key if it is short and readable, or else its SHA-256, which
// lives in buffer so that nothing is allocated.
func Storable(key string, buffer *KeyBuffer) string {
	if isReadable(key) {
		return key
	}
	return digest(key, buffer)
}

func isReadable(key string) bool {
	return key == "" || len(key) <= 128 && key[0] != '#' && printable(bytesOf(key))
}

func digest(key string, buffer *KeyBuffer) string {
	sum := sha256.Sum256(bytesOf(key))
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
