package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// Options are those that httplimit and grpclimit have in common. Errors use the names that they have there.
type Options struct {
	Limits     []LimitOptions // New's own, then Also
	Shadow     bool
	MaxWait    time.Duration
	MaxWaiting int
}

// LimitOptions are those of one limit.
type LimitOptions struct {
	Limiter           *ratelimiter.BucketLimiter
	Name              string
	Block             time.Duration
	Shadow            bool
	Counts            func(status int) bool
	HasCost, HasQuota bool
}

// NewLimits returns a Limit for each of o.Limits. settles means that a charge can
// change after the decision, so that a request has to be admitted.
func NewLimits(o Options) (limits []*Limit, settles bool, err error) {
	if err := o.validate(); err != nil {
		return nil, false, err
	}
	var wait *ratelimiter.WaitBounds
	if o.MaxWait > 0 && !o.Shadow {
		wait = &ratelimiter.WaitBounds{MaxWait: o.MaxWait, MaxWaiting: o.MaxWaiting}
	}
	for _, l := range o.Limits {
		limit := &Limit{
			Name: cmp.Or(l.Name, "default"), Block: l.Block, Shadow: l.Shadow, Wait: wait,
			InFlight: l.Limiter.Algorithm() == algorithms.InFlight{},
		}
		if !limit.InFlight { // a place is held to the end, whatever the outcome
			limit.Counts = l.Counts
		}
		limits = append(limits, limit)
		settles = settles || limit.InFlight || l.Counts != nil || l.HasCost || l.Name != ""
	}
	return limits, settles, nil
}

// NewQuotaLimiter returns a limiter for rules that each bring their own quota, with WithQuota.
func NewQuotaLimiter(algorithm algorithms.Algorithm, opts ratelimiter.Options) (*ratelimiter.BucketLimiter, error) {
	// No key is held to this quota, but its Per is part of every stored key.
	template, err := algorithms.New(algorithm, algorithms.Quota{Limit: 1, Per: time.Second})
	if err != nil {
		return nil, err
	}
	return ratelimiter.New(template, opts)
}

func (o *Options) validate() error {
	switch {
	case o.MaxWait < 0 || o.MaxWaiting < 0:
		return fmt.Errorf("MaxWait and MaxWaiting must not be negative, got %v and %d", o.MaxWait, o.MaxWaiting)
	case o.MaxWaiting > 0 && o.MaxWait == 0:
		return errors.New("MaxWaiting needs MaxWait, the time for which to hold a request")
	}
	for i, l := range o.Limits {
		switch {
		case l.Limiter == nil:
			return errors.New("the limiter must not be nil, nor that of a Limit in Also")
		case slices.ContainsFunc(o.Limits[:i], func(earlier LimitOptions) bool { return earlier.Limiter == l.Limiter }):
			return fmt.Errorf("the Limiter of Also[%d] is already in use; each limit needs its own, or their keys would mix", i-1)
		case l.Block < 0:
			return fmt.Errorf("the Block must not be negative, got %v", l.Block)
		case l.Limiter.Algorithm() == nil && cmp.Or(l.HasCost, l.HasQuota, len(o.Limits) > 1, l.Counts != nil, l.Block > 0, o.MaxWait > 0):
			return errors.New("a Cloner template cannot do Cost, Quota, Also, Count, Block or MaxWait; use a *rate.Limiter or an *algorithms.Limiter")
		}
	}
	return nil
}
