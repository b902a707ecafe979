// Package pace turns a plain rate into a limiter.
package pace

import (
	"fmt"
	"math"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
)

// New returns an in-memory limiter that spaces each key's events evenly, with
// the first going at once. On a bad rate it panics in the name of caller.
func New(caller string, perSecond float64) *ratelimiter.BucketLimiter {
	if perSecond <= 0 || math.IsNaN(perSecond) {
		panic(fmt.Errorf("%s: rate must be above zero (math.Inf(1) means unlimited), got %v", caller, perSecond))
	}
	return ratelimiter.NewBucketLimiter(rate.NewLimiter(rate.Limit(perSecond), 1), 0, ratelimiter.NewInMemoryStorage())
}
