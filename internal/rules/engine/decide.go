package engine

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A Verdict is the decision on a request, and the way to say it that the rules ask for.
type Verdict struct {
	requestlimit.Decision
	Responder *web.Responder
}

// Serve answers a request itself, or passes it to next.
func (v *Verdict) Serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	v.Responder.Respond(w, r, &v.Decision)
	web.Serve(next, w, r, &v.Decision)
}

// Decide charges a request to every rule that matches it, or to none. The verdict keeps its
// charges in buffer, which may be nil.
func (e *Engine) Decide(ctx context.Context, req *Request, buffer []requestlimit.Charge) (v Verdict) {
	set := e.set.Load()
	v.Allowed, v.Responder = true, &set.responder
	q := reader{Request: req, set: set}
	var readable bool
	q.path, readable = route.Read(req.Path)
	if !readable && set.refuses {
		if !q.isExempt() {
			v.Allowed, v.Err = false, requestlimit.ErrAmbiguous
		}
		return v
	}
	rules := q.matchingRules(make([]*rule, 0, usualRules))
	if len(rules) == 0 || q.isExempt() {
		return v
	}
	v.Decision = e.decide(ctx, set, q.appendCharges(slices.Grow(buffer[:0], len(rules)), rules))
	if !v.Allowed {
		v.Result, v.Err = denyIfNeverFits(v.Result, v.Err)
		v.Responder = set.byName[v.Name].responder
	}
	if slices.ContainsFunc(rules, func(r *rule) bool { return r.NoHeaders && !r.Shadow }) {
		v.Responder = new(*v.Responder)
		v.Responder.Style = web.Style{}
	}
	return v
}

// usualRules is how many can match a request before the list of them is allocated.
const usualRules = 8

// decide makes the charges, and tells the hook of each rule that was charged or that refused.
func (e *Engine) decide(ctx context.Context, set *ruleSet, charges []requestlimit.Charge) requestlimit.Decision {
	d := requestlimit.Decide(ctx, charges)
	for i := 0; i < len(charges) && e.hooks.OnDecision != nil; i++ {
		c := &charges[i]
		wasAsked := !c.Policy.Shadow && (c.Err != nil || !errors.Is(d.Err, requestlimit.ErrAmbiguous))
		if r := set.byName[c.Policy.Name]; r != nil && (d.Allowed || wasAsked && !c.Result.Allowed) {
			result, err := denyIfNeverFits(c.Result, c.Err)
			e.hooks.OnDecision(r.Rule, c.Key, result, err)
		}
	}
	return d
}

// denyIfNeverFits makes a denial of a cost that never fits. A limit of 0 is how a file says "refuse these".
func denyIfNeverFits(r ratelimiter.Result, err error) (ratelimiter.Result, error) {
	if err != nil && errors.Is(err, ratelimiter.ErrCostTooLarge) {
		r.RetryAfter, err = algorithms.Never, nil
	}
	return r, err
}

// A reader is a request as one rule set reads it. What few rules need is worked out on first use.
type reader struct {
	*Request
	set       *ruleSet
	path      route.Path
	preflight bool

	methods     []string // that it may be served as
	methodsRead bool

	plan     string
	planRead bool
}

func (q *reader) isExempt() bool {
	return q.set.Exempt != nil && q.Message.Client(&q.set.trust).In(q.set.Exempt)
}

func (q *reader) matchingRules(rules []*rule) []*rule {
	for _, i := range q.match(make([]int, 0, usualRules)) {
		r := &q.set.rules[i]
		if (q.Section == "" || q.Section == r.Section) && q.hasMethodOf(r) && (r.Except == nil || !route.AlwaysMatches(r.Except, &q.path)) {
			rules = append(rules, r)
		}
	}
	return rules
}

// appendCharges finds what the request owes the rules.
func (q *reader) appendCharges(charges []requestlimit.Charge, rules []*rule) []requestlimit.Charge {
	q.preflight = q.Method == http.MethodOptions && !q.HasBody && web.IsPreflight(q.Message.Lines, q.Query)
	for _, r := range rules {
		keys, err := q.keys(make([]string, 0, 2), r)
		for _, key := range keys {
			charges = append(charges, requestlimit.Charge{Err: err})
			q.charge(&charges[len(charges)-1], r, key)
		}
	}
	return charges
}

// match returns the numbers of the rules that the host and path lead to.
func (q *reader) match(buffer []int) []int {
	if q.Rule != "" {
		if r := q.set.byName[q.Rule]; r != nil {
			return append(buffer, r.number)
		}
		return nil
	}
	host := q.Host
	if q.AnyHostArrives && !q.set.index.HasHost(host) {
		host = ""
	}
	return q.set.index.Match(buffer, host, &q.path)
}

// servedAs returns nil if the method could be any.
func (q *reader) servedAs() []string {
	if !q.methodsRead && q.Method != "" {
		if asked, couldBeAny := web.AskedMethods(q.Message.Lines, q.Query); !couldBeAny {
			q.methods = web.AppendNew(asked, web.Method(q.Method))
		}
	}
	q.methodsRead = true
	return q.methods
}

func (q *reader) hasMethodOf(r *rule) bool {
	listed := func(method string) bool { return slices.Contains(r.Methods, method) }
	return r.Methods == nil || listed(web.Method(q.Method)) || q.servedAs() == nil || slices.ContainsFunc(q.servedAs(), listed)
}

// charge fills in what the request owes r under a key in normal form; "" means that it has none.
// It returns the key's quota.
func (q *reader) charge(c *requestlimit.Charge, r *rule, key string) algorithms.Quota {
	stored := q.stored(r, key)
	quota, overridden := r.Override(key)
	if !overridden {
		quota = r.Quota
	}
	if !overridden && r.Plans != nil {
		if planned, ok := r.Plans[q.readPlan()]; ok {
			quota = planned
		}
	}
	c.Policy, c.Cost = r.policy, q.cost(r)
	if q.preflight {
		stored, c.Policy, c.Cost = web.Preflight(stored), r.preflightPolicy, min(c.Cost, 1)
		quota = q.preflightQuota(r, quota, key, overridden)
	}
	c.Key = r.prefix + stored
	c.Bucket = r.limiter.GetOrAdd(c.Key).WithQuota(quota)
	if q.OnCharge != nil {
		q.OnCharge(r.number, KeyOf(c.Key), quota, c.Cost)
	}
	return quota
}

// preflightQuota is the largest that the call to follow may have. A preflight carries no
// credentials, so it shows no plan, and often no key.
func (q *reader) preflightQuota(r *rule, quota algorithms.Quota, key string, overridden bool) algorithms.Quota {
	if key == "" {
		quota = r.largestQuota
	} else if !overridden {
		quota = r.largestPlan
	}
	// If preflights ran out with the requests, a page would never get to read a refusal.
	if q.set.Origins.Allow(q.Message.Lines("Origin")) {
		quota.Limit, quota.Burst = max(2*quota.Limit, quota.Limit), max(2*quota.Burst, quota.Burst) // unless that overflows
	}
	return quota
}

// readPlan takes a header that was sent twice for none, since one of its lines may be the client's.
func (q *reader) readPlan() string {
	switch {
	case q.planRead:
	case q.Plan != nil:
		q.plan = q.Plan()
	case q.set.PlanHeader != "":
		lines := q.Message.Lines(q.set.PlanHeader)
		if len(lines) > 0 && !q.Message.Trusted(&q.set.trust) {
			q.set.warnOfUntrustedPlan()
		} else if len(lines) == 1 {
			q.plan = lines[0]
		}
	}
	q.planRead = true
	return q.plan
}

// cost is the highest under any reading of the request's path and method.
func (q *reader) cost(r *rule) (highest int) {
	if r.Costs == nil {
		return r.Cost
	}
	methods := q.servedAs()
	if methods == nil {
		methods = r.costMethods
	}
	for _, method := range methods {
		highest = max(highest, r.costs.HighestCost(&q.path, r.Cost, func(i int) (int, bool) {
			c := &r.Costs[i]
			return c.Cost, c.Method == "" || c.Method == method
		}))
	}
	return highest
}
