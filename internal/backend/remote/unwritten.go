package remote

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// An unwritten is what this process did to a key while the storage was
// down. Its shard's lock guards it.
type unwritten struct {
	periods []unwrittenUsage
	blocked bool

	writing chan struct{}  // closed when the write under way ends; nil if there is none
	failure error          // of the last write
	latest  *backend.Entry // the storage's latest state, for the cache once all is written
}

type unwrittenUsage struct {
	quota   backend.Quota
	anchor  time.Time
	charges []charge // oldest first
	debt    int64    // how much of them is settlements, which can go beyond the capacity

	refunds []refund // of takes that are not among the charges, since the storage has them already

	// unanswered were sent and then admitted here. A late answer may yet say what became of them.
	unanswered []unansweredCharge

	// unconfirmed was admitted, but the storage may have got it too, or it may no longer
	// count. It is written only as far as the storage proves to have more room than
	// this process has. So nothing is charged twice, and no exhausted key is let off.
	unconfirmed int64
}

type charge struct{ first, last, cost int64 }

type refund struct {
	cost, takenAt int64
	degraded      bool // the take was written back, perhaps under another date
}

// maxRefunds bounds those of one key and period. To drop one only overcharges.
const maxRefunds = 4096

type unansweredCharge struct {
	charge
	call *Call
}

// Charges within this part of a period are written as one, as of the last of them.
const chargesPerPeriod = 16

// A dateChange says that the charges made from first to last count in the storage as of another time.
type dateChange struct {
	per             time.Duration
	first, last, to int64
}

var errTooManyUnwritten = fmt.Errorf("%w: over %d keys were charged during the outage, and the others will not be written back", backend.ErrStorage, rememberedKeys)

func (r *remote) noteUnwritten(op *backend.Op, at int64) {
	s := r.shard(hashOf(op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	r.noteUnwrittenLocked(s, op, at, nil)
}

func (r *remote) noteUnwrittenLocked(s *shard, op *backend.Op, at int64, unanswered *Call) {
	if op.FullAt != 0 { // it may have refunded less than its cost, and no more is written back than the cache counts
		return
	}
	u := s.unwritten[op.Key]
	if u == nil {
		if r.unwrittenKeys.Load() >= rememberedKeys {
			go r.ns.Report(errTooManyUnwritten) // not under the lock
			return
		}
		if s.unwritten == nil {
			s.unwritten = map[string]*unwritten{}
		}
		u = new(unwritten)
		s.unwritten[op.Key] = u
		r.unwrittenKeys.Add(1)
		r.writer.Schedule(probeInterval)
	}
	if op.Verb == backend.Block {
		u.blocked = true
		return
	}
	use := u.period(op.Quota, op.Anchor)
	switch {
	case op.Cost < 0:
		cost := -op.Cost
		if op.Degraded {
			cost = use.refundUnwritten(cost, op.Receipt.At)
		}
		if cost > 0 && unanswered == nil && len(use.refunds) < maxRefunds {
			use.refunds = append(use.refunds, refund{cost, op.Receipt.At, op.Degraded})
		}
	case unanswered != nil:
		use.unanswered = append(use.unanswered, unansweredCharge{charge{at, at, op.Cost}, unanswered})
	default:
		use.add(charge{at, at, op.Cost})
	}
	if op.Verb == backend.Settle && op.Cost > 0 {
		use.debt = backend.SaturatingAdd(use.debt, op.Cost)
	}
}

func (u *unwritten) period(q backend.Quota, anchor time.Time) *unwrittenUsage {
	i := slices.IndexFunc(u.periods, func(use unwrittenUsage) bool { return use.quota.Per == q.Per })
	if i < 0 {
		i, u.periods = len(u.periods), append(u.periods, unwrittenUsage{})
	}
	u.periods[i].quota, u.periods[i].anchor = q, anchor
	return &u.periods[i]
}

func (u *unwritten) hasRefunds() bool {
	return slices.ContainsFunc(u.periods, func(use unwrittenUsage) bool { return len(use.refunds) > 0 })
}

func (use *unwrittenUsage) add(c charge) {
	if n := len(use.charges); n > 0 && c.last-use.charges[n-1].first <= int64(use.quota.Per)/chargesPerPeriod {
		latest := &use.charges[n-1]
		latest.last, latest.cost = max(latest.last, c.last), backend.SaturatingAdd(latest.cost, c.cost)
		return
	}
	use.charges = append(use.charges, c)
	if len(use.charges) > 2*chargesPerPeriod {
		use.unconfirmed = backend.SaturatingAdd(use.unconfirmed, use.charges[0].cost)
		use.charges = slices.Delete(use.charges, 0, 1)
	}
}

// refundUnwritten takes cost off the charges that are still here, and returns what it did not find.
func (use *unwrittenUsage) refundUnwritten(cost, takenAt int64) (rest int64) {
	if i := slices.IndexFunc(use.unanswered, func(c unansweredCharge) bool { return c.first == takenAt }); i >= 0 {
		if c := &use.unanswered[i]; c.cost > cost {
			c.cost -= cost
		} else {
			c.call.withdraw()
			use.unanswered = slices.Delete(use.unanswered, i, i+1)
		}
		return 0
	}
	for i := range use.charges {
		if c := &use.charges[i]; c.first <= takenAt && takenAt <= c.last {
			refunded := min(cost, c.cost)
			c.cost, cost = c.cost-refunded, cost-refunded
		}
	}
	refunded := min(cost, use.unconfirmed)
	use.unconfirmed -= refunded
	return cost - refunded
}

// keepLatest leaves certain only the latest charges, up to what counts in this process.
// The storage dates no charge before its latest one, so what has recovered since would
// count again there: as a debt, or in a window that it was no part of.
func (use *unwrittenUsage) keepLatest(counts int64) {
	for i := len(use.charges) - 1; i >= 0; i-- {
		c := &use.charges[i]
		if c.cost > counts {
			use.unconfirmed = backend.SaturatingAdd(use.unconfirmed, c.cost-counts)
			c.first, c.cost = c.last, counts // a refund of the earlier takes is void
		}
		counts -= c.cost
	}
	use.charges = slices.DeleteFunc(use.charges, func(c charge) bool { return c.cost == 0 })
}

// noteDateChange lets a take's receipt find its charge after that has been written back.
func (r *remote) noteDateChange(key string, q backend.Quota, c charge, to int64) {
	s := r.shard(hashOf(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dateChanges == nil {
		s.dateChanges = map[string][]dateChange{}
	}
	if earlier, known := s.dateChanges[key]; known || len(s.dateChanges) < rememberedKeys/len(r.shards) {
		s.dateChanges[key] = append(earlier[max(len(earlier)-4*chargesPerPeriod, 0):], dateChange{q.Per, c.first, c.last, to})
	}
}

// chargedAt returns the time from which the storage counts the take that op settles.
func (r *remote) chargedAt(op *backend.Op) int64 {
	s := r.shard(hashOf(op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.dateChanges[op.Key] {
		if m.per == op.Quota.Per && m.first <= op.Receipt.At && op.Receipt.At <= m.last {
			return m.to
		}
	}
	return op.Receipt.At
}

// settleUnwritten settles a degraded take here, unless that has been written back.
func (r *remote) settleUnwritten(op *backend.Op) bool {
	s := r.shard(hashOf(op.Key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.unwritten[op.Key]; u == nil || u.writing != nil {
		return false
	}
	out := r.applyToCache(op)
	r.noteUnwrittenLocked(s, op, out.At, nil)
	return true
}

func (r *remote) dropIfWrittenLocked(s *shard, key string, u *unwritten) {
	if len(u.periods) > 0 || u.blocked || u.writing != nil {
		return
	}
	if u.latest != nil {
		r.cache.Remember(key, u.latest)
	}
	delete(s.unwritten, key)
	if len(s.unwritten) == 0 {
		s.unwritten = nil // which gives back the memory of a long outage
	}
	r.unwrittenKeys.Add(-1)
}

// dropRecoveredUnwritten keeps a long outage from filling up with keys that no longer matter.
func (r *remote) dropRecoveredUnwritten() {
	recovered := func(key string) bool {
		var e backend.Entry
		r.cache.Recall(key, &e)
		return e.Quota.Per == 0 && e.BlockedUntil == 0
	}
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for key, u := range s.unwritten {
			// A refund can be why the key looks recovered here, while the storage still counts the take.
			if u.writing == nil && !u.hasRefunds() && recovered(key) {
				*u = unwritten{}
				r.dropIfWrittenLocked(s, key, u)
			}
		}
		maps.DeleteFunc(s.dateChanges, func(key string, _ []dateChange) bool { return recovered(key) })
		if len(s.dateChanges) == 0 {
			s.dateChanges = nil
		}
		s.mu.Unlock()
	}
}
