// Package replay runs access logs through the rule engine, on the logs' own clock.
package replay

import (
	"context"
	"io"
	"math"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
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
	defer r.scheduler.stop()
	stats, err := accesslog.Read(ctx, opts.Logs, opts.Stdin, opts.Progress, r.arrive)
	if err != nil {
		return nil, err
	}
	r.scheduler.advance(math.MaxInt64)
	return r.report(&stats), nil
}

type replay struct {
	Options
	engine    *engine.Engine
	scheduler *scheduler
	holds     bool // some rule has a wait

	suggesting bool
	tallies    []tally // one for each rule
	axis       axis
	log        logFacts
	refused    int

	spare []*call
}

func newReplay(opts Options) (r *replay, err error) {
	r = &replay{Options: opts, scheduler: newScheduler(), suggesting: opts.Rules == nil}
	if r.suggesting {
		if r.Rules, err = measuringRules(); err != nil {
			return nil, err
		}
	}
	r.tallies = make([]tally, len(r.Rules.Rules))
	for i := range r.tallies {
		r.tallies[i] = newTally(&r.Rules.Rules[i], !r.suggesting)
		r.holds = r.holds || r.Rules.Rules[i].Wait > 0
	}
	// No key is evicted: the report is of the rules, not of a storage's bound.
	storage := backend.Replayed{Storage: memory.New(memory.Options{MaxKeys: math.MaxInt32}), Clock: &r.scheduler.clock}
	r.engine, err = engine.New(r.Rules, ratelimiter.Options{Storage: storage}, nil)
	return r, err
}

// A call is one request on its way through the engine. Calls are reused.
type call struct {
	logged  accesslog.Request
	request engine.Request
	charges []enforce.Charge
	matches []match // in parallel with charges
	decide  func()
}

// A match is a charge as the tallies need it.
type match struct {
	rule  int
	name  string
	quota algorithms.Quota
	cost  int
	key   *key // nil until it has been counted
}

func (r *replay) newCall() *call {
	if n := len(r.spare); n > 0 {
		c := r.spare[n-1]
		r.spare = r.spare[:n-1]
		return c
	}
	c := new(call)
	c.request.Message, c.decide = message{&c.logged, &r.log}, func() { r.decide(c) }
	c.request.OnWait = func() { r.count(c) }
	c.request.OnCharge = func(rule int, key string, quota algorithms.Quota, cost int) {
		c.matches = append(c.matches, match{rule: rule, name: key, quota: quota, cost: cost})
	}
	if r.suggesting { // the others have the same requests and keys
		c.request.Rule = r.Rules.Rules[0].Name
	}
	return c
}

func (r *replay) arrive(logged *accesslog.Request) {
	r.scheduler.advance(logged.Time)
	r.log.note(logged)
	r.axis.reach(logged.Time, r.tallies)

	c := r.newCall()
	c.logged, c.matches = *logged, c.matches[:0]
	describe(logged, &c.request)
	if r.holds {
		r.scheduler.start(c.decide)
	} else {
		r.decide(c)
	}
}

// decide returns once the request is allowed or refused. If it is held, others are decided meanwhile.
func (r *replay) decide(c *call) {
	ctx := context.Background()
	verdict, charges := r.engine.Decide(ctx, &c.request, c.charges)
	now := r.scheduler.clock.Time
	if len(charges) > 0 {
		c.charges = charges
		r.count(c)
		r.countOutcome(c, verdict.Allowed(), now > c.logged.Time)
	}
	if !verdict.Allowed() {
		r.refused++
	} else if needsResponse(charges) {
		r.respond(enforce.Admit(ctx, charges), c.logged.Status, backend.SaturatingAdd(now, max(c.logged.Duration, 0)))
	}
	if r.onDecision != nil {
		r.onDecision(&c.logged, verdict.Allowed(), now)
	}
	r.spare = append(r.spare, c)
}

func needsResponse(charges []enforce.Charge) bool {
	for i := range charges {
		if l := charges[i].Limit; l.Counts != nil || l.InFlight {
			return true
		}
	}
	return false
}

func (r *replay) respond(admission *enforce.Admission, status int, at int64) {
	r.scheduler.at(at, func() {
		if status != 0 {
			admission.Answer(status)
		}
		admission.End()
	})
}

// count adds a request to the demand on its rules, once and as of its arrival.
func (r *replay) count(c *call) {
	if c.matches[0].key != nil {
		return
	}
	step := r.axis.step(c.logged.Time)
	for i := 1; r.suggesting && i < len(r.tallies); i++ {
		other := c.matches[0]
		other.rule, other.quota = i, r.tallies[i].rule.Quota
		c.matches = append(c.matches, other)
	}
	for i := range c.matches {
		m := &c.matches[i]
		t := &r.tallies[m.rule]
		if m.key = t.addDemand(m, &c.logged); i == 0 || c.matches[i-1].rule != m.rule { // a request can have several keys
			t.matched.add(step)
		}
	}
}

func (r *replay) countOutcome(c *call, allowed, held bool) {
	counted := -1
	for i := range c.charges {
		m, charge := &c.matches[i], &c.charges[i]
		t := &r.tallies[m.rule]
		asked := allowed || !charge.Limit.Shadow // a shadow rule sees only what the others allow
		switch {
		case asked && !charge.Allowed():
			if m.key.refuse(c.logged.Time); counted != m.rule {
				t.refused.add(r.axis.step(c.logged.Time))
			}
			counted = m.rule
		case allowed && held && t.rule.Wait > 0 && counted != m.rule:
			t.held++
			counted = m.rule
		}
	}
}
