// Package replay runs access logs through the rule engine, on the logs' own clock.
package replay

import (
	"context"
	"io"
	"math"
	"slices"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// Options say what to replay.
type Options struct {
	Rules    *rulefile.File // nil to have limits suggested
	Logs     []string       // "-" is Stdin
	Stdin    io.Reader
	Progress func(read, total int64) // may be nil

	onDecision func(r *accesslog.Request, allowed bool, at int64) // for tests
}

// Run replays the logs.
func Run(ctx context.Context, opts Options) (*report.Report, error) {
	r, err := newReplay(opts)
	if err != nil {
		return nil, err
	}
	defer r.engine.Close()
	stats, err := accesslog.Read(ctx, opts.Logs, opts.Stdin, opts.Progress, r.arrive)
	r.scheduler.stop()
	r.counter.stop()
	if err != nil {
		return nil, err
	}
	return r.report(&stats), nil
}

type replay struct {
	Options
	engine    *engine.Engine
	scheduler *scheduler
	counter   *counter
	holds     bool // some rule has a wait

	suggesting bool
	log        logFacts
	refused    int

	free []*call
}

func newReplay(opts Options) (r *replay, err error) {
	r = &replay{Options: opts, scheduler: new(scheduler), suggesting: opts.Rules == nil}
	if r.suggesting {
		if r.Rules, err = measuringRules(); err != nil {
			return nil, err
		}
	}
	r.holds = slices.ContainsFunc(r.Rules.Rules, func(rule rulefile.Rule) bool { return rule.Wait > 0 })

	// No key is evicted: the report is of the rules, not of a storage's bound.
	storage := memory.New(memory.Options{MaxKeys: math.MaxInt32, Clock: r.scheduler})
	if r.engine, err = engine.New(r.Rules, ratelimiter.Options{Storage: storage}, engine.Hooks{}); err != nil {
		return nil, err
	}
	r.counter = startCounter(r.Rules.Rules, r.suggesting)
	return r, nil
}

// A call is one request on its way through the engine. Calls are reused.
type call struct {
	ctx     context.Context
	logged  accesslog.Request
	message message
	request engine.Request
	charges []requestlimit.Charge
	matches []match // in parallel with charges
	decide  func()
}

func (r *replay) newCall() *call {
	if n := len(r.free); n > 0 {
		c := r.free[n-1]
		r.free = r.free[:n-1]
		return c
	}
	c := new(call)
	c.request.Message, c.decide = &c.message, func() { r.decide(c) }
	c.ctx = requestlimit.WithOnWait(context.Background(), func() { r.countDemand(c) })
	c.request.OnCharge = func(rule int, key string, quota algorithms.Quota, cost int) {
		c.matches = append(c.matches, match{
			rule: rule, key: key, quota: quota,
			at: c.logged.Time, cost: int64(cost), duration: c.logged.Duration, status: c.logged.Status,
		})
	}
	if r.suggesting { // the others have the same requests and keys
		c.request.Rule = r.Rules.Rules[0].Name
	}
	return c
}

func (r *replay) arrive(logged *accesslog.Request) {
	r.scheduler.advance(logged.Time)
	r.log.note(logged)

	c := r.newCall()
	c.logged, c.matches = *logged, c.matches[:0]
	c.message = message{logged: &c.logged, facts: &r.log}
	c.request.Method, c.request.Host, c.request.Path, c.request.Query = web.Method(logged.Method), logged.Host, logged.Path, logged.Query
	if r.holds {
		r.scheduler.start(c.decide)
	} else {
		r.decide(c)
	}
}

// decide returns once the request is allowed or refused. If it is held, others are decided meanwhile.
func (r *replay) decide(c *call) {
	verdict := r.engine.Decide(c.ctx, &c.request, c.charges)
	now := r.scheduler.now.Load()
	if charges := verdict.Charges(); len(charges) > 0 {
		c.charges = charges
		c.noteOutcome(verdict.Allowed, now > c.logged.Time)
		r.counter.add(c.matches)
	}
	if !verdict.Allowed {
		r.refused++
	} else if needsResponse(verdict.Charges()) {
		c.charges = nil // the decision keeps them
		r.respond(verdict.Decision, c.logged.Status, arithmetic.SaturatingAdd(now, max(c.logged.Duration, 0)))
	}
	if r.onDecision != nil {
		r.onDecision(&c.logged, verdict.Allowed, now)
	}
	r.free = append(r.free, c)
}

func needsResponse(charges []requestlimit.Charge) bool {
	for i := range charges {
		if c := &charges[i]; c.Policy.Count != nil || c.Bucket.Algorithm() == (algorithms.InFlight{}) {
			return true
		}
	}
	return false
}

func (r *replay) respond(d requestlimit.Decision, status int, at int64) {
	r.scheduler.at(at, func() {
		if status != 0 {
			d.SetOutcome(status)
		}
		d.Finish()
	})
}

// countDemand is for a request that is held, since demand must be counted in the order of arrival.
func (r *replay) countDemand(c *call) {
	r.counter.add(c.matches)
	for i := range c.matches {
		c.matches[i].demandCounted = true
	}
}

func (c *call) noteOutcome(allowed, held bool) {
	for i := range c.charges {
		m, charge := &c.matches[i], &c.charges[i]
		asked := allowed || !charge.Policy.Shadow // a shadow rule sees only what the others allow
		m.refused, m.held = asked && !charge.Allowed(), allowed && held && charge.Policy.Wait != nil
	}
}
