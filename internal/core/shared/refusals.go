package shared

import "time"

// A key that is refused so many times in a second is refused from its view, for no
// longer than maxStaleness after the storage was asked.
const (
	frequentRefusals = 20
	maxStaleness     = 100 * time.Millisecond
)

// refusals follows a key that is being refused. Its times are those of [clock.Now].
type refusals struct {
	count       int
	since       int64 // the start of the second that count is for
	wasFrequent bool  // in the second before

	confirmedAt  int64 // when the storage was last asked, and refused
	refreshingAt int64 // when a caller was last sent to ask again
}

func (r *refusals) add(now int64) {
	if age := time.Duration(now - r.since); age > time.Second {
		r.wasFrequent = r.count >= frequentRefusals && age < 2*time.Second
		r.count, r.since = 0, now
	}
	r.count++
}

// noteRefusal is for a denial by the storage, which was asked at the given time.
func (k *key) noteRefusal(askedAt, now int64) {
	if k.refusals == nil {
		k.refusals = &refusals{since: now}
	}
	k.refusals.add(now)
	k.refusals.confirmedAt = max(k.refusals.confirmedAt, askedAt)
}

// mayRefuseFromView reports whether the view's denial can be given without asking.
// Halfway to being stale, one caller asks while the others go on.
func (k *key) mayRefuseFromView(now int64) bool {
	r := k.refusals
	if r == nil || r.count < frequentRefusals && !r.wasFrequent {
		return false
	}
	age := time.Duration(now - r.confirmedAt)
	if age >= maxStaleness {
		return false
	}
	if age >= maxStaleness/2 && time.Duration(now-r.refreshingAt) >= maxStaleness/2 {
		r.refreshingAt = now
		return false
	}
	r.add(now)
	return true
}
