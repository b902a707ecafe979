package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Decision is documented at rules.Decision.
type Decision struct {
	Rule   string
	Shadow bool
	Result ratelimiter.Result
	Err    error
}

// An Account is one key's allowance under one rule.
type Account struct {
	Bucket ratelimiter.Bucket
	rule   *rule
}

// usualRules is how many may match a request before the lists of them are allocated.
const usualRules = 4

// Decide charges a request to every rule that matches it, or to none. The answer
// is that of the strictest.
func (e *Engine) Decide(ctx context.Context, req *Request) web.Answer {
	p := e.plan.Load()
	answer := web.Answer{Result: ratelimiter.Result{Allowed: true}}
	matched := p.match(make([]int, 0, 2*usualRules), req)
	if len(matched) == 0 || len(p.exempt) > 0 && req.Message.Client(&p.trust).In(p.exempt) {
		return answer
	}
	enforced := make([]Account, 0, usualRules)
	for _, i := range matched {
		if r := &p.rules[i]; !r.Shadow {
			enforced = append(enforced, p.account(r, req))
		}
	}
	if len(enforced) == 1 {
		d := e.Take(ctx, enforced[0], 1)
		answer.Result, answer.Err, answer.Policy = d.Result, d.Err, d.Rule
	} else if len(enforced) > 1 {
		answer = e.takeAll(ctx, enforced)
	}
	// A shadow rule counts what it would if it were enforced: the requests that the others allow.
	for _, i := range matched {
		if r := &p.rules[i]; r.Shadow && answer.Allowed() {
			e.Take(ctx, p.account(r, req), 1)
		}
	}
	return answer
}

func (e *Engine) takeAll(ctx context.Context, accounts []Account) web.Answer {
	charges := make([]ratelimiter.Charge, 0, usualRules)
	for _, a := range accounts {
		charges = append(charges, ratelimiter.Charge{Bucket: a.Bucket, Cost: 1})
	}
	results, err := ratelimiter.TakeAll(ctx, charges...)
	allowed := results.Strictest().Allowed
	for i, a := range accounts {
		switch r := &results[i]; {
		case r.Allowed && !allowed: // the rule was not charged, and is not the one that refused
		case r.RetryAfter > 0:
			*r = e.conclude(ctx, a, *r, nil).Result
		default:
			e.conclude(ctx, a, *r, err)
		}
	}
	i, strictest := web.Strictest(results)
	return web.Answer{Result: strictest, Err: err, Policy: accounts[i].rule.Name}
}

// Take charges one account.
func (e *Engine) Take(ctx context.Context, a Account, cost int) Decision {
	result, err := a.Bucket.Take(ctx, cost)
	return e.conclude(ctx, a, result, err)
}

// conclude blocks a key that has gone over, if its rule says so, and reports the decision.
func (e *Engine) conclude(ctx context.Context, a Account, r ratelimiter.Result, err error) Decision {
	if block := a.rule.Block; block > 0 && r.RetryAfter > 0 && !r.Blocked {
		// Hanging up must not spare a client. In an outage the block holds in this process.
		if a.Bucket.Block(context.WithoutCancel(ctx), block) == nil || r.Degraded {
			r.Remaining, r.RetryAfter, r.ResetAfter = 0, max(r.RetryAfter, block), max(r.ResetAfter, block)
		}
	}
	r, err = refusedForGood(r, err)
	d := Decision{a.rule.Name, a.rule.Shadow, r, err}
	if e.onDecision != nil {
		e.onDecision(d)
	}
	return d
}

// Peek tells how a take of 1 would fare.
func (a Account) Peek(ctx context.Context) (ratelimiter.Result, error) {
	return refusedForGood(a.Bucket.Peek(ctx))
}

// refusedForGood makes a denial of a limit of 0, which is how a file says "refuse these".
func refusedForGood(r ratelimiter.Result, err error) (ratelimiter.Result, error) {
	if r.Limit == 0 && errors.Is(err, ratelimiter.ErrCostTooLarge) {
		r.RetryAfter, err = algorithms.Never, nil
	}
	return r, err
}

// ErrNoRule is a name that no rule has.
var ErrNoRule = errors.New("no such rule")

// Account returns the allowance under a rule of a key or, failing that, of a client.
func (e *Engine) Account(name, key string, client web.Address) (Account, error) {
	p := e.plan.Load()
	i, ok := p.byName[name]
	if !ok {
		return Account{}, fmt.Errorf("%w: %.80q; ratelimiter check lists their names", ErrNoRule, name)
	}
	r := &p.rules[i]
	if key == "" && !client.IP().IsValid() && r.Key.Source != rulefile.Global {
		return Account{}, errors.New("this rule needs a key, or the address of a client")
	}
	return p.account(r, &Request{Caller: key, Message: addressOnly(client)}), nil
}

type addressOnly web.Address

func (addressOnly) Header(string) string        { return "" }
func (a addressOnly) Client(*Trust) web.Address { return web.Address(a) }
