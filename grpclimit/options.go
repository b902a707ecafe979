package grpclimit

import (
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// Options configure an [Interceptor]. The zero value limits every call by its
// peer's address. The functions are called from many goroutines at once.
type Options struct {
	// Key says whose allowance a call spends; nil means [Peer].
	Key KeyFunc

	// Client says how to find a client's address. Set it if there is a proxy in front.
	Client Client

	// Cost is what a call spends; nil means 1. A cost of 0 passes unless the key is
	// blocked or in debt; to pass regardless, use Skip. A negative one is Unavailable.
	Cost func(*Call) int

	// Quota chooses a call's limit. The zero Quota means the limiter's own.
	Quota func(*Call) algorithms.Quota

	// Name stands for this limit in a [Decision] and in [SetCost]; "" means "default".
	Name string

	// Block, unless 0, is how long a key is refused once it goes over this limit.
	// With Count, it starts with the counted call that uses up the allowance.
	// Further calls do not lengthen it.
	Block time.Duration

	// MaxBlock, unless 0, makes the blocks of a key grow. One that starts within MaxBlock
	// of the end of the last lasts twice as long, up to MaxBlock.
	MaxBlock time.Duration

	// Priority, unless nil, puts a call before the key's held calls of a lower one.
	// The default is 0. See MaxWait.
	Priority func(*Call) int

	// EachMessage charges this limit for every message that a client streams, as well
	// as for opening the stream. The one request of a server-streaming call is charged only
	// if there is a Cost. A message that is refused ends its stream. The limit must not be
	// an in-flight one.
	EachMessage bool

	// Also are more limits. A call is charged to all of them or to none, and
	// its refusal describes the strictest.
	Also []Limit

	// Exempt are the clients whose calls pass untouched.
	Exempt []netip.Prefix

	// Skip, unless nil, reports whether a call passes untouched, with all its messages.
	Skip func(*Call) bool

	// Count, unless nil, reports whether a call that ends with this code counts, as a
	// failed login does. Each call is charged first, so that parallel ones cannot slip
	// through. Those that do not count are refunded, to every limit without a Count
	// of its own. The messages of a stream always count.
	Count func(codes.Code) bool

	// MaxWait is how long a call or message over the limit may be held until it fits. One
	// that would miss its deadline is refused at once. MaxWaiting bounds how many are
	// held at a time; 0 means 1,000.
	MaxWait    time.Duration
	MaxWaiting int

	// Shadow decides and reports, but refuses, holds and blocks nobody. It is for
	// trying the limits out; [Limit] has one for a single limit.
	Shadow bool

	// OnRefused is called for each refusal, also one that a Shadow waives. If nil,
	// log/slog gets the waived ones and the errors, at most a line a second.
	OnRefused func(*Call, Decision)
}

// A Limit is one of [Options.Also]. Its fields mean what they do in [Options],
// for this limit alone. Only Count is inherited from there.
type Limit struct {
	Limiter     *ratelimiter.BucketLimiter // not one that another of the limits uses
	Name        string
	Key         KeyFunc
	Cost        func(*Call) int
	Quota       func(*Call) algorithms.Quota
	Skip        func(*Call) bool // with EachMessage, it is asked about each message too
	Count       func(codes.Code) bool
	Block       time.Duration
	MaxBlock    time.Duration
	Priority    func(*Call) int
	EachMessage bool

	// Shadow counts the calls that the other limits allow, and reports those
	// that are over this one, but refuses and blocks nobody.
	Shadow bool
}

// check panics on a mistake in how the program is put together.
func check(err error) {
	if err != nil {
		panic(fmt.Errorf("grpclimit: %w", err))
	}
}
