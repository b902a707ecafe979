package remote

import "time"

// A key is hammered while it is refused so many times in a second. It is then refused
// from memory, for no longer than maxStaleness after the storage was asked.
const (
	hammeredRefusals = 20
	maxStaleness     = 100 * time.Millisecond
	refusalSlots     = 64 // in each shard
)

// refusals follows one allowance that is being refused. Of two that want the same
// slot, the busier keeps it.
type refusals struct {
	id           uint64
	count        int
	since        int64 // the start of the second that count is for
	wasHammered  bool  // in the second before
	confirmedAt  int64 // when the storage was last asked, and refused
	refreshingAt int64 // when a caller was last sent to ask again
}

func (s *shard) refusalsLocked(id uint64) *refusals {
	if s.refusals == nil {
		s.refusals = new([refusalSlots]refusals)
	}
	return &s.refusals[id>>32%refusalSlots]
}

func (f *refusals) add(now int64) {
	if age := time.Duration(now - f.since); age > time.Second {
		f.wasHammered = f.count >= hammeredRefusals && age < 2*time.Second
		f.count, f.since = 0, now
	}
	f.count++
}

// confirm notes a denial by the storage, which was asked at the given time.
func (f *refusals) confirm(id uint64, asked, now int64) {
	if f.id != id {
		f.count--
		if f.count > 0 && time.Duration(now-f.since) < time.Second {
			return
		}
		*f = refusals{id: id, since: now}
	}
	f.add(now)
	f.confirmedAt = max(f.confirmedAt, asked)
}

// fromMemory reports whether a denial that the cache predicts can be given without
// asking. Halfway to being stale, one caller asks while the others go on.
func (f *refusals) fromMemory(id uint64, now int64) bool {
	age := time.Duration(now - f.confirmedAt)
	if f.id != id || age >= maxStaleness || f.count < hammeredRefusals && !f.wasHammered {
		return false
	}
	if age >= maxStaleness/2 && time.Duration(now-f.refreshingAt) >= maxStaleness/2 {
		f.refreshingAt = now
		return false
	}
	f.add(now)
	return true
}
