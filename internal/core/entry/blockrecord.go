package entry

import (
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A BlockRecord remembers a block after its end, so that the next one can be longer.
//
// It is stored as one more period of its key, which has spent all of a quota made for the purpose.
// So every storage and every release keeps, expires and resets it like any other usage.
type BlockRecord struct {
	Level int           // the block was doubled one time less than this; 0 means that there is no record
	At    int64         // when it was made
	Life  time.Duration // how long from then it holds
}

// A record's Per is so much over a whole number of milliseconds, as no real period is.
const recordMark = time.Nanosecond

// Spend returns the op that stores the record. Its window starts at At, if the algorithm has an anchor.
func (r BlockRecord) Spend() Op {
	per := arithmetic.SaturatingAdd(max(r.Life, time.Millisecond), time.Millisecond-1).Truncate(time.Millisecond) + recordMark
	return Op{Verb: Spend, Quota: Quota{Limit: r.Level, Per: per}, Anchor: time.Unix(0, r.At).UTC(), Cost: int64(r.Level)}
}

// Refund returns the op that removes the record, since a key has room for only a few periods.
func (r BlockRecord) Refund() Op {
	op := r.Spend()
	op.Verb, op.Cost, op.Receipt.At = Settle, -op.Cost, r.At
	return op
}

// blockRecord returns the record that holds longest from now, if any holds.
func (e *Entry) blockRecord(now int64) (latest BlockRecord) {
	for u := range e.Usages {
		if !u.isBlockRecord() {
			continue
		}
		if end := arithmetic.SaturatingAdd(u.State.At, u.Quota.Per); end > now {
			latest, now = BlockRecord{Level: u.Quota.Limit, At: u.State.At, Life: u.Quota.Per - recordMark}, end
		}
	}
	return latest
}

func (u *Usage) isBlockRecord() bool {
	return u.Quota.Per > time.Millisecond && u.Quota.Per%time.Millisecond == recordMark && u.Quota.Burst == 0
}
