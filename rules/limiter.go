package rules

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// Options configure a [Limiter]. The zero value works, in memory.
type Options struct {
	// Storage holds the usage; nil means a new memory storage. Whoever made it closes it.
	Storage ratelimiter.Storage

	// Name keeps these rules apart from others in the Storage. Limiters and
	// services with the same Name, or none, share the rules that they have in common.
	Name string

	// User says who sent a request, for limitsUser; "" is nobody, who is limited
	// by address. If nil, the X-User-ID header is believed.
	User func(*http.Request) string

	// Plan names the plan of a request, in place of the file's planFrom. Take it from
	// what you have verified, such as the account. An unknown one gets each rule's own limit.
	Plan func(*http.Request) string

	// Timeout and OnError are as in [ratelimiter.Options].
	Timeout time.Duration
	OnError func(error)

	// OnDecision, unless nil, is called for each rule that was charged or that
	// refused, on the request's goroutine.
	OnDecision func(Decision)

	// OnUpdate, unless nil, is called with the rules that have come into force, by [New] and
	// by each [Limiter.Update] that succeeds. It must not call Update or Rule.
	OnUpdate func(*Set)
}

// A Limiter enforces a [Set]. It is safe for concurrent use.
type Limiter struct {
	engine *engine.Engine
	opts   Options

	mu      sync.Mutex
	set     *Set
	wrapped map[string]bool // the names given to Rule
}

// New returns a Limiter that enforces set.
func New(set *Set, opts Options) (*Limiter, error) {
	if err := opts.check(set); err != nil {
		return nil, err
	}
	var hooks engine.Hooks
	if opts.OnDecision != nil {
		hooks.OnDecision = func(rule *rulefile.Rule, _ string, r ratelimiter.Result, err error) {
			opts.OnDecision(decisionOfRule(rule, r, err))
		}
	}
	e, err := engine.New(set.file(), ratelimiter.Options{Storage: opts.Storage, Name: opts.Name, Timeout: opts.Timeout, OnError: opts.OnError}, hooks)
	if err != nil {
		return nil, err
	}
	if opts.OnUpdate != nil {
		opts.OnUpdate(set)
	}
	return &Limiter{engine: e, opts: opts, set: set, wrapped: map[string]bool{}}, nil
}

func (o *Options) check(set *Set) error {
	if set == nil {
		return errors.New("rules: the Set must not be nil; Load makes one")
	}
	if rule := set.file().WithUnchosenPlans(); rule != nil && o.Plan == nil {
		return fmt.Errorf(`rules: the rule %q has plans, but nothing chooses one; set Options.Plan, or add "planFrom": "header:X-Plan" to the file`, rule.Name)
	}
	return nil
}

// Handler applies every rule that matches a request. It answers a refusal with
// 429, or 503 if there was no decision, and sets the file's limit headers. Within
// next, httplimit.SetCost settles a rule, by its name, to the request's real cost,
// and httplimit.DecisionOf returns the decision.
func (l *Limiter) Handler(next http.Handler) http.Handler { return l.wrap("", "", next) }

// A Kind is a section of a rule file.
type Kind string

// The kinds of rule.
const (
	Routes     Kind = "routes"
	LimitsAPI  Kind = "limitsAPI"
	LimitsUser Kind = "limitsUser"
	LimitsIP   Kind = "limitsIp"
)

// Kind is [Limiter.Handler] for the rules of one kind, of which the file need
// not have any. It panics if kind is not one of the constants.
func (l *Limiter) Kind(kind Kind, next http.Handler) http.Handler {
	if !slices.Contains([]Kind{Routes, LimitsAPI, LimitsUser, LimitsIP}, kind) {
		panic(fmt.Errorf("rules: unknown Kind %q; use Routes, LimitsAPI, LimitsUser or LimitsIP", kind))
	}
	return l.wrap(kind, "", next)
}

// Rule is [Limiter.Handler] for the one rule of that name. The rule's route and
// host are not matched, since the request has found its handler; its methods and
// exceptions are.
func (l *Limiter) Rule(name string, next http.Handler) (http.Handler, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.set.Names(), name) {
		return nil, fmt.Errorf("rules: no rule is named %q; Set.Names lists them", name)
	}
	l.wrapped[name] = true
	return l.wrap("", name, next), nil
}

func (l *Limiter) wrap(kind Kind, rule string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := l.requestOf(r)
		req.Section, req.Rule = string(kind), rule
		req.AnyHostArrives = kind == LimitsAPI // it wraps one endpoint, which answers to every host
		if rule != "" {
			req.PathValue = r.PathValue
		}
		verdict := l.engine.Decide(web.WatchingHangUp(r), &req, nil)
		verdict.Serve(next, w, r)
	})
}

func (l *Limiter) requestOf(r *http.Request) engine.Request {
	req := engine.RequestOf(r)
	if l.opts.User != nil {
		req.User = func() string { return l.opts.User(r) }
	}
	if l.opts.Plan != nil {
		req.Plan = func() string { return l.opts.Plan(r) }
	}
	return req
}

// Update replaces the rules while serving. A rule keeps its usage if it keeps
// its name, algorithm and interval. A set is refused if it lacks a rule that was
// given to [Limiter.Rule], whose handler would be left without a limit.
func (l *Limiter) Update(set *Set) error {
	if err := l.opts.check(set); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	names := set.Names()
	for name := range l.wrapped {
		if !slices.Contains(names, name) {
			return fmt.Errorf("rules: a handler is wrapped in the rule %q, which the new set lacks", name)
		}
	}
	if err := l.engine.Update(set.file()); err != nil {
		return err
	}
	l.set = set
	if l.opts.OnUpdate != nil {
		l.opts.OnUpdate(set)
	}
	return nil
}

// Close writes what was admitted within a tolerance or during an outage, so call it before
// closing the storage. It ends the background work, and requests that match a rule then get 503.
func (l *Limiter) Close() error { return l.engine.Close() }
