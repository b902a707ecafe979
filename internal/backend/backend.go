// Package backend is what lies between a limiter and its storage: the [Backend]
// interface, and the one decision that every backend makes, which is an [Op]
// applied to a key's [Entry]. It also owns the stored forms of keys and entries.
//
// Package table is the backend in this process, and package shared is the one
// for storages that can be slow or fail.
package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage"
)

// The core exports and documents these. Only ErrStorage is an outage.
var (
	ErrStorage   = errors.New("ratelimiter: storage unavailable")
	ErrContended = errors.New("ratelimiter: lost too many races for the key")
	ErrCorrupt   = errors.New("ratelimiter: stored state is unreadable")
	ErrFull      = errors.New("ratelimiter: storage is full")
	ErrClosed    = errors.New("ratelimiter: closed")
)

// ErrSettlementKept is joined to the ErrStorage of a settlement that this process will write back.
var ErrSettlementKept = errors.New("this limiter will write the settlement when the storage is back")

// ErrUnwritten is reported when a limiter gives up usage that it has admitted.
var ErrUnwritten = fmt.Errorf("%w: usage was not written", ErrStorage)

// A Backend keeps the keys of one [Namespace].
type Backend interface {
	// Apply carries out ops and writes their outcomes to out. It keeps neither
	// slice. now is a reading of [Now], perhaps a past one; a backend that
	// processes share decides by the clock that they share instead.
	//
	// Several ops have one verb. Takes are charged all or none, and in a refusal
	// each outcome says how that op alone would have fared.
	Apply(ctx context.Context, now int64, ops []Op, out []Outcome)

	// Atomic reports whether a batch is one step. If so, it may include the ops of
	// other atomic backends; if not, those of any.
	Atomic() bool

	// Owner is the checksum in a key's receipts. It is never 0, and is the same for
	// every limiter that shares the key.
	Owner(key string) uint32

	// Close ends the backend's background work, and leaves its storage open.
	Close()
}

// Apply hands a batch, whose ops may be of different backends, to one that can take them all.
func Apply(ctx context.Context, now int64, ops []Op, out []Outcome) {
	leader := ops[0].Namespace.Backend
	for i := 1; i < len(ops) && leader.Atomic(); i++ {
		leader = ops[i].Namespace.Backend
	}
	leader.Apply(ctx, now, ops, out)
}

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
)

// Takes reports whether v charges a cost if that fits.
func (v Verb) Takes() bool { return v == Take || v == Reserve }

// An Op is one request about one key.
type Op struct {
	Namespace *Namespace
	Key       string
	Verb      Verb
	Quota     Quota
	Anchor    time.Time // of the quota
	Cost      int64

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
		refund.Verb, refund.FullAt = Cancel, SaturatingAdd(taken.At, taken.ResetAfter)
	}
	return refund
}

// An Outcome answers an [Op].
type Outcome struct {
	algorithms.Verdict

	// OwnWait is what RetryAfter would be if nothing were reserved.
	OwnWait time.Duration

	Receipt       // of a denial or a peek too, At is the time of the decision
	Skew    int64 // how far the storage's clock is ahead of [Now]

	Err error

	Allowed   bool
	Blocked   bool
	Degraded  bool // the failure policy decided
	Uncertain bool // in spite of Err, the op may have been applied, or will be
	Uncharged bool // the take fitted, but another in its transaction did not, so nothing was charged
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

// A Provider is embedded by the module's storages that have a backend of their
// own. It adds no exported method, so nobody outside can implement or call it.
type Provider struct {
	open  func(*Namespace) (Backend, error)
	check func(context.Context) error // may be nil
}

// NewProvider returns a Provider that opens backends with open. check, which
// may be nil, is what [Check] calls.
func NewProvider(open func(*Namespace) (Backend, error), check func(context.Context) error) Provider {
	return Provider{open, check}
}

// Check tries what a storage needs of its server. An error that matches
// errors.ErrUnsupported means that it can never work.
func Check(ctx context.Context, s storage.Storage) error {
	if p, ok := s.(interface{ provider() Provider }); ok && p.provider().check != nil {
		return p.provider().check(ctx)
	}
	if u, ok := s.(storage.Updater); ok {
		const key = "check" // no limiter's, as those have a colon
		return u.Update(ctx, []string{key}, func(time.Time, [][]byte) ([]storage.Write, error) {
			return []storage.Write{{Key: key}}, nil
		})
	}
	return nil
}

// SameStorage reports whether a and b are known to be one storage.
func SameStorage(a, b any) bool { return identical(reflect.ValueOf(a), reflect.ValueOf(b)) }

func (p Provider) provider() Provider { return p }

// Open sets ns.Backend to the one that ns.Storage provides, or else to fallback's.
func Open(ns *Namespace, fallback func(*Namespace) (Backend, error)) (err error) {
	for {
		c, ok := ns.Storage.(Configured)
		if !ok {
			break
		}
		ns.Storage = c.Storage
		ns.GroupPrefix, ns.Clock = cmp.Or(ns.GroupPrefix, c.GroupPrefix), cmp.Or(ns.Clock, c.Clock)
	}
	open := fallback
	if s, ok := ns.Storage.(interface{ provider() Provider }); ok {
		open = s.provider().open
	}
	ns.ownerSeed = crc32.ChecksumIEEE([]byte(ns.Prefix))
	ns.Backend, err = open(ns)
	return err
}
