package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
)

func TestReportsAndRefundsCountWhileInDebt(t *testing.T) {
	for _, algorithm := range []string{"fixed_window", "token_bucket", "sliding_window_counter"} {
		run(t, decide.Options{}, "all_or_none: true\ndescriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 10, algorithm: "+algorithm+"}}]", func(s service) {
			for _, descriptor := range []string{"k=a 0", "k=a 20", "k=a 20", "k=a -5", "k=a -28"} {
				s.answer(request(descriptor))
			}
			assert.EqualValues(t, 3, s.answer(request("k=a 0")).GetStatuses()[0].GetLimitRemaining(), algorithm)
		})
	}
}
