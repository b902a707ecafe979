package entry

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// An in-flight limit keeps a lease for each take. A take is named by its receipt, which is
// chosen before it is sent. So a take or a release whose answer was lost can be repeated.

// MaxLeases bounds the takes that a key of a shared storage holds at once, and so its value.
const MaxLeases = 16_384

var errTooManyLeases = fmt.Errorf("%w: the key has %d takes in flight, and a shared storage holds no more", ErrFull, MaxLeases)

// Leases are a key's takes in flight. The entry's State sums them up: Used is their
// costs, and Aux is no earlier than any of them ends.
type Leases struct {
	list     []lease // by receipt
	dropped  int     // so many of list have been given the end 0, and await removal
	earliest int64   // none of the others ends before this
}

type lease struct {
	at     int64
	id     uint32
	holder uint32 // see HeldInProcess
	cost   int64  // 0 for a take that an older release has released, so that it is not restored
	ends   int64
}

// HeldInProcess is the in-flight limit of a limiter whose storage is in its own process.
// Neither can outlive the other, so its leases need no renewal: they last until it closes.
type HeldInProcess struct {
	algorithms.InFlight
	Holder uint32 // tells the limiter from others; never 0
}

// IsInFlight reports whether a's entries have leases.
func IsInFlight(a algorithms.Algorithm) bool {
	switch a.(type) {
	case algorithms.InFlight, HeldInProcess:
		return true
	}
	return false
}

func (l *Leases) clone() *Leases {
	if l == nil {
		return nil
	}
	return &Leases{append(make([]lease, 0, len(l.list)+4), l.list...), l.dropped, l.earliest}
}

// search returns where a take is in the list, or would go.
func (l *Leases) search(take Receipt) (int, bool) {
	if n := len(l.list); n == 0 || l.list[n-1].at < take.At {
		return n, false
	} else if last := &l.list[n-1]; last.at == take.At && last.id == take.ID {
		return n - 1, true
	}
	return slices.BinarySearchFunc(l.list, take, func(each lease, take Receipt) int {
		return cmp.Or(cmp.Compare(each.at, take.At), cmp.Compare(each.id, take.ID))
	})
}

// find returns nil unless the take has a lease that has not ended.
func (l *Leases) find(take Receipt, now int64) *lease {
	if l == nil {
		return nil
	}
	if i, found := l.search(take); found && l.list[i].ends > now {
		return &l.list[i]
	}
	return nil
}

// heldAt returns the places that are held, and changes nothing.
func (e *Entry) heldAt(now int64) (places int64) {
	if e.Leases == nil {
		return 0
	}
	if now < e.Leases.earliest {
		return e.State.Used
	}
	for _, each := range e.Leases.list {
		if each.ends > now {
			places = arithmetic.SaturatingAdd(places, each.cost)
		}
	}
	return places
}

// applyToLeases is Apply for an in-flight limit, whose quotas all share the key's places.
func (e *Entry) applyToLeases(op *Op, holder uint32, now int64, out *Outcome) (changed bool) {
	blocked, limit := e.blockedFor(now), int64(op.Quota.Limit)
	own, fits := e.Leases.find(op.Receipt, now), true
	switch op.Verb {
	case Take, Peek:
		fits = op.Cost == 0 || own != nil || arithmetic.SaturatingAdd(op.Cost, op.Reserved) <= limit-e.heldAt(now)
		changed = fits && blocked == 0 && op.Verb == Take && op.Cost > 0 && own == nil
	case Renew, Restore:
		fits = own == nil && op.Verb == Restore || own != nil && own.cost > 0
		changed, blocked = fits, 0
	case Spend:
		changed = own == nil && op.Cost > 0
	default:
		changed = own != nil && own.cost > 0 && (op.Verb == Release || op.Cost != 0)
		if changed && op.Verb == Release {
			out.Resized = -own.cost
		} else if changed {
			out.Resized = max(op.Cost, -own.cost)
		}
	}
	if changed && own == nil && holder == 0 && e.tooManyLeases(now) {
		out.Err = errTooManyLeases
		return false
	}
	if changed {
		e.changeLease(op, own, holder, now)
	}

	_, guess := algorithms.InFlight{}.Decide(algorithms.State{}, algorithms.Quota{Per: op.Quota.Per}, algorithms.Request{Cost: 1})
	held := e.heldAt(now)
	out.At, out.BlockedFor, out.Used = now, blocked, held
	out.OwnWait, out.RetryAfter, out.ResetAfter = blocked, blocked, blocked // a guess must not end a wait early
	if !fits {
		out.RetryAfter = max(blocked, guess.RetryAfter)
	}
	if held > 0 || !fits {
		out.ResetAfter = max(blocked, guess.RetryAfter)
	}
	out.Allowed = out.RetryAfter == 0
	if out.Allowed && op.Verb == Take || op.Verb == Spend || op.Verb == Restore {
		out.Receipt = op.Receipt
	}
	if blocked == 0 {
		out.Remaining = max(limit-held, 0)
	}
	return changed
}

func (e *Entry) tooManyLeases(now int64) bool {
	if e.Leases == nil || len(e.Leases.list)-e.Leases.dropped < MaxLeases {
		return false
	}
	running := 0
	for _, each := range e.Leases.list {
		if each.ends > now {
			running++
		}
	}
	return running >= MaxLeases
}

// changeLease adds the op's lease if own is nil.
func (e *Entry) changeLease(op *Op, own *lease, holder uint32, now int64) {
	if e.Leases == nil {
		e.Leases, e.State = &Leases{earliest: math.MaxInt64}, algorithms.State{}
	}
	l, ends := e.Leases, int64(math.MaxInt64)
	if holder == 0 {
		ends = arithmetic.SaturatingAdd(now, op.Quota.Per)
	}
	switch {
	case own == nil:
		i, found := l.search(op.Receipt)
		added := lease{op.Receipt.At, op.Receipt.ID, holder, op.Cost, ends}
		if found { // but it has ended
			l.list[i], l.earliest = added, 0
		} else {
			l.list, l.earliest = slices.Insert(l.list, i, added), min(l.earliest, ends)
		}
		e.State.Used, e.State.Aux = arithmetic.SaturatingAdd(e.State.Used, op.Cost), max(e.State.Aux, ends)
	case op.Verb == Renew || op.Verb == Restore:
		own.ends = max(own.ends, ends)
		e.State.Aux = max(e.State.Aux, ends)
	case op.Verb == Settle && op.Cost > -own.cost:
		more := min(op.Cost, math.MaxInt64-e.State.Used)
		own.cost, e.State.Used = own.cost+more, e.State.Used+more
	default:
		e.State.Used, own.cost = e.State.Used-own.cost, 0
		if op.Verb == Settle || op.Cost <= 0 {
			own.ends = 0
			l.dropped++
		}
	}
	if now >= l.earliest || 2*l.dropped > len(l.list) {
		e.dropEndedLeases(now)
	}
	if op.Verb != Renew { // which is stored without its limit
		e.Quota = op.Quota
	}
	e.State.At = now
}

func (e *Entry) dropEndedLeases(now int64) {
	l := e.Leases
	kept := l.list[:0]
	l.dropped, l.earliest, e.State.Used, e.State.Aux = 0, math.MaxInt64, 0, 0
	for i := range l.list {
		if each := &l.list[i]; each.ends > now {
			l.earliest = min(l.earliest, each.ends)
			e.State.Used, e.State.Aux = arithmetic.SaturatingAdd(e.State.Used, each.cost), max(e.State.Aux, each.ends)
			kept = append(kept, *each)
		}
	}
	l.list = kept
}

// Abandon has the leases of a [HeldInProcess] limiter that has closed run out.
func (e *Entry) Abandon(holder uint32, now int64) {
	for i := range e.Leases.list {
		if each := &e.Leases.list[i]; each.holder == holder {
			each.ends = min(each.ends, arithmetic.SaturatingAdd(now, e.Quota.Per))
		}
	}
	e.dropEndedLeases(now)
}
