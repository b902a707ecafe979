package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// An Account names one key's allowance under one rule, for a caller that has no request.
type Account struct {
	Rule    string `json:"rule"`
	Key     string `json:"key,omitempty"`
	Address string `json:"address,omitempty"` // of a client that is limited by it
	Plan    string `json:"plan,omitempty"`

	// NoBackend means that no backend gives keys, so that a rule without a key goes by the client's address.
	NoBackend bool `json:"-"`
}

// ErrNoRule is a name that no rule has.
var ErrNoRule = errors.New("no such rule")

// Rule returns the rule in force that has that name, or nil.
func (e *Engine) Rule(name string) *rulefile.Rule {
	if r := e.set.Load().byName[name]; r != nil {
		return r.Rule
	}
	return nil
}

// A Candidate is an account that a key or an address may have.
type Candidate struct {
	Account

	// IsFallback means that only a request which lacks the rule's own kind of key is charged to it.
	IsFallback bool
}

// Accounts returns those that a key or an address may have under each rule. It also
// names the rules whose key has more parts than that.
func (e *Engine) Accounts(key string) (all []Candidate, needMoreParts []string) {
	set := e.set.Load()
	client, isAddress := rulefile.ParseClient(key, set.Clients)
	for i := range set.rules {
		r := &set.rules[i]
		byKey, byAddress := Account{Rule: r.Name, Key: key}, Account{Rule: r.Name, Address: key}
		hasAllParts := strings.Count(key, ",")+1 >= len(r.Key.Parts)
		switch {
		case r.Key.Is(rulefile.Global):
			all = append(all, Candidate{Rule: r.Name})
		case isAddress && (r.Key.Is(rulefile.IP) || r.Key.Is(rulefile.Caller)):
			all = append(all, Candidate{Account: byAddress})
			if r.Key.Is(rulefile.Caller) && key != set.Clients.Key(client) { // as a backend may spell it
				all = append(all, Candidate{byKey, true})
			}
		case isAddress:
			all = append(all, Candidate{byAddress, true}, Candidate{byKey, true})
		default:
			all = append(all, Candidate{byKey, r.Key.Is(rulefile.IP) || !hasAllParts})
		}
		if !hasAllParts {
			needMoreParts = append(needMoreParts, r.Name)
		}
	}
	return all, needMoreParts
}

// Charge returns what a request would owe the account, at the rule's usual cost.
func (e *Engine) Charge(a Account) (requestlimit.Charge, error) {
	c, _, err := e.ChargeAndQuota(a)
	return c, err
}

// ChargeAndQuota also returns the account's quota.
func (e *Engine) ChargeAndQuota(a Account) (c requestlimit.Charge, quota algorithms.Quota, err error) {
	set := e.set.Load()
	r := set.byName[a.Rule]
	if a.NoBackend && r != nil && r.Key.Is(rulefile.Caller) {
		a.Key, a.Address = "", a.Key
	}
	client, isAddress := rulefile.ParseClient(a.Address, set.Clients)
	switch {
	case a.Address != "" && (!isAddress || a.Key != ""):
		return c, quota, errors.New(`give either a key, or an address such as "192.0.2.7"`)
	case r == nil:
		return c, quota, fmt.Errorf("%w: %.80q; ratelimiter check lists their names", ErrNoRule, a.Rule)
	case a.Key == "" && a.Address == "" && !r.Key.Is(rulefile.Global):
		return c, quota, errors.New("this rule needs a key, or the address of a client")
	}
	q := reader{Request: &Request{Caller: a.Key, Message: addressOnly(client)}, set: set, plan: a.Plan, planRead: true}
	keys, _ := q.keys(nil, r) // only a request's own values can be in error
	key := keys[0]
	// A single value for a list is the caller's key that stands in when a request lacks a part.
	if len(r.Key.Parts) > 1 && strings.Contains(a.Key, ",") {
		if key, err = r.Key.Parse(a.Key, set.Clients); err != nil && !errors.Is(err, rulefile.ErrNoAddress) {
			return c, quota, err
		}
	}
	quota = q.charge(&c, r, key)
	c.Cost = r.Cost
	if p := c.Policy; p.Count != nil { // there will be no outcome, so it is going over that blocks
		c.Policy = &requestlimit.Policy{Name: p.Name, Block: p.Block, MaxBlock: p.MaxBlock, OnBlock: p.OnBlock, Wait: p.Wait, Shadow: p.Shadow}
	}
	return c, quota, nil
}

// ChargeByKey finds an allowance again by the Key of an earlier charge. It reports false if a reload
// has removed the rule, or changed it so that its keys start afresh.
func (e *Engine) ChargeByKey(rule, key string) (requestlimit.Charge, bool) {
	r := e.set.Load().byName[rule]
	if r == nil || !strings.HasPrefix(key, r.prefix) {
		return requestlimit.Charge{}, false
	}
	return requestlimit.Charge{Policy: r.policy, Key: key, Bucket: r.limiter.GetOrAdd(key).WithQuota(r.Quota), Cost: r.Cost}, true
}

type addressOnly web.Address

func (addressOnly) Lines(string) []string               { return nil }
func (addressOnly) BodyValues(string) ([]string, error) { return nil, nil }
func (a addressOnly) Client(*Trust) web.Address         { return web.Address(a) }
func (addressOnly) Trusted(*Trust) bool                 { return true }

// TakeAll makes the charges as it would a request's.
func (e *Engine) TakeAll(ctx context.Context, charges []requestlimit.Charge) (d requestlimit.Decision, err error) {
	d = e.decide(ctx, e.set.Load(), charges)
	for i := range charges {
		c := &charges[i]
		c.Result, c.Err = zeroLimitRefuses(c.Result, c.Err)
		if c.Err != nil && !c.Policy.Shadow {
			err = c.Err
		}
	}
	return d, err
}

// Block blocks the key of a charge for an operator, whether or not it has gone over.
func (e *Engine) Block(ctx context.Context, c *requestlimit.Charge, d time.Duration) error {
	err := c.Bucket.Block(ctx, d)
	if err == nil || e.Keeps(err) {
		e.blocked(c.Policy.Name, c.Key, d, true)
	}
	return err
}

// Keeps reports whether a block or a settlement that failed with err holds in this process, to be written after the outage.
func (e *Engine) Keeps(err error) bool {
	return errors.Is(err, ratelimiter.ErrStorage) && e.OnFailure() == ratelimiter.FailLocal
}

// Peek tells how a take of 1 would fare.
func Peek(ctx context.Context, c *requestlimit.Charge) (ratelimiter.Result, error) {
	return zeroLimitRefuses(c.Bucket.Peek(ctx))
}

// zeroLimitRefuses leaves any other cost that never fits as the caller's error.
func zeroLimitRefuses(r ratelimiter.Result, err error) (ratelimiter.Result, error) {
	if r.Limit == 0 {
		return denyIfNeverFits(r, err)
	}
	return r, err
}
