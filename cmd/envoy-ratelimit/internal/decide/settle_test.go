package decide_test

import (
	"testing"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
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

func TestAReportUnderTheRequestsOwnLimitIsNotDropped(t *testing.T) {
	run(t, decide.Options{}, "all_or_none: true", func(s service) {
		ask := func(descriptor string) string {
			req := request(descriptor)
			req.GetDescriptors()[0].Limit = &ratelimit.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 5, Unit: typev3.RateLimitUnit_MINUTE}
			return summary(s.answer(req))
		}
		ask("k=a 60")
		assert.Equal(t, "OK 5/60", ask("k=a 0"), "before any look, a refusal is free")
		ask("k=a 60")
		assert.Equal(t, "OVER_LIMIT 0/60!", ask("k=a 0"))
	})
}
