package rules

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
)

// Bucket returns the allowance that the requests with this key spend under the named rule.
// Use it to show a key's usage with Peek, to unlock it with Reset, or to Block it.
//
// Write the key as in the file's overrides: an address for "ip", and commas between the values
// of a list. A "global" rule ignores it. The plan chooses the limit, as it does for a request;
// "" or an unknown plan means the rule's own. Call Bucket again after [Limiter.Update].
func (l *Limiter) Bucket(rule, key, plan string) (ratelimiter.Bucket, error) {
	charge, err := l.engine.Charge(engine.Account{Rule: rule, Key: key, Plan: plan, NoBackend: true})
	if err != nil {
		return ratelimiter.Bucket{}, fmt.Errorf("rules: %w", err)
	}
	return charge.Bucket, nil
}
