// Package decide answers Envoy's calls from a configuration and a storage.
package decide

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/internal/quotalimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Options are the settings that change the answers.
type Options struct {
	Config  config.Options
	Headers Headers

	Shadow                     bool    `env:"SHADOW_MODE"`
	QuotaMode                  bool    `env:"QUOTA_MODE"`
	Metadata                   bool    `env:"RESPONSE_DYNAMIC_METADATA"`
	StopIncrementWhenOverLimit bool    `env:"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"`
	NearLimit                  float32 `env:"NEAR_LIMIT_RATIO" envDefault:"0.8"` // the part of a limit beyond which hits count as near it
}

// A Decider is safe for concurrent use.
type Decider struct {
	Metrics *Metrics

	opts    Options
	limiter ratelimiter.Options
	current atomic.Pointer[setup]
	windows *ratelimiter.BucketLimiter // the original's, with no tolerance
	full    fullKeys
}

// A setup does not change once in use.
type setup struct {
	config *config.Config

	// These have one name, so a limit keeps its counts when its tolerance changes.
	// None is closed at a reload, since calls under way may still use it.
	limiters map[config.Kind]*ratelimiter.BucketLimiter
}

// New returns a Decider that has no configuration yet.
func New(limiter ratelimiter.Options, opts Options) (*Decider, error) {
	limiter.Name = "envoy-" + limiter.Name
	limiter.KeyGroup = func(key string) string { return key[:groupLength] }
	d := &Decider{Metrics: newMetrics(opts.NearLimit), opts: opts, limiter: limiter}
	s := &setup{limiters: map[config.Kind]*ratelimiter.BucketLimiter{}}
	for _, algorithm := range config.Algorithms {
		if err := s.open(config.Kind{Algorithm: algorithm}, limiter); err != nil {
			return nil, err
		}
	}
	d.windows = s.limiters[config.Kind{}]
	d.current.Store(s)
	return d, nil
}

func (s *setup) open(kind config.Kind, opts ratelimiter.Options) error {
	if s.limiters[kind] != nil {
		return nil
	}
	opts.Tolerance = kind.Tolerance
	l, err := quotalimiter.New(cmp.Or[algorithms.Algorithm](kind.Algorithm, algorithms.CalendarWindow{}), opts)
	if err == nil {
		s.limiters[kind] = l
	}
	return err
}

// Close writes back what a tolerance or an outage has left, and leaves the storage open.
func (d *Decider) Close() (err error) {
	for _, l := range d.current.Load().limiters {
		err = errors.Join(err, l.Close())
	}
	return err
}

// SetConfig replaces the limits, and keeps their counts. It must not run beside itself or Close.
func (d *Decider) SetConfig(c *config.Config) error {
	next := *d.current.Load()
	next.limiters = maps.Clone(next.limiters)
	defer d.current.Store(&next) // after an error too, so that Close finds what was opened
	for _, kind := range c.Tolerant {
		if err := next.open(kind, d.limiter); err != nil {
			return err
		}
	}
	next.config = c
	return nil
}

// UnwrittenKeys is [ratelimiter.BucketLimiter.UnwrittenKeys].
func (d *Decider) UnwrittenKeys() int { return d.windows.UnwrittenKeys() }

// Config returns nil until one has been set.
func (d *Decider) Config() *config.Config { return d.current.Load().config }

// ErrStorage wraps the errors that are not the request's or the configuration's fault.
var ErrStorage = errors.New("the storage gave no decision")

// The texts of these are the original's.
var (
	errNoDomain      = errors.New("rate limit domain must not be empty")
	errNoDescriptors = errors.New("rate limit descriptor list must not be empty")
	errNoConfig      = errors.New("no rate limit configuration loaded")
)

// maxDescriptors bounds a call. Its charges hold locks that other calls need, for
// a time that grows with the square of their number.
const maxDescriptors = 1000

var errTooManyDescriptors = fmt.Errorf("a call can have at most %d descriptors", maxDescriptors)

var errLogRefund = errors.New("a sliding_window_log takes no negative hits, since they do not say which request they refund; use another algorithm")

// An item is one descriptor of a request.
type item struct {
	config.Match
	key      string
	bucket   ratelimiter.Bucket // under no quota yet
	cost     int
	isRefund bool

	// The rest is the answer.
	used       int64 // of the capacity, with this cost whether or not it was charged
	over       bool
	retryAfter time.Duration // if over
	resetAfter time.Duration
}

// limited reports whether the item draws on a counter.
func (it *item) limited() bool { return it.Limit != nil && !it.Unlimited }

// Decide answers one call.
func (d *Decider) Decide(ctx context.Context, req *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	s := d.current.Load()
	switch {
	case req.GetDomain() == "":
		return nil, errNoDomain
	case len(req.GetDescriptors()) == 0:
		return nil, errNoDescriptors
	case len(req.GetDescriptors()) > maxDescriptors:
		return nil, errTooManyDescriptors
	case s.config == nil:
		return nil, errNoConfig
	}
	items := make([]item, len(req.GetDescriptors()))
	if domain := s.config.Domains[req.GetDomain()]; domain != nil {
		if err := d.match(items, s, domain, req); err != nil {
			return nil, err
		}
		if err := d.charge(withDueTime(ctx), items, domain.AllOrNone); err != nil {
			return nil, errors.Join(ErrStorage, err)
		}
		d.Metrics.count(req.GetDomain(), items)
	}
	return d.respond(req, items), nil
}

// withDueTime leaves a quarter of the call's time for the answer's way back. Since Envoy lets
// through a request that gets no answer, a call is charged even if its caller has left.
func withDueTime(ctx context.Context) context.Context {
	deadline, ok := ctx.Deadline()
	ctx = context.WithoutCancel(ctx)
	if !ok {
		return ctx
	}
	return ratelimiter.WithStorageDeadline(ctx, deadline.Add(-time.Until(deadline)/4))
}

func (d *Decider) match(items []item, s *setup, domain *config.Domain, req *rls.RateLimitRequest) (err error) {
	var replaced map[string]bool
	buffer := make([]byte, groupLength, 256)
	buffer = web.AppendPart(buffer, req.GetDomain())
	for i, descriptor := range req.GetDescriptors() {
		it := &items[i]
		if it.Match, err = domain.Match(buffer, descriptor, d.opts.Config); err != nil {
			return err
		}
		if it.Limit == nil {
			continue
		}
		for _, name := range it.Replaces {
			if replaced == nil {
				replaced = map[string]bool{}
			}
			replaced[name] = true
		}
		if it.limited() {
			it.key = keyOf(&it.Match, req.GetDomain(), descriptor)
			it.bucket = s.limiters[it.Kind].GetOrAdd(it.key)
			it.cost = costOf(req, descriptor)
			it.isRefund = descriptor.GetIsNegativeHits()
			if it.isRefund && it.Algorithm == (algorithms.SlidingWindowLog{}) {
				return errLogRefund
			}
		}
	}
	for i := range items {
		if it := &items[i]; it.limited() && replaced[it.CurrentLimit.GetName()] {
			it.Limit = nil
		}
	}
	return nil
}

// A key starts with a hash of its domain and descriptor keys. A full memory storage groups keys by
// that prefix, so that a flood of values for one descriptor evicts nothing of another.
const groupLength = 4

func keyOf(m *config.Match, domain string, descriptor *ratelimit.RateLimitDescriptor) string {
	group := crc32.ChecksumIEEE([]byte(domain))
	for _, e := range descriptor.GetEntries() {
		group = crc32.Update(group, crc32.IEEETable, []byte(e.GetKey()))
	}
	for i := range groupLength {
		m.Counter[i] = 'a' + byte(group>>(8*i))%26
	}
	return string(strconv.AppendInt(m.Counter, int64(m.Quota.Per/time.Second), 10))
}

// maxCost leaves a counter room for millions of such hits.
const maxCost = min(1<<40, math.MaxInt/4)

// costOf takes the descriptor's own, where 0 is a peek, or else the request's, where 0 means 1.
func costOf(req *rls.RateLimitRequest, descriptor *ratelimit.RateLimitDescriptor) int {
	cost := uint64(max(req.GetHitsAddend(), 1))
	if own := descriptor.GetHitsAddend(); own != nil {
		cost = own.GetValue()
	}
	return int(min(cost, maxCost))
}
