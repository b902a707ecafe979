package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A stored value starts with the number of its format; docs/formats.md has the
// grammar. Format 1 is written for every entry that it can hold, so that older
// releases go on reading it.
//
// Every process replays a journal and must agree, so a change in what an
// algorithm or [Entry.Apply] decides is a change of format.
const (
	FormatOnePeriod = 1 + iota
	FormatPeriods
	formatClone
	formatTombstone
	FormatLeases
	newestFormat = FormatLeases

	// Blank is how a value starts when its key had none.
	Blank = "\x01\x00"

	// StampSize is the length of the time before each frame of a journal.
	StampSize = 8
)

// ErrDamaged is the ErrCorrupt of a value that is no limiter's state at all.
var ErrDamaged = fmt.Errorf("%w: it is damaged; Reset clears it", ErrCorrupt)

// Encode returns e as a value with an empty journal.
func (e *Entry) Encode() []byte { return e.AppendEncoded(make([]byte, 0, 64)) }

// AppendEncoded appends what Encode returns.
func (e *Entry) AppendEncoded(value []byte) []byte {
	if c := e.Cloned; c != nil {
		return AppendFrame(append(value, formatClone), append(binary.AppendVarint(nil, c.expires), c.state...))
	}
	b := appendQuota(make([]byte, 0, 96), e.Quota)
	b = binary.AppendVarint(b, e.BlockedUntil)
	b, _ = e.State.AppendBinary(b) // never fails
	if e.Leases != nil && len(e.Leases.list) > e.Leases.dropped {
		return AppendFrame(append(value, FormatLeases), e.Leases.appendEncoded(appendPart(nil, b), e.State.At))
	}
	if len(e.More) == 0 {
		return AppendFrame(append(value, FormatOnePeriod), b)
	}
	parts := appendPart(nil, b)
	for _, u := range e.More {
		b, _ = u.State.AppendBinary(appendQuota(b[:0], u.Quota))
		parts = appendPart(parts, b)
	}
	return AppendFrame(append(value, FormatPeriods), parts)
}

// appendEncoded writes each take's time from that of the one before, and its end from at.
func (l *Leases) appendEncoded(b []byte, at int64) []byte {
	var previous int64
	for _, each := range l.list {
		if each.ends > 0 {
			b = binary.AppendVarint(binary.AppendVarint(b, each.at-previous), int64(int32(each.id)))
			b = binary.AppendVarint(binary.AppendVarint(b, each.cost), each.ends-at)
			previous = each.at
		}
	}
	return b
}

// AppendFrame appends payload, which is not empty, with its length and checksum.
func AppendFrame(b, payload []byte) []byte {
	b = appendPart(b, payload)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b[len(b)-len(payload):])) // of the copy, so that payload does not escape
}

func appendPart(b, part []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(part))), part...)
}

// Format 1 has no field for Quota.FromRate, so it follows from the quota's form. One
// that only has that form ends in a zero byte of padding, which any reader of
// varints skips.
func appendQuota(b []byte, q Quota) []byte {
	b = binary.AppendVarint(b, int64(q.Limit))
	b = binary.AppendVarint(b, int64(q.Per))
	b = binary.AppendVarint(b, int64(q.Burst))
	if !q.FromRate && hasFormOfRate(q.Plain()) && q.Burst < math.MaxInt>>1 { // a larger one has no byte to spare
		b[len(b)-1] |= 0x80
		b = append(b, 0)
	}
	return b
}

// Decode returns the entry that value comes to. An empty value is a new key's.
func Decode(a algorithms.Algorithm, value []byte) (Entry, error) {
	e, journal, err := DecodeSnapshot(a, value)
	if err == nil {
		_, err = e.Replay(a, journal)
	}
	if err != nil {
		return Entry{}, err
	}
	return e, nil
}

// DecodeSnapshot reads the start of a value, and returns the journal that follows.
func DecodeSnapshot(a algorithms.Algorithm, value []byte) (e Entry, journal []byte, err error) {
	if _, isCloner := a.(marshalledCloner); isCloner {
		e.Cloned, err = decodeClone(value)
		return e, nil, err
	}
	if len(value) == 0 {
		return e, nil, nil
	}
	r := reader{rest: value[1:]}
	snapshot := r.frame()
	switch value[0] {
	case FormatOnePeriod:
		if len(snapshot.rest) > 0 {
			e = snapshot.entry(a)
		}
		r.require(len(value) != len(Blank))
	case FormatPeriods:
		e = snapshot.entryWithPeriods(a)
	case FormatLeases:
		e = snapshot.entryWithLeases(a)
	default:
		return e, nil, unreadable(value)
	}
	if r.bad || snapshot.bad {
		return Entry{}, nil, ErrDamaged
	}
	return e, r.rest, nil
}

func unreadable(value []byte) error {
	if value[0] >= FormatOnePeriod && value[0] <= newestFormat {
		return ErrDamaged
	}
	return fmt.Errorf("%w: it has format %d and this release reads up to %d; upgrade, or Reset the key", ErrCorrupt, value[0], newestFormat)
}

// decodeClone takes an empty value for that of a clone which expired long ago.
func decodeClone(value []byte) (*Cloned, error) {
	if len(value) == 0 {
		return new(Cloned), nil
	}
	if value[0] != formatClone {
		return nil, unreadable(value)
	}
	state, expires, err := decodeExpiring(value)
	return &Cloned{state, expires}, err
}

// Tombstone returns the value of a key that is being deleted. Until it expires,
// nobody may write over it, since the delete would remove that write too.
func Tombstone(expires int64) []byte {
	return AppendFrame([]byte{formatTombstone}, binary.AppendVarint(nil, expires))
}

// ErrDeleting means that a key holds a live tombstone. The caller should try again.
var ErrDeleting = errors.New("the key is being deleted")

// IsTombstone reports whether value is a tombstone, live or expired.
func IsTombstone(value []byte) bool { return len(value) > 0 && value[0] == formatTombstone }

// SkipTombstone returns value, or no value if it is a tombstone that has expired.
func SkipTombstone(value []byte, now int64) ([]byte, error) {
	if !IsTombstone(value) {
		return value, nil
	}
	_, expires, err := decodeExpiring(value)
	if err == nil && now < expires {
		err = ErrDeleting
	}
	return nil, err
}

func decodeExpiring(value []byte) (rest []byte, expires int64, err error) {
	r := reader{rest: value[1:]}
	payload := r.frame()
	expires = payload.number()
	if r.bad || payload.bad || len(r.rest) > 0 {
		return nil, 0, ErrDamaged
	}
	return payload.rest, expires, nil
}
