package backend

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A stored value is a version byte, a snapshot, and the turns taken since:
//
//	value    = 0x01 frame(snapshot) { stamp frame(op...) }
//	frame(x) = uvarint(len(x)) x crc32(x), or the byte 0 if x is empty
//	snapshot = quota blockedUntil state
//	op       = verb cost at quota
//	quota    = limit per burst
//	stamp    = Unix seconds and microseconds
//
// The checksum and the halves of a stamp are 4 bytes, big-endian; other numbers
// are varints. Every process replays the turns and must agree, so a change in
// what an algorithm or [Entry.Apply] decides is a change of version.
const (
	version = 1

	// Blank is how a value starts when its key had none.
	Blank = "\x01\x00"

	// StampSize is the length of a stamp.
	StampSize = 8
)

// ErrDamaged is the ErrCorrupt of a value that is no limiter's state at all.
var ErrDamaged = fmt.Errorf("%w: it is damaged; Reset clears it", ErrCorrupt)

// Encode returns e as a value with no turns.
func (e *Entry) Encode() []byte {
	b := appendQuota(make([]byte, 0, 80), e.Quota)
	b = binary.AppendVarint(b, e.BlockedUntil)
	b, _ = e.State.AppendBinary(b) // never fails
	return AppendFrame(append(make([]byte, 0, len(b)+8), version), b)
}

// AppendOp appends op to the ops of a turn.
func AppendOp(b []byte, op *Op) []byte {
	b = binary.AppendVarint(b, int64(op.Verb))
	b = binary.AppendVarint(b, op.Cost)
	b = binary.AppendVarint(b, op.At)
	return appendQuota(b, op.Quota)
}

// AppendFrame appends payload, which is not empty, with its length and checksum.
func AppendFrame(b, payload []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(payload)))
	b = append(b, payload...)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(payload))
}

func appendQuota(b []byte, q algorithms.Quota) []byte {
	b = binary.AppendVarint(b, int64(q.Limit))
	b = binary.AppendVarint(b, int64(q.Per))
	return binary.AppendVarint(b, int64(q.Burst))
}

// StampTime reads a stamp as Unix nanoseconds.
func StampTime(stamp []byte) int64 {
	return int64(binary.BigEndian.Uint32(stamp))*1e9 + int64(binary.BigEndian.Uint32(stamp[4:]))*1e3
}

// Decode returns the entry that value comes to, and how many ops it replayed on
// the way. An empty value is a new key's.
func Decode(a algorithms.Algorithm, value []byte) (e Entry, replayed int, err error) {
	if len(value) == 0 {
		return e, 0, nil
	}
	if value[0] != version {
		return e, 0, fmt.Errorf("%w: it has format %d and this release reads %d; upgrade, or Reset the key", ErrCorrupt, value[0], version)
	}
	r := reader{rest: value[1:]}
	if snapshot := r.frame(); len(snapshot.rest) > 0 {
		e.Quota, e.BlockedUntil = snapshot.quota(a), snapshot.number()
		r.bad = r.bad || snapshot.bad || e.State.UnmarshalBinary(snapshot.rest) != nil
	} else if len(r.rest) == 0 {
		r.bad = true
	}
	for !r.bad && len(r.rest) > 0 {
		stamp, turn := r.bytes(StampSize), r.frame()
		for r.bad = r.bad || len(turn.rest) == 0; !r.bad && len(turn.rest) > 0; replayed++ {
			op := turn.op(a)
			if r.bad = turn.bad; !r.bad {
				e.Apply(a, &op, StampTime(stamp), new(Outcome))
			}
		}
	}
	if r.bad {
		return Entry{}, 0, ErrDamaged
	}
	return e, replayed, nil
}

// A reader that has met anything wrong stays bad, and what it returns is void.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.bad = true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) skip(n int) {
	r.bad = r.bad || n <= 0
	r.rest = r.rest[max(n, 0):]
}

func (r *reader) number() int64 {
	v, n := binary.Varint(r.rest)
	r.skip(n)
	return v
}

func (r *reader) frame() reader {
	size, n := binary.Uvarint(r.rest)
	if r.skip(n); size == 0 {
		return reader{}
	}
	payload, sum := r.bytes(size), r.bytes(crc32.Size)
	r.bad = r.bad || binary.BigEndian.Uint32(sum) != crc32.ChecksumIEEE(payload)
	return reader{rest: payload}
}

// quota reads a valid quota, or the zero one of a key that was never charged.
func (r *reader) quota(a algorithms.Algorithm) (q algorithms.Quota) {
	limit, per, burst := r.number(), r.number(), r.number()
	q.Limit, q.Per, q.Burst = int(limit), time.Duration(per), int(burst)
	valid := q == algorithms.Quota{} || q.Validate() == nil && q == Normal(a, q)
	r.bad = r.bad || !valid || int64(q.Limit) != limit || int64(q.Burst) != burst
	return q
}

func (r *reader) op(a algorithms.Algorithm) Op {
	verb := r.number()
	op := Op{Verb: Verb(verb), Cost: r.number(), At: r.number(), Quota: r.quota(a)}
	var valid bool
	switch verb {
	case int64(Take):
		valid = op.Cost > 0 && op.Cost <= int64(Capacity(op.Quota))
	case int64(Settle):
		valid = op.At > 0 && op.Cost > math.MinInt64
	case int64(Block):
		valid = op.Cost > 0
	}
	r.bad = r.bad || !valid || op.Quota.Per == 0
	return op
}
