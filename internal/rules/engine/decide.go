package engine

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/rules/route"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Verdict is the answer to a request: that of the strictest rule.
type Verdict struct {
	web.Answer
	Message string // for a refusal, if the rule has one

	set *ruleSet
}

// Decide charges a request to every rule that matches it, or to none. It returns the charges
// too, using the room in buffer. If a rule has CountStatus or is InFlight, see [enforce.Decide] for what must follow.
func (e *Engine) Decide(ctx context.Context, req *Request, buffer []enforce.Charge) (Verdict, []enforce.Charge) {
	v := Verdict{Result: ratelimiter.Result{Allowed: true}, set: e.set.Load()}
	charges, err := v.set.appendCharges(buffer[:0], req)
	if len(charges) == 0 && err == nil || v.set.Exempt != nil && req.Message.Client(&v.set.trust).In(v.set.Exempt) {
		return v, nil
	}
	if err != nil {
		v.Result.Allowed, v.Err = false, err
		return v, nil
	}
	if c := enforce.Decide(ctx, charges, req.OnWait); c != nil {
		v.Result, v.Err, v.Policy = c.Result, c.Err, c.Limit.Name
	}
	if !v.Allowed() {
		v.Result, v.Err = denyIfNeverFits(v.Result, v.Err)
		v.Message = v.set.byName[v.Policy].Message
	}
	return v, charges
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

// appendCharges finds what a request owes, or returns [web.ErrAmbiguous].
func (s *ruleSet) appendCharges(charges []enforce.Charge, req *Request) ([]enforce.Charge, error) {
	q := reader{Request: req, set: s}
	var readable bool
	q.path, readable = route.Read(req.Path)
	if !readable && s.refuses {
		return nil, web.ErrAmbiguous
	}
	q.preflight = req.Method == http.MethodOptions && !req.HasBody && web.IsPreflight(req.Message.Lines, req.Query)
	for _, i := range q.match(make([]int, 0, 2*enforce.UsualCharges)) {
		r := &s.rules[i]
		if req.Section != "" && req.Section != r.Section || !q.hasMethodOf(r) || r.Except != nil && route.AlwaysMatches(r.Except, &q.path) {
			continue
		}
		keys := q.appendKeys(make([]string, 0, 2), r)
		if len(keys) > web.MaxValues && !r.Shadow {
			return nil, web.ErrAmbiguous
		}
		for _, key := range keys {
			charges = append(charges, enforce.Charge{})
			q.charge(&charges[len(charges)-1], r, key)
		}
	}
	return charges, nil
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
func (q *reader) charge(c *enforce.Charge, r *rule, key string) {
	stored := q.stored(r, key)
	quota, overridden := r.Overrides[key]
	if !overridden {
		quota = r.Quota
	}
	if !overridden && r.Plans != nil {
		if planned, ok := r.Plans[q.readPlan()]; ok {
			quota = planned
		}
	}
	c.Limit, c.Cost = &r.limit, q.cost(r)
	if q.preflight {
		stored, c.Limit, c.Cost = web.Preflight(stored), r.limit.ForPreflight(), min(c.Cost, 1)
		quota = q.preflightQuota(r, quota, key, overridden)
	}
	c.Key = r.prefix + stored
	c.Bucket = r.limiter.GetOrAdd(c.Key).WithQuota(quota)
	if q.OnCharge != nil {
		q.OnCharge(r.number, KeyOf(c.Key), quota, c.Cost)
	}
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
