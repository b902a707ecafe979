package decide_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
)

func TestALimitKeepsItsCountWhenItsToleranceChanges(t *testing.T) {
	const limits = `
descriptors:
- {key: window, rate_limit: {unit: minute, requests_per_unit: 60}}
- {key: bucket, rate_limit: {unit: minute, requests_per_unit: 60, algorithm: token_bucket}}
`
	run(t, decide.Options{}, limits, func(s service) {
		s.expect("window=a; bucket=a", "OK 59/60 59/1")
		s.load("tolerance: 10%" + limits)
		s.expect("window=a; bucket=a", "OK 58/60 58/2")
		s.load("tolerance: 20%" + limits)
		s.expect("window=a; bucket=a", "OK 57/60 57/3")
		s.load(limits)
		s.expect("window=a; bucket=a", "OK 56/60 56/4")
	})
}
