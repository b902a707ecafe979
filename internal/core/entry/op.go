package entry

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
)

// A Verb is what an [Op] does. The numbers up to Restore are stored.
type Verb uint8

// The verbs.
const (
	Take    Verb = iota + 1
	Settle       // Cost is what to add to the take that Receipt names
	Block        // Cost is in nanoseconds
	Peek         // a Take that charges nothing
	Reset        // clears the key
	Release      // ends the lease of an in-flight limit's take
	Restore      // gives a take its lease, whether or not that fits
	Renew        // extends the lease, if the key still has it
	Reserve      // a Take that may go into debt; it is answered under [Quota.WithRoomForDebt]
	Cancel       // a Settle that refunds a Reserve
	Spend        // a Take that is charged whether or not it fits
)

// Takes reports whether v charges a cost if that fits.
func (v Verb) Takes() bool { return v == Take || v == Reserve }

// HasReceipt reports whether a charge by v gets a receipt, and so can be settled.
func (v Verb) HasReceipt() bool { return v.Takes() || v == Spend }

// An Op is one request about one key.
type Op struct {
	Verb   Verb
	Quota  Quota
	Anchor time.Time // of the quota
	Cost   int64

	// Reserved is how much of the allowance a Take or Peek must leave for others.
	Reserved int64

	// Receipt names the take that the op corrects. A take that is given one goes by that name.
	Receipt Receipt

	// FullAt is, for a Cancel, when the reservation left the bucket to be full again.
	FullAt int64
}

// AsPeek returns the op that tells how a take would fare.
func (op *Op) AsPeek() Op {
	peek := *op
	peek.Verb = Peek
	if op.Verb == Reserve {
		peek.Quota = op.Quota.WithRoomForDebt()
	}
	return peek
}

// A Receipt tells one take from all others.
type Receipt struct {
	At    int64 // by the storage's clock
	ID    uint32
	Owner uint32
}

// NoTake is the receipt of a settlement that stands alone. An At of 0 cannot be stored.
var NoTake = Receipt{At: 1}

// Refund returns the op that gives back a take, which had the given outcome.
func (op *Op) Refund(taken *Outcome) Op {
	refund := *op
	refund.Verb, refund.Cost, refund.Reserved, refund.Receipt = Settle, -op.Cost, 0, taken.Receipt
	if op.Verb == Reserve {
		refund.Verb, refund.FullAt = Cancel, arithmetic.SaturatingAdd(taken.At, taken.ResetAfter)
	}
	return refund
}

// Forced returns the op that a storage must get later, if a process has carried out op by
// itself: one that is never refused for lack of room. ok is false if there is none.
func (op *Op) Forced(a algorithms.Algorithm) (forced Op, ok bool) {
	forced = *op
	forced.Reserved = 0
	switch {
	case op.Verb == Release:
	case op.Verb == Peek || op.Verb == Renew || op.Cost == 0:
		return forced, false
	case op.Verb == Block || op.Cost < 0:
	case IsInFlight(a):
		if op.Verb.HasReceipt() {
			forced.Verb = Restore
		}
	default:
		forced.Verb, forced.Receipt = Settle, NoTake
	}
	return forced, true
}

// An Outcome answers an [Op].
type Outcome struct {
	algorithms.Verdict

	// OwnWait is what RetryAfter would be if nothing were reserved.
	OwnWait time.Duration

	BlockedFor time.Duration
	LastBlock  BlockRecord // only a Peek looks for it
	Resized    int64       // how many more places the take holds, after a Settle or Release under an in-flight limit

	Receipt       // of a denial or a peek too, At is the time of the decision
	Skew    int64 // how far the storage's clock is ahead of the caller's

	Err error

	Allowed   bool
	Degraded  bool // the failure policy decided
	Uncertain bool // in spite of Err, the op may have been applied, or will be
	Uncharged bool // the take fitted, but another in its transaction did not, so nothing was charged
}

// After returns when a wait that the outcome gives is over, by the caller's clock.
func (out *Outcome) After(wait time.Duration) int64 {
	return arithmetic.SaturatingAdd(out.At-out.Skew, wait)
}

// AllAllowed reports whether every outcome is an allowance.
func AllAllowed(out []Outcome) bool {
	for i := range out {
		if !out[i].Allowed {
			return false
		}
	}
	return true
}
