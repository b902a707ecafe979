package requestlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// A Limit is one limit on requests of type R. Only Limiter is required. The functions
// are called from many goroutines at once.
type Limit[R any] struct {
	// Limiter holds the usage, and stays the caller's to close. Each limit needs its own.
	Limiter *ratelimiter.BucketLimiter

	// Name stands for the limit in a [Decision] and in [SetCost]; "" means "default".
	Name string

	// Key says whose allowance a request spends. If it is nil, all share the key "".
	Key func(R) string

	// AllKeys is for a key that a request can give several times, as in a repeated header. Handlers differ on
	// which value counts, so the request is charged under each. AllKeys is called after Key, and returns
	// nothing if that is the only key. Otherwise it returns every key, each with the copy of the request
	// that Cost, Quota and Priority are to be asked about. An error refuses the request, as do more than [MaxKeys] keys.
	AllKeys func(R) (map[string]R, error)

	// Cost is what a request spends; nil means 1. A cost of 0 passes unless the key is blocked
	// or in debt. To let a request pass whatever the key has done, use Skip.
	Cost func(R) int

	// Quota chooses a request's limit. The zero Quota means the limiter's own.
	Quota func(R) algorithms.Quota

	// Skip reports whether this limit leaves a request alone.
	Skip func(R) bool

	// Count reports whether a request with this outcome stays charged, as a failed login does.
	// Each request is charged first, so that parallel ones cannot slip through, and is refunded by
	// [Decision.SetOutcome]. An in-flight limit ignores it.
	Count func(outcome int) bool

	// Block is how long a key is refused once it goes over. With Count, the block starts
	// sooner: with the counted outcome that uses up the allowance. Further requests do not lengthen it.
	Block time.Duration

	// MaxBlock makes the blocks of a key grow. One that starts within MaxBlock of the end of
	// the last lasts twice as long, up to MaxBlock. See [ratelimiter.Bucket.BlockDoubling].
	MaxBlock time.Duration

	// OnBlock is called when a block starts.
	OnBlock func(key string, d time.Duration)

	// Wait holds a request that is over the limit until it fits, within these bounds. Limits may share them.
	Wait *ratelimiter.WaitBounds

	// Priority puts a request before the key's held requests of a lower one. The default is 0.
	Priority func(R) int

	// Shadow is for trying the limit out. It refuses, holds and blocks nobody. It counts the requests
	// that it and the other limits allow, and reports those that it would have refused.
	Shadow bool
}

// MaxKeys is how many keys a request may have under one limit.
const MaxKeys = 16

// ErrAmbiguous refuses a request whose key cannot be told, as when it has more than [MaxKeys].
// That is the client's mistake.
var ErrAmbiguous = errors.New("ratelimiter: the request's path or key can be read in too many ways")

// Options are those of all the [Limits] together.
type Options[R any] struct {
	// Shadow decides as usual, but refuses, holds and blocks nobody.
	Shadow bool

	// OnRefused is called for each refusal, also one that a Shadow waives. If nil,
	// log/slog gets the waived ones and the errors, at most a line a second.
	OnRefused func(R, Decision)
}

// Limits are the limits on requests of type R. They are safe for concurrent use.
type Limits[R any] struct {
	opts   Options[R]
	limits []limit[R]

	// follows means that a charge can change after the decision, or that a handler can ask
	// for it. That costs some allocations, which the plainest limits are spared.
	follows bool

	logOncePerSecond rate.Sometimes
}

type limit[R any] struct {
	Limit[R]
	policy *Policy
}

// New checks the limits, and returns them ready for use.
func New[R any](limits []Limit[R], opts Options[R]) (*Limits[R], error) {
	ls := &Limits[R]{opts: opts, logOncePerSecond: rate.Sometimes{Interval: time.Second}}
	hasDefault := false
	for i, l := range limits {
		p := &Policy{
			Name: cmp.Or(l.Name, defaultName), Count: l.Count, Block: l.Block, MaxBlock: l.MaxBlock, OnBlock: l.OnBlock, Wait: l.Wait, Shadow: l.Shadow,
			ignoresSetCost: l.Name == "" && hasDefault,
		}
		if err := l.validate(limits[:i], len(limits) > 1); err != nil {
			return nil, fmt.Errorf("limit %d (%q): %w", i+1, p.Name, err)
		}
		inFlight := isInFlight(l.Limiter.Algorithm())
		if inFlight { // a place is held to the end, whatever the outcome
			p.Count = nil
		}
		if opts.Shadow {
			p.Block, p.Wait = 0, nil
		}
		hasDefault = hasDefault || p.Name == defaultName
		ls.follows = ls.follows || inFlight || l.Count != nil || l.Cost != nil || l.Name != ""
		ls.limits = append(ls.limits, limit[R]{l, p})
	}
	return ls, nil
}

const defaultName = "default"

func (l *Limit[R]) validate(earlier []Limit[R], hasOthers bool) error {
	switch {
	case l.Limiter == nil:
		return errors.New("the limiter must not be nil")
	case slices.ContainsFunc(earlier, func(other Limit[R]) bool { return other.Limiter == l.Limiter }):
		return errors.New("its Limiter is already in use; each limit needs its own, or their keys would mix")
	case l.Block < 0:
		return fmt.Errorf("the Block must not be negative, got %v", l.Block)
	case l.MaxBlock != 0 && (l.Block == 0 || l.MaxBlock < l.Block):
		return fmt.Errorf("MaxBlock needs a Block, the length of the first block, and must be no shorter; got %v and %v", l.MaxBlock, l.Block)
	case l.MaxBlock != 0 && isInFlight(l.Limiter.Algorithm()):
		return errors.New("an in-flight limit cannot remember its blocks, so it has no MaxBlock")
	case l.Limiter.Algorithm() == nil && cmp.Or(l.Cost != nil, l.Quota != nil, hasOthers, l.Count != nil, l.Block > 0, l.Wait != nil):
		return errors.New("a Cloner template cannot have a Cost, Quota, Count or Block, wait, or stand beside other limits; use a *rate.Limiter or an *algorithms.Limiter")
	}
	return nil
}

// Admit charges a request to all the limits or to none, and holds it meanwhile if they say so.
// If the request is allowed, the caller must [Decision.Finish] it.
func (ls *Limits[R]) Admit(ctx context.Context, request R) (d Decision) {
	var charges []Charge
	if len(ls.limits) == 1 { // clearing room for more would show in the time
		charges = make([]Charge, 0, 1)
	} else {
		charges = make([]Charge, 0, usualCharges)
	}
	for i := range ls.limits {
		if l := &ls.limits[i]; l.Skip == nil || !l.Skip(request) {
			charges = l.appendCharges(charges, request)
		}
	}
	strictest := decide(ctx, charges)
	passed := strictest == nil || strictest.Allowed()
	d.describe(strictest, passed || ls.opts.Shadow)

	// The charges are on the stack, so d gets a copy, and only if it could tell more than d does.
	follow := ls.follows && d.Allowed
	if follow || ls.follows && (len(charges) > 1 || strictest.isInFlight()) {
		d.charges = make([]Charge, len(charges))
		copy(d.charges, charges)
	}
	if follow {
		d.follow(ctx, charges, strictest)
	}

	if !passed {
		ls.report(ctx, request, &d)
		return d
	}
	for i := range charges {
		if c := &charges[i]; !c.Allowed() {
			waived := d
			waived.describe(c, true)
			ls.report(ctx, request, &waived)
		}
	}
	return d
}

// appendCharges appends one for each of the request's keys.
func (l *limit[R]) appendCharges(charges []Charge, request R) []Charge {
	var key string
	if l.Key != nil {
		key = l.Key(request)
	}
	var all map[string]R
	var err error
	if l.AllKeys != nil {
		all, err = l.AllKeys(request)
	}
	switch {
	case err != nil || len(all) > MaxKeys:
		return append(charges, Charge{Policy: l.policy, Err: cmp.Or(err, ErrAmbiguous)})
	case len(all) == 0:
		return l.appendCharge(charges, key, request)
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		charges = l.appendCharge(charges, key, all[key])
	}
	return charges
}

func (l *limit[R]) appendCharge(charges []Charge, key string, request R) []Charge {
	charges = append(charges, Charge{})
	c := &charges[len(charges)-1]
	c.Policy, c.Key, c.Cost = l.policy, key, 1
	c.Bucket = l.Limiter.GetOrAdd(key)
	if l.Cost != nil {
		c.Cost = l.Cost(request)
	}
	if l.Quota != nil {
		if q := l.Quota(request); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	if l.Priority != nil {
		c.Bucket = c.Bucket.WithPriority(l.Priority(request))
	}
	return charges
}

// report passes on a refusal, which may have been waived. The log leaves out the key, which may be a secret.
func (ls *Limits[R]) report(ctx context.Context, request R, d *Decision) {
	switch name, err := d.Name, d.Err; {
	case ls.opts.OnRefused != nil:
		ls.opts.OnRefused(request, *d)
	case err != nil && errors.Is(err, ctx.Err()): // the client has left
	case !d.OverLimit() && !errors.Is(err, ErrAmbiguous):
		ls.logOncePerSecond.Do(func() { slog.Error("rate limiter could not decide on a request", "limit", name, "error", err) })
	case d.Allowed:
		ls.logOncePerSecond.Do(func() { slog.Info("rate limiter in shadow mode would have refused a request", "limit", name) })
	}
}
