package backend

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

// These are added to a stored verb to say what follows the op's quota. The first
// release has neither algorithm, so it never reads a key that has them.
const (
	withLease = 16 << iota
	withEnds
)

// AppendOp appends op to the ops of a journal's frame.
func AppendOp(b []byte, op *Op) []byte {
	verb := int64(op.Verb)
	if op.Ends != nil {
		verb += withEnds
	} else if op.Namespace != nil && IsInFlight(op.Namespace.Algorithm) {
		verb += withLease
	}
	b = binary.AppendVarint(b, verb)
	b = binary.AppendVarint(b, op.Cost)
	b = binary.AppendVarint(b, op.Receipt.At)
	b = appendQuota(b, op.Quota)
	if verb&withLease != 0 {
		b = binary.AppendVarint(b, int64(int32(op.Receipt.ID)))
	}
	if op.Ends != nil {
		var zoned int64
		if op.Ends.Zoned {
			zoned = 1
		}
		at := &op.Ends.At
		for _, n := range [...]int64{zoned, at[0], at[1] - at[0], at[2] - at[1]} {
			b = binary.AppendVarint(b, n)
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

// StampTime reads a stamp as Unix nanoseconds.
func StampTime(stamp []byte) int64 {
	return int64(binary.BigEndian.Uint32(stamp))*1e9 + int64(binary.BigEndian.Uint32(stamp[4:]))*1e3
}

// AppendStamp appends a time, rounded down to a microsecond, as a stamp.
func AppendStamp(b []byte, at int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, uint32(at/1e9)), uint32(at%1e9/1e3))
}

// Decode returns the entry that value comes to. An empty value is a new key's.
func Decode(a algorithms.Algorithm, value []byte) (e Entry, err error) {
	if len(value) == 0 {
		return e, nil
	}
	r := reader{rest: value[1:]}
	switch snapshot := r.frame(); value[0] {
	case FormatOnePeriod:
		if len(snapshot.rest) > 0 {
			e = snapshot.entry(a)
		}
		r.require(!snapshot.bad && len(value) != len(Blank))
	case FormatPeriods:
		e = snapshot.entryWithPeriods(a)
		r.require(!snapshot.bad)
	case FormatLeases:
		e = snapshot.entryWithLeases(a)
		r.require(!snapshot.bad)
	default:
		return e, unreadable(value)
	}
	e.Source.Size = len(value) - len(r.rest)
	if r.bad || e.Replay(a, r.rest) != nil {
		return Entry{}, ErrDamaged
	}
	return e, nil
}

// SkipFrame returns a journal without its first stamp and frame.
func SkipFrame(journal []byte) []byte {
	r := reader{rest: journal}
	r.bytes(StampSize)
	r.frame()
	return r.rest
}

// Replay applies the rest of the journal that e was read from.
func (e *Entry) Replay(a algorithms.Algorithm, journal []byte) error {
	source, r := e.Source, reader{rest: journal}
	for !r.bad && len(r.rest) > 0 {
		stamp, ops := r.bytes(StampSize), r.frame()
		for r.require(len(ops.rest) > 0); !r.bad && len(ops.rest) > 0; source.Ops++ {
			op := ops.op(a)
			r.bad, source.LastStamp = ops.bad, StampTime(stamp)
			// An older release took Burst for the capacity, whatever the algorithm made of it.
			if !r.bad && (op.Verb != Take || op.Cost == 1 || op.Cost <= int64(Capacity(a, op.Quota.Plain()))) {
				e.Apply(a, &op, source.LastStamp, new(Outcome))
			}
		}
	}
	if r.bad {
		return ErrDamaged
	}
	source.Size += len(journal)
	e.Source = source
	return nil
}

func unreadable(value []byte) error {
	if value[0] >= FormatOnePeriod && value[0] <= newestFormat {
		return ErrDamaged
	}
	return fmt.Errorf("%w: it has format %d and this release reads up to %d; upgrade, or Reset the key", ErrCorrupt, value[0], newestFormat)
}

// EncodeClone returns the value of a clone, which starts afresh at the given time.
func EncodeClone(state []byte, expires int64) []byte {
	return AppendFrame([]byte{formatClone}, append(binary.AppendVarint(nil, expires), state...))
}

// DecodeClone reads what [EncodeClone] wrote. An empty value expired long ago.
func DecodeClone(value []byte) (state []byte, expires int64, err error) {
	if len(value) == 0 {
		return nil, 0, nil
	}
	if value[0] != formatClone {
		return nil, 0, unreadable(value)
	}
	return decodeExpiring(value)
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
