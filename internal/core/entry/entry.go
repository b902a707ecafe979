// Package entry holds what is stored about a key, and makes the one decision that every
// storage relies on: an [Op] applied to an [Entry]. It also has the stored form of both.
// It does no I/O, takes no lock and reads no clock.
package entry

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// Package ratelimiter exports and documents these.
var (
	ErrCorrupt = errors.New("ratelimiter: stored state is unreadable")
	ErrFull    = errors.New("ratelimiter: storage is full")
)

// MaxPeriods bounds the periods under which one key can be in use at a time.
const MaxPeriods = 8

// A tooManyPeriodsError matches ErrFull without its text, which would send the reader to MaxKeys.
type tooManyPeriodsError struct{}

func (tooManyPeriodsError) Unwrap() error { return ErrFull }
func (tooManyPeriodsError) Error() string {
	return fmt.Sprintf("ratelimiter: the key is in use under %d quotas that differ in Per, and can have no more; keep one Per and vary Limit", MaxPeriods)
}

// An Entry is everything stored about a key. A new key has the zero Entry.
type Entry struct {
	Usage                // of the first period; nearly always the only one
	More         []Usage // of the others
	BlockedUntil int64
	Leases       *Leases // nil unless it is of an in-flight limit
	Cloned       *Cloned // nil unless it is of a Cloner, which has nothing else
}

// Clone returns an entry that shares nothing with e.
func (e *Entry) Clone() Entry {
	clone := *e
	clone.More, clone.Leases = slices.Clone(e.More), e.Leases.clone()
	for u := range clone.Usages {
		u.State = u.State.Clone()
	}
	return clone
}

// Apply carries out op, and reports whether e changed. A denial never changes it.
// The outcome is written in place, since copying one would add a third to the time.
func (e *Entry) Apply(a algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	return e.apply(a, a, op, now, out)
}

// apply asks decider about the op itself, and a about what the key held before.
func (e *Entry) apply(a, decider algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	*out = Outcome{}
	now = max(now, e.LastCharged())
	switch op.Verb {
	case Block:
		until := arithmetic.SaturatingAdd(now, op.Cost)
		changed = until > max(e.BlockedUntil, now)
		e.BlockedUntil = max(e.BlockedUntil, until)
		e.dropRecovered(a, now)
		out.BlockedFor = e.blockedFor(now)
		return changed
	case Reset:
		*e = Entry{}
		return true
	case Cancel:
		return e.refundReservation(a, op, now, out)
	case Peek:
		out.LastBlock = e.blockRecord(now)
	case Spend, Settle: // a Spend is stored as a settlement
		if op.Cost > 0 && op.Quota.IsBlockRecord() {
			e.dropBlockRecords()
		}
	}

	switch a := a.(type) {
	case algorithms.InFlight:
		return e.applyToLeases(op, 0, now, out)
	case HeldInProcess:
		return e.applyToLeases(op, a.Holder, now, out)
	case marshalledCloner:
		return a.apply(e, op, now, out)
	}
	return e.applyToUsage(a, decider, op, now, out)
}

func (e *Entry) blockedFor(now int64) time.Duration { return time.Duration(max(e.BlockedUntil-now, 0)) }

// applyToUsage is apply for an op on the usage of one period.
func (e *Entry) applyToUsage(a, decider algorithms.Algorithm, op *Op, now int64, out *Outcome) (changed bool) {
	usage := e.Find(op.Quota)
	if usage == nil && op.Cost > 0 && !e.hasRoomForPeriod(a, now) {
		out.Err = tooManyPeriodsError{}
		return false
	}
	if op.Verb == Settle && usage != nil && usage.Quota != op.Quota && usage.Life(a, now) > 0 {
		return e.settleUnder(a, decider, usage.Quota, op, now, out)
	}
	state, expiry := algorithms.State{}, algorithms.Never
	if usage != nil {
		state = usage.State
		if !usage.Quota.sameLimit(op.Quota) {
			state, expiry = usage.carryOver(a, op.Quota, now)
		}
	}
	quota, request := op.Quota.Plain(), algorithms.Request{Now: now, Cost: op.Cost}
	quota.Anchor = op.Anchor
	switch op.Verb {
	case Reserve: // the entry keeps the real quota, so that a full table sees that the key is exhausted
		quota.Burst = op.Quota.WithRoomForDebt().Burst
	case Settle:
		request.Settles = op.Receipt.At
	case Spend:
		request.Settles = now
	}
	blocked, forced := e.blockedFor(now), op.Verb == Settle || op.Verb == Spend

	var v algorithms.Verdict
	var behindOthers time.Duration
	if !forced && (op.Verb == Peek || blocked > 0 || op.Reserved > 0) {
		v = peek(decider, state, quota, request)
		if total := arithmetic.SaturatingAdd(op.Cost, op.Reserved); op.Cost > 0 && op.Reserved > 0 && total > v.Remaining {
			behindOthers = timeUntilFits(decider, state, quota, now, total, expiry)
		}
	}
	if forced || op.Verb.Takes() && blocked == 0 && behindOthers == 0 {
		var charged algorithms.State
		charged, v = decider.Decide(state, quota, request)
		changed = v.RetryAfter <= 0 && (op.Cost > 0 || op.Cost < 0 && usage != nil)
		if changed {
			charged.At = now
			state, expiry = charged, algorithms.Never
			if usage == nil {
				usage = e.addPeriod()
			}
			usage.State, usage.Quota = charged, op.Quota
			if len(e.More) > 0 {
				e.dropRecovered(a, now)
			}
		}
	}

	out.At, out.BlockedFor = now, blocked
	if out.Used = v.Used; omitsUsed(v) {
		out.Used = inferUsed(decider, state, quota, now, v.Remaining)
	}
	out.OwnWait = max(min(v.RetryAfter, expiry), blocked)
	out.RetryAfter = max(out.OwnWait, behindOthers)
	out.ResetAfter = max(min(v.ResetAfter, expiry), blocked, behindOthers)
	out.Allowed = out.RetryAfter == 0
	if blocked == 0 {
		out.Remaining = max(v.Remaining, 0)
	}
	return changed
}

// settleUnder restates a settlement for the quota that its period has had since the take.
// Going back to the take's own would judge the time in between at the wrong rate.
func (e *Entry) settleUnder(a, decider algorithms.Algorithm, q Quota, op *Op, now int64, out *Outcome) (changed bool) {
	restated := Op{Verb: Settle, Quota: q, Cost: op.Cost, Receipt: op.Receipt, Anchor: op.Anchor}
	if _, refills := a.(converter); refills && op.Cost < 0 {
		if refill := Refill(a, op.Quota.Plain(), algorithms.Capacity(a, op.Quota.Plain())); now-op.Receipt.At >= int64(refill) && op.Quota.Limit > 0 {
			restated.Cost = 0 // under its own quota, the refund is void
		}
	}
	return e.apply(a, decider, &restated, now, out)
}

// peek judges a cost without ever charging it, which for a log would be for good.
func peek(a algorithms.Algorithm, s algorithms.State, q algorithms.Quota, r algorithms.Request) algorithms.Verdict {
	_, v := a.Decide(s, q, algorithms.Request{Now: r.Now})
	if r.Cost > max(v.Remaining, 0) {
		_, v = a.Decide(s, q, r)
	}
	return v
}

// timeUntilFits is the wait for a total that does not fit now. Each whole
// capacity in it beyond the first is counted as one refill.
func timeUntilFits(a algorithms.Algorithm, s algorithms.State, q algorithms.Quota, now, total int64, expiry time.Duration) time.Duration {
	capacity := algorithms.Capacity(a, q)
	refills, rest := (total-1)/int64(capacity), (total-1)%int64(capacity)+1
	wait := min(peek(a, s, q, algorithms.Request{Now: now, Cost: rest}).RetryAfter, expiry)
	refill := max(Refill(a, q, capacity), 1)
	if refills > math.MaxInt64/int64(refill) {
		return algorithms.Never
	}
	return max(arithmetic.SaturatingAdd(wait, refills*int64(refill)), 1)
}

// Find returns the usage that q shares, or nil.
func (e *Entry) Find(q Quota) *Usage {
	if e.Quota.Per == q.Per {
		return &e.Usage
	}
	var rate *Usage
	for u := range e.Usages {
		if u.Quota.Per == q.Per {
			return u
		}
		if u.Quota.FromRate && q.FromRate {
			rate = u
		}
	}
	return rate
}

// Usages yields the usage of each period.
func (e *Entry) Usages(yield func(*Usage) bool) {
	for i := -1; i < len(e.More) && e.Quota.Per != 0; i++ {
		u := &e.Usage
		if i >= 0 {
			u = &e.More[i]
		}
		if !yield(u) {
			return
		}
	}
}

// HasLog reports whether the first period's state is more than three numbers.
func (e *Entry) HasLog() bool {
	return e.Leases != nil || e.State != algorithms.State{At: e.State.At, Used: e.State.Used, Aux: e.State.Aux}
}

// LastCharged is the time of the latest charge. No decision is made as of an earlier one.
func (e *Entry) LastCharged() int64 {
	at := e.State.At
	for i := range e.More {
		at = max(at, e.More[i].State.At)
	}
	return at
}

func (e *Entry) hasRoomForPeriod(a algorithms.Algorithm, now int64) bool {
	return 1+len(e.More) < MaxPeriods || e.Usage.Life(a, now) == 0 ||
		slices.ContainsFunc(e.More, func(u Usage) bool { return u.Life(a, now) == 0 })
}

func (e *Entry) addPeriod() *Usage {
	if e.Quota.Per == 0 {
		return &e.Usage
	}
	e.More = append(e.More, Usage{})
	return &e.More[len(e.More)-1]
}

// dropRecovered forgets periods that are as good as new, down to the last, so
// that the entry goes back to a table's slot and to format 1.
func (e *Entry) dropRecovered(a algorithms.Algorithm, now int64) {
	e.More = slices.DeleteFunc(e.More, func(u Usage) bool { return u.Life(a, now) == 0 })
	if len(e.More) > 0 && e.Usage.Life(a, now) == 0 {
		e.Usage = e.More[0]
		e.More = slices.Delete(e.More, 0, 1)
	}
}

// Life is how long from now e differs from a new key's entry.
func (e *Entry) Life(a algorithms.Algorithm, now int64) time.Duration {
	if e.Cloned != nil {
		return time.Duration(max(e.Cloned.expires-now, 0))
	}
	life := e.blockedFor(now)
	for u := range e.Usages {
		life = max(life, u.Life(a, now))
	}
	return life
}

// RecoversIn is how long from now the key has its whole allowance back.
func (e *Entry) RecoversIn(a algorithms.Algorithm, now int64) time.Duration {
	wait := e.blockedFor(now)
	for u := range e.Usages {
		wait = max(wait, u.recoversIn(a, now))
	}
	return wait
}
