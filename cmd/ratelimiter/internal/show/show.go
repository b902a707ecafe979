// Package show looks up one key or address under every rule that could apply to it.
package show

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A Request is the body of POST /v1/show.
type Request struct {
	Key  string `json:"key"` // or an address
	Plan string `json:"plan,omitempty"`
}

// A Report is the answer to it. Its JSON form is a promise to users' scripts.
type Report struct {
	Usage []Usage `json:"usage"` // in the order of the rules

	// NotShown are the rules whose key has more parts than were given.
	NotShown []string `json:"notShown,omitempty"`
}

// Usage is that of one allowance.
type Usage struct {
	Rule   string `json:"rule"`
	Plan   string `json:"plan,omitempty"`   // whose limit this is; "" is the rule's own, or an override
	NoPlan bool   `json:"noPlan,omitempty"` // the rule has plans, and this is its limit for a key without one
	Shadow bool   `json:"shadow,omitempty"`

	Used  int    `json:"used"`
	Limit int    `json:"limit"`
	Per   string `json:"per,omitempty"`  // absent for a limit on requests in flight
	Rate  string `json:"rate,omitempty"` // such as "7 per hour", if Limit is a burst

	ResetAt      time.Time `json:"resetAt,omitzero"` // when the whole allowance is back
	BlockedUntil time.Time `json:"blockedUntil,omitzero"`
	Refused      bool      `json:"refused"`            // a request now would be, at the rule's usual cost
	MaxCost      *int      `json:"maxCost,omitempty"`  // what remains, if that is enough for the usual cost but not for all the rule's costs
	Degraded     bool      `json:"degraded,omitempty"` // the storage is down, so this is only what one instance knows
	Error        string    `json:"error,omitempty"`

	Reset engine.Account `json:"reset"` // the body of the call to /v1/reset
}

// IsInUse is true if there is anything to reset, or may be.
func (u *Usage) IsInUse() bool { return u.Used > 0 || !u.BlockedUntil.IsZero() || u.Error != "" }

// ErrFingerprint is a key as top and the log show a credential.
var ErrFingerprint = errors.New("that is only the fingerprint of a key; give the key itself, or reset it by the id that ratelimiter top shows")

// IsFingerprint reports whether a key has that form. It can still be a backend's own.
var IsFingerprint = regexp.MustCompile(`^sha256:[0-9a-f]{8}$`).MatchString

// Look reads the storage, so its report holds for all the instances that share one.
func Look(ctx context.Context, rules *engine.Engine, req Request) (Report, error) {
	if req.Key == "" {
		return Report{}, errors.New(`key is missing; give a key or an address, as in {"key": "alice"}`)
	}
	accounts, notShown := rules.Accounts(req.Key)
	hasPlan := func(a engine.Candidate) (has bool) {
		if rule := rules.Rule(a.Rule); rule != nil {
			_, has = rule.Plans[req.Plan]
		}
		return has
	}
	if req.Plan != "" && !slices.ContainsFunc(accounts, hasPlan) {
		return Report{}, fmt.Errorf("no rule has the plan %.40q; ratelimiter check lists the plans", req.Plan)
	}
	found := make([][]Usage, len(accounts))
	var lookups errgroup.Group
	lookups.SetLimit(64) // a shared storage takes them in batches
	for i, a := range accounts {
		lookups.Go(func() error {
			a.Plan = req.Plan
			found[i] = Account(ctx, rules, a.Account)
			if a.IsFallback {
				found[i] = slices.DeleteFunc(found[i], func(u Usage) bool { return !u.IsInUse() })
			}
			return ctx.Err()
		})
	}
	err := lookups.Wait()
	report := Report{Usage: append([]Usage{}, slices.Concat(found...)...), NotShown: notShown}
	if IsFingerprint(req.Key) && !slices.ContainsFunc(report.Usage, func(u Usage) bool { return u.IsInUse() && u.Reset.Key != "" }) {
		err = ErrFingerprint
	}
	return report, err
}

// Account returns the usage of one account. The storage does not know a key's plan. So unless
// the account names one, there is also a row for each plan whose limit some of its usage counts against.
func Account(ctx context.Context, rules *engine.Engine, a engine.Account) (all []Usage) {
	rule := rules.Rule(a.Rule)
	if rule == nil { // a reload has just removed it
		return nil
	}
	plans := []string{a.Plan}
	if a.Plan == "" {
		plans = append(plans, slices.Sorted(maps.Keys(rule.Plans))...)
	}
	for _, a.Plan = range plans {
		u := usageOf(ctx, rules, rule, a)
		isNews := len(all) == 0 || u.Used > 0 && (u.Limit != all[0].Limit || u.Per != all[0].Per)
		if isNews {
			all = append(all, u)
		}
	}
	return all
}

func usageOf(ctx context.Context, rules *engine.Engine, rule *rulefile.Rule, a engine.Account) Usage {
	u := Usage{Rule: rule.Name, Shadow: rule.Shadow, Reset: engine.Account{Rule: a.Rule, Key: a.Key, Address: a.Address}}
	c, quota, err := rules.ChargeAndQuota(a)
	if planned, hasPlan := rule.Plans[a.Plan]; hasPlan && quota == planned { // or else an override has replaced it
		u.Plan = a.Plan
	}
	u.NoPlan = rule.Plans != nil && u.Plan == "" && quota == rule.Quota
	var r ratelimiter.Result
	if err == nil {
		r, err = engine.Peek(ctx, &c)
	}
	var blockedFor time.Duration
	if err == nil && r.Blocked {
		blockedFor, err = c.Bucket.BlockedFor(ctx)
	}
	if err != nil {
		u.Error, u.Degraded = err.Error(), errors.Is(err, ratelimiter.ErrStorage)
		return u
	}
	u.Used, u.Limit, u.Degraded, u.Refused = r.Used, r.Limit, r.Degraded, r.Blocked || r.Remaining < c.Cost
	if !u.Refused && slices.ContainsFunc(rule.Costs, func(c rulefile.Cost) bool { return c.Cost > r.Remaining }) {
		u.MaxCost = &r.Remaining
	}
	if !rule.InFlight() {
		u.Per, u.ResetAt = rulefile.FormatDuration(quota.Per), after(r.ResetAfter)
	}
	if r.Limit != quota.Limit { // a burst, which comes back in another time
		u.Rate = fmt.Sprint(quota.Limit, " per ", strings.TrimPrefix(u.Per, "1 "))
		u.Per = rulefile.FormatDuration(r.Per.Round(time.Millisecond))
	}
	u.BlockedUntil = after(blockedFor)
	return u
}

// after returns the zero Time for now, and for never.
func after(d time.Duration) time.Time {
	if d == 0 || d == algorithms.Never {
		return time.Time{}
	}
	return time.Now().Add(d + time.Second - 1).Truncate(time.Second).UTC()
}
