// Package quotalimiter makes limiters for rules that each bring their own quota, with WithQuota.
package quotalimiter

import (
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
)

// New returns such a limiter.
func New(algorithm algorithms.Algorithm, opts ratelimiter.Options) (*ratelimiter.BucketLimiter, error) {
	// No key is held to this quota, but its Per is part of every stored key.
	template, err := algorithms.New(algorithm, algorithms.Quota{Limit: 1, Per: time.Second})
	if err != nil {
		return nil, err
	}
	return ratelimiter.New(template, opts)
}
