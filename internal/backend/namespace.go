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
	"github.com/ratelimiter/ratelimiter/storage"
)

// A Namespace is one limiter as its backend knows it.
type Namespace struct {
	Algorithm algorithms.Algorithm // nil for a Cloner
	Quota     Quota                // the template's
	Anchor    time.Time            // likewise
	Cloner    *Cloner              // nil unless the template is one

	Storage storage.Storage
	Prefix  string // starts each stored key, and ends at its first colon
	Unnamed bool

	// GroupPrefix, unless 0, is the length of the start of a key that names its
	// group. A full table keeps groups apart as it does limiters.
	GroupPrefix int

	Clock *Clock // nil unless the limiter replays the past

	Timeout   time.Duration
	OnFailure FailurePolicy
	Report    func(error) // is called for trouble with the storage

	// Unsettled is called for a settlement whose outcome was Uncertain, if it later
	// proves not to have been applied.
	Unsettled func(Receipt)

	// The rest is set when the backend is opened.
	Backend Backend
	ID      uint64 // equal for namespaces that are known to have the same keys
	Private bool   // no other limiter, in any process, can have these keys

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

// A Cloner makes each key's copy of a hand-written limiter.
type Cloner struct {
	Clone func() (Clone, error)
	Idle  time.Duration // how long a clone outlives its last call
}

// A Clone is one key's copy of a hand-written limiter.
type Clone interface{ Allow() bool }

// Configured lets this module's packages set the fields of a [Namespace] that have no public
// option. It travels in Options.Storage, may be nested, and is unwrapped by [Open].
type Configured struct {
	storage.Storage
	GroupPrefix int
	Clock       *Clock // only for a memory storage
}

// Prefix names a limiter's keys in a storage. The hash tells limiters apart;
// the words before it are for people, and for [BuiltIn].
func Prefix(algorithm, name string, identity algorithms.Quota) string {
	text := fmt.Appendf(nil, "%q %q %d %d %d", algorithm, name, identity.Limit, identity.Per, identity.Burst)
	if anchor := identity.Anchor; HasAnchor(&identity) { // by its wall clock, which no change of zone data moves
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

// StoredKey is what a storage is given for key: at most 200 printable ASCII bytes.
func (ns *Namespace) StoredKey(key string) string { return ns.Prefix + Storable(key, new(KeyBuffer)) }

// A KeyBuffer is room for the hash of a key.
type KeyBuffer [44]byte

// Storable returns key if it is short and readable, or else its SHA-256, which
// lives in buffer so that nothing is allocated.
func Storable(key string, buffer *KeyBuffer) string {
	b := bytesOf(key)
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
