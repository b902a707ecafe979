package postgres

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Values go in the server's binary forms, which depend neither on a session's settings
// nor on the types that the pool's owner has registered.

// epochMicros is the start of 2000 in Unix microseconds. A timestamp counts from there.
const epochMicros = 946_684_800_000_000

func decodeTimestamp(b []byte) (micros int64) { return int64(binary.BigEndian.Uint64(b)) }

// newArray starts an array, to which so many elements must be appended.
func newArray(elementType uint32, length int) []byte {
	const dimensions, hasNulls, firstIndex, usualElement = 1, 0, 1, 64
	b := make([]byte, 0, (1+length)*usualElement)
	for _, field := range [...]uint32{dimensions, hasNulls, elementType, uint32(length), firstIndex} {
		b = binary.BigEndian.AppendUint32(b, field)
	}
	return b
}

func appendElement[E string | []byte](array []byte, element E) []byte {
	return append(binary.BigEndian.AppendUint32(array, uint32(len(element))), element...)
}

// appendExpiry rounds up, so that a record lives at least its ttl.
func appendExpiry(array []byte, now time.Time, ttl time.Duration) []byte {
	expires := int64(math.MaxInt64) // infinity
	if ttl != 0 {
		expires = now.UnixMicro() - epochMicros + (ttl - 1).Microseconds() + 1
	}
	return appendElement(array, binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(expires)))
}

func encodeKeys(keys []string) []byte {
	array := newArray(pgtype.TextOID, len(keys))
	for _, key := range keys {
		array = appendElement(array, key)
	}
	return array
}
