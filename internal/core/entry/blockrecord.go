package entry

import (
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A BlockRecord remembers a block after its end, so that the next one can be longer.
//
// It is stored as one more period of its key, which has spent all of a quota made for the purpose.
// So every storage and every release keeps, expires and resets it like any other usage. A new record
// replaces the others, since a key has room for only a few periods.
type BlockRecord struct {
	Level int           // the block was doubled one time less than this; 0 means that there is no record
	At    int64         // when it was made
	Life  time.Duration // how long from then it holds
}

const (
	// A record's Per is so much over a whole number of milliseconds. No round period is, nor a simple fraction of one.
	recordMark = 271_829 * time.Nanosecond

	highestLevel = 64 // by which a nanosecond has doubled to the longest duration
)

// Spend returns the op that stores the record. Its window starts at At, if the algorithm has an anchor.
func (r BlockRecord) Spend() Op {
	per := arithmetic.SaturatingAdd(max(r.Life, time.Millisecond), time.Millisecond-1).Truncate(time.Millisecond) + recordMark
	return Op{Verb: Spend, Quota: Quota{Limit: r.Level, Per: per}, Anchor: time.Unix(0, r.At).UTC(), Cost: int64(r.Level)}
}

// blockRecord returns the record that holds longest from now, if any holds.
func (e *Entry) blockRecord(now int64) (latest BlockRecord) {
	for u := range e.Usages {
		if !u.Quota.IsBlockRecord() {
			continue
		}
		if end := arithmetic.SaturatingAdd(u.State.At, u.Quota.Per); end > now {
			latest, now = BlockRecord{Level: u.Quota.Limit, At: u.State.At, Life: u.Quota.Per - recordMark}, end
		}
	}
	return latest
}

// IsBlockRecord reports whether q is that of a [BlockRecord].
func (q Quota) IsBlockRecord() bool {
	return q.Burst == 0 && q.Limit <= highestLevel && q.Per > time.Millisecond && q.Per%time.Millisecond == recordMark
}

func (e *Entry) dropBlockRecords() {
	e.More = slices.DeleteFunc(e.More, func(u Usage) bool { return u.Quota.IsBlockRecord() })
	switch {
	case !e.Quota.IsBlockRecord():
	case len(e.More) == 0:
		e.Usage = Usage{}
	default:
		e.Usage, e.More = e.More[0], e.More[1:]
	}
}
