package entry

import (
	"encoding/binary"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// A JournalOp is an op as every process that replays it will see it.
type JournalOp struct {
	Op

	// ends stand for a calendar window's anchor, so that a replay needs no zone data.
	ends *calendar.Ends
}

// These are added to a stored verb to say what follows the op's quota. The first
// release has neither algorithm, so it never reads a key that has them.
const (
	withLease = 16 << iota
	withEnds
)

// CanJournal is false for an op that no stored one can stand for. The refund of a
// reservation depends on what came after it, and a clone's Allow need not be pure.
func CanJournal(a algorithms.Algorithm, op *Op) bool {
	_, isCloner := a.(marshalledCloner)
	return !isCloner && op.Verb != Cancel && op.Verb != Reset
}

// Record appends the op to those of a frame, given about when that will be stamped.
// It leaves the op as a replay will read it.
func (op *JournalOp) Record(b []byte, a algorithms.Algorithm, now int64) []byte {
	switch op.Verb {
	case Reserve:
		op.Verb, op.Quota = Take, op.Quota.WithRoomForDebt()
	case Spend:
		if op.Verb = Settle; IsInFlight(a) {
			op.Verb = Restore
		}
	case Release:
		op.Cost = -1 // at a positive cost the lease stays, and holds no place
	}
	verb, takenAt, quota := int64(op.Verb), op.Receipt.At, op.Quota
	if op.Verb == Renew { // which older releases lack, and can read in this form
		verb, quota.Limit = int64(Restore), 0
	}
	if IsInFlight(a) {
		verb += withLease
	} else if op.Verb != Settle {
		takenAt = 0
	}
	if IsCalendar(a) {
		verb, op.ends = verb+withEnds, (&calendar.Schedule{Anchor: op.Anchor, Per: op.Quota.Per}).Around(now)
	}
	b = binary.AppendVarint(b, verb)
	b = binary.AppendVarint(b, op.Cost)
	b = binary.AppendVarint(b, takenAt)
	b = appendQuota(b, quota)
	if verb&withLease != 0 {
		b = binary.AppendVarint(b, int64(int32(op.Receipt.ID)))
	}
	if op.ends != nil {
		var zoned int64
		if op.ends.Zoned {
			zoned = 1
		}
		at := &op.ends.At
		for _, n := range [...]int64{zoned, at[0], at[1] - at[0], at[2] - at[1]} {
			b = binary.AppendVarint(b, n)
		}
	}
	return b
}

// ApplyTo is [Entry.Apply].
func (op *JournalOp) ApplyTo(e *Entry, a algorithms.Algorithm, now int64, out *Outcome) (changed bool) {
	if op.ends != nil {
		return e.apply(a, calendarWithEnds{op.ends}, &op.Op, now, out)
	}
	return e.apply(a, a, &op.Op, now, out)
}

// Replay applies the rest of the journal that e was read from.
func (e *Entry) Replay(a algorithms.Algorithm, journal []byte) (frames int, err error) {
	r := reader{rest: journal}
	for ; !r.bad && len(r.rest) > 0; frames++ {
		stamp, ops := r.bytes(StampSize), r.frame()
		for r.require(len(ops.rest) > 0); !r.bad && len(ops.rest) > 0; {
			var op JournalOp
			ops.op(a, &op)
			r.bad = ops.bad
			// An older release took Burst for the capacity, whatever the algorithm made of it.
			if !r.bad && (op.Verb != Take || op.Cost == 1 || op.Cost <= int64(algorithms.Capacity(a, op.Quota.Plain()))) {
				op.ApplyTo(e, a, StampTime(stamp), new(Outcome))
			}
		}
	}
	if r.bad {
		return 0, ErrDamaged
	}
	return frames, nil
}

// StampTime reads a stamp as Unix nanoseconds.
func StampTime(stamp []byte) int64 {
	return int64(binary.BigEndian.Uint32(stamp))*1e9 + int64(binary.BigEndian.Uint32(stamp[4:]))*1e3
}

// AppendStamp appends a time, rounded down to a microsecond, as a stamp.
func AppendStamp(b []byte, at int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, uint32(at/1e9)), uint32(at%1e9/1e3))
}

// A Growth says how far some ops can extend the life of a key whose state is not known.
type Growth struct {
	Step    time.Duration // by so much
	Horizon time.Duration // but not beyond this
}

// Add makes g the growth of the other's ops too.
func (g *Growth) Add(other Growth) {
	g.Step, g.Horizon = arithmetic.SaturatingAdd(g.Step, other.Step), max(g.Horizon, other.Horizon)
}

// From returns what becomes of a life.
func (g Growth) From(life time.Duration) time.Duration {
	return max(life, min(arithmetic.SaturatingAdd(life, g.Step), g.Horizon))
}

// Growth is what the op does to a new key, up to what it does to an exhausted one. So it
// falls short for a key in debt, and may for one whose quota has changed.
func (op *Op) Growth(a algorithms.Algorithm, now int64) Growth {
	if op.Verb == Block {
		return Growth{time.Duration(op.Cost), time.Duration(op.Cost)}
	}
	if op.Cost <= 0 {
		return Growth{}
	}
	q := op.Quota.Plain()
	q.Anchor = op.Anchor
	lifeAfter := func(cost int64) time.Duration {
		_, v := a.Decide(algorithms.State{}, q, algorithms.Request{Now: now, Cost: cost, Settles: now})
		if IsCalendar(a) {
			return arithmetic.SaturatingAdd(v.ResetAfter, calendar.Linger(q.Per))
		}
		return v.ResetAfter
	}
	most := int64(algorithms.Capacity(a, q))
	if op.Verb == Settle || op.Verb == Spend {
		most = arithmetic.SaturatingAdd(most, op.Cost)
	}
	return Growth{lifeAfter(op.Cost), lifeAfter(most)}
}
