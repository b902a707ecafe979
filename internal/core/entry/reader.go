package entry

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// A reader parses a stored value. Once it has met anything wrong it stays bad,
// and what it returns is void.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) require(ok bool) { r.bad = r.bad || !ok }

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
	r.require(n > 0)
	r.rest = r.rest[max(n, 0):]
}

func (r *reader) number() int64 {
	v, n := binary.Varint(r.rest)
	r.skip(n)
	return v
}

func (r *reader) part() reader {
	size, n := binary.Uvarint(r.rest)
	r.skip(n)
	return reader{rest: r.bytes(size)}
}

func (r *reader) frame() reader {
	payload := r.part()
	if len(payload.rest) > 0 {
		sum := r.bytes(crc32.Size)
		r.require(sum != nil && binary.BigEndian.Uint32(sum) == crc32.ChecksumIEEE(payload.rest))
	}
	return payload
}

// quota reads a valid quota, or the zero one of a key that was never charged.
func (r *reader) quota(a algorithms.Algorithm) Quota {
	limit, per := r.number(), r.number()
	last := r.rest
	burst := r.number()
	q := algorithms.Quota{Limit: int(limit), Per: time.Duration(per), Burst: int(burst)}
	r.require(q == algorithms.Quota{} || q.Validate() == nil && q == Normalize(a, q))
	r.require(int64(q.Limit) == limit && int64(q.Burst) == burst)
	if r.bad || burst == 0 {
		return QuotaOf(&q)
	}
	padded := last[len(last)-len(r.rest)-1] == 0 // see appendQuota
	return Quota{q.Limit, q.Per, q.Burst, !padded && hasFormOfRate(q)}
}

// state reads all that is left.
func (r *reader) state() (s algorithms.State) {
	r.require(s.UnmarshalBinary(r.rest) == nil)
	return s
}

func (r *reader) entry(a algorithms.Algorithm) (e Entry) {
	e.Quota = r.quota(a)
	e.BlockedUntil = r.number()
	e.State = r.state()
	return e
}

func (r *reader) entryWithPeriods(a algorithms.Algorithm) Entry {
	part := r.part()
	e := part.entry(a)
	r.require(!part.bad && e.Quota.Per != 0 && len(r.rest) > 0)
	for !r.bad && len(r.rest) > 0 {
		part = r.part()
		u := Usage{Quota: part.quota(a)}
		u.State = part.state()
		e.More = append(e.More, u)
		r.require(!part.bad && u.Quota.Per != 0 && len(e.More) < MaxPeriods)
	}
	return e
}

func (r *reader) entryWithLeases(a algorithms.Algorithm) Entry {
	part := r.part()
	e := part.entry(a)
	r.require(!part.bad && IsInFlight(a) && e.Quota.Per != 0 && len(r.rest) > 0)
	e.Leases = new(Leases)
	for at := int64(0); !r.bad && len(r.rest) > 0; {
		gap, id, cost, life := r.number(), uint32(r.number()), r.number(), r.number()
		r.require(gap >= 0 && gap <= math.MaxInt64-at && cost >= 0 && life > 0)
		at += gap
		e.Leases.list = append(e.Leases.list, lease{at: at, id: id, cost: cost, ends: arithmetic.SaturatingAdd(e.State.At, max(life, 0))})
	}
	e.dropEndedLeases(e.State.At) // which sums them up
	return e
}

// op fills in one that is zero.
func (r *reader) op(a algorithms.Algorithm, op *JournalOp) {
	verb, cost, at := r.number(), r.number(), r.number()
	op.Cost, op.Receipt.At, op.Quota = cost, at, r.quota(a)
	switch {
	case verb&withLease != 0 && IsInFlight(a):
		verb, op.Receipt.ID = verb-withLease, uint32(r.number())
		r.require(at >= 0)
	case verb&withEnds != 0 && IsCalendar(a):
		verb, op.ends = verb-withEnds, r.ends()
	}
	op.Verb = Verb(verb)
	switch verb {
	case int64(Take):
		r.require(cost > 0 && (op.Quota.Burst > 0 || cost <= int64(op.Quota.Limit)))
	case int64(Settle):
		r.require(at > 0 && cost > math.MinInt64)
	case int64(Block):
		r.require(cost > 0)
	case int64(Release):
		r.require(IsInFlight(a))
	case int64(Restore):
		r.require(IsInFlight(a) && cost > 0)
		if op.Quota.Limit == 0 {
			op.Verb = Renew
		}
	default:
		r.bad = true
	}
	r.require(op.Quota.Per != 0)
}

func (r *reader) ends() *calendar.Ends {
	zoned, start, length, next := r.number(), r.number(), r.number(), r.number()
	r.require(length > 0 && next >= 0)
	end := arithmetic.SaturatingAdd(start, max(length, 0))
	return &calendar.Ends{At: [3]int64{start, end, arithmetic.SaturatingAdd(end, max(next, 0))}, Zoned: zoned != 0}
}
