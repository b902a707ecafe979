// Package engine matches requests against a rule file and charges them. It is
// the one decision behind package rules and every mode of the service.
//
// Rules of one algorithm and tolerance share a limiter, and each is only a quota and
// a prefix of its keys. So a rule costs no table or goroutine, and since no usage is
// kept with the rules, replacing them loses none.
package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/quotalimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// An Engine enforces a rule file. It is safe for concurrent use.
type Engine struct {
	opts  ratelimiter.Options
	hooks Hooks
	set   atomic.Pointer[ruleSet]

	mu sync.Mutex
	// limiters is nil once closed. Until then none is dropped, since requests
	// under way and the charges that are not yet written are in them.
	limiters map[limiterID]*ratelimiter.BucketLimiter
}

// Hooks are told what the rules do, with the Key of a charge. Either may be nil.
type Hooks struct {
	OnDecision func(rule *rulefile.Rule, key string, r ratelimiter.Result, err error) // of a rule that was charged or that refused
	OnBlock    func(rule *rulefile.Rule, key string, d time.Duration, manual bool)
}

// Limiters of one algorithm have the same name, and so the same keys, whatever else differs.
type limiterID struct {
	algorithm algorithms.Algorithm
	onFailure ratelimiter.FailurePolicy
	tolerance float64
}

// A ruleSet is a file made ready to enforce. It never changes.
type ruleSet struct {
	*rulefile.File
	rules   []rule
	byName  map[string]*rule
	index   route.Index
	trust   Trust
	refuses bool // some rule is no shadow

	responder web.Responder

	warnedOfPlan sync.Once
}

type rule struct {
	*rulefile.Rule
	number  int
	limiter *ratelimiter.BucketLimiter
	prefix  string // of its keys

	policy          *requestlimit.Policy
	preflightPolicy *requestlimit.Policy // which neither blocks nor refunds
	responder       *web.Responder       // with its message

	largestPlan, largestQuota algorithms.Quota // by rate; the first leaves out the overrides

	costs       *route.Index // of Costs, if it has any
	costMethods []string     // those that they name, and "" for all others
}

// prefixLength is that of every rule's prefix. By it, a full memory storage tells
// the rules apart, so that a flood of one rule's keys hurts no other.
const prefixLength = 17

// KeyOf returns what follows the rule's prefix in the Key of a charge, as [rulefile.Key.Label] takes it.
func KeyOf(limiterKey string) string { return limiterKey[prefixLength:] }

// LimiterName returns the name that the limiters of an Engine have in the storage and the log.
func LimiterName(name string) string { return "rules-" + name }

// New returns an Engine whose limiters have opts, but the file's failure policy and tolerances.
func New(file *rulefile.File, opts ratelimiter.Options, hooks Hooks) (*Engine, error) {
	if opts.Storage == nil {
		opts.Storage = ratelimiter.NewInMemoryStorage()
	}
	opts.KeyGroup = func(key string) string { return key[:prefixLength] }
	opts.Name = LimiterName(opts.Name)
	e := &Engine{opts: opts, hooks: hooks, limiters: map[limiterID]*ratelimiter.BucketLimiter{}}
	if err := e.Update(file); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// OnFailure returns the failure policy of the rules.
func (e *Engine) OnFailure() ratelimiter.FailurePolicy { return e.set.Load().OnFailure }

// Trusts reports whether r came straight from one of the file's trusted proxies.
func (e *Engine) Trusts(r *http.Request) bool { return direct{r}.Trusted(&e.set.Load().trust) }

// ClientOf returns who sent a request, as far as the rules believe.
func (e *Engine) ClientOf(req *Request) web.Address { return req.Message.Client(&e.set.Load().trust) }

// UnwrittenKeys is [ratelimiter.BucketLimiter.UnwrittenKeys].
func (e *Engine) UnwrittenKeys() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.limiters { // they have one storage
		return l.UnwrittenKeys()
	}
	return 0
}

// Update replaces the rules. Each request sees the old ones or the new, never a mixture.
func (e *Engine) Update(file *rulefile.File) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.limiters == nil {
		return ratelimiter.ErrClosed
	}
	s := &ruleSet{
		File: file, rules: make([]rule, len(file.Rules)), byName: make(map[string]*rule, len(file.Rules)),
		responder: web.Responder{Style: file.Headers, Origins: file.Origins, JSON: file.JSON},
	}
	if s.trust, err = newTrust(file); err != nil {
		return err
	}
	for i := range s.rules {
		r := &s.rules[i]
		r.Rule, r.number = &file.Rules[i], i
		if r.limiter, err = e.limiterLocked(limiterID{r.Algorithm, file.OnFailure, r.Tolerance}); err != nil {
			return err
		}
		r.policy = e.policyLocked(r.Rule)
		r.prepare(&s.responder)
		s.byName[r.Name], s.refuses = r, s.refuses || !r.Shadow
		for j := range r.Routes {
			s.index.Add(&r.Routes[j], i)
		}
	}
	e.set.Store(s)
	return nil
}

// policyLocked keeps that of a rule which a reload has left as it was, since a policy knows of the requests under way.
func (e *Engine) policyLocked(r *rulefile.Rule) *requestlimit.Policy {
	if set := e.set.Load(); set != nil {
		if old := set.byName[r.Name]; old != nil && old.Block == r.Block && old.MaxBlock == r.MaxBlock && old.Wait == r.Wait &&
			old.Shadow == r.Shadow && slices.Equal(old.CountStatus, r.CountStatus) {
			return old.policy
		}
	}
	p := &requestlimit.Policy{Name: r.Name, Block: r.Block, MaxBlock: r.MaxBlock, Shadow: r.Shadow}
	if r.Wait > 0 {
		p.Wait = &ratelimiter.WaitBounds{MaxWait: r.Wait}
	}
	if statuses := r.CountStatus; statuses != nil { // r would keep its whole file alive
		p.Count = func(status int) bool { return slices.Contains(statuses, status) }
	}
	if r.Block > 0 {
		p.OnBlock = func(key string, d time.Duration) { e.blocked(p.Name, key, d, false) }
	}
	return p
}

func (e *Engine) blocked(rule, key string, d time.Duration, manual bool) {
	if r := e.set.Load().byName[rule]; r != nil && e.hooks.OnBlock != nil {
		e.hooks.OnBlock(r.Rule, key, d, manual)
	}
}

func (r *rule) prepare(responder *web.Responder) {
	sum := sha256.Sum256([]byte(r.Identity))
	r.prefix = base64.RawURLEncoding.EncodeToString(sum[:])[:prefixLength-1] + ":"

	r.preflightPolicy = r.policy
	if r.Block > 0 || r.CountStatus != nil {
		r.preflightPolicy = &requestlimit.Policy{Name: r.Name, Wait: r.policy.Wait, Shadow: r.Shadow}
	}
	r.responder = responder
	if r.Message != "" {
		r.responder = new(*responder)
		r.responder.Message = r.Message + "\n"
	}
	r.largestPlan = highestRate(r.Quota, maps.Values(r.Plans))
	r.largestQuota = highestRate(r.largestPlan, r.OverrideQuotas())
	if r.Costs != nil {
		r.costs, r.costMethods = new(route.Index), []string{""}
	}
	for i := range r.Costs {
		r.costs.Add(&r.Costs[i].Route, i)
		if !slices.Contains(r.costMethods, r.Costs[i].Method) {
			r.costMethods = append(r.costMethods, r.Costs[i].Method)
		}
	}
}

func highestRate(q algorithms.Quota, others iter.Seq[algorithms.Quota]) algorithms.Quota {
	rate := func(q algorithms.Quota) float64 { return float64(q.Limit) / float64(q.Per) }
	for other := range others {
		if cmp.Or(cmp.Compare(rate(other), rate(q)), cmp.Compare(other.Per, q.Per), cmp.Compare(other.Burst, q.Burst), other.Anchor.Compare(q.Anchor)) > 0 {
			q = other
		}
	}
	return q
}

func (s *ruleSet) warnOfUntrustedPlan() {
	s.warnedOfPlan.Do(func() {
		slog.Warn("rate limiter: a plan was ignored, since a client could have chosen it; if your proxy sets it, list that in trustedProxies",
			"header", s.PlanHeader)
	})
}

func (e *Engine) limiterLocked(id limiterID) (*ratelimiter.BucketLimiter, error) {
	if l := e.limiters[id]; l != nil {
		return l, nil
	}
	opts := e.opts
	opts.OnFailure, opts.Tolerance = id.onFailure, id.tolerance
	l, err := quotalimiter.New(id.algorithm, opts)
	if err == nil {
		e.limiters[id] = l
	}
	return l, err
}

// Close stops the limiters, which write what they have yet to, and leaves the storage open.
func (e *Engine) Close() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.limiters {
		err = errors.Join(err, l.Close())
	}
	e.limiters = nil
	return err
}

// A Sealed file is what package rules calls a Set. The service makes one to tell package promlimit of its rules.
type Sealed struct{ file rulefile.File }

// Seal hides a file's fields from other modules.
func Seal(file *rulefile.File) *Sealed { return &Sealed{*file} }

// Open undoes [Seal].
func Open(s *Sealed) *rulefile.File { return &s.file }
