package decide_test

import (
	"testing"
	"time"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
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

var everyAlgorithm = []string{"fixed_window", "token_bucket", "sliding_window_log", "sliding_window_counter"}

func (s service) allows(descriptors string) bool {
	return s.answer(request(descriptors)).GetOverallCode() == rls.RateLimitResponse_OK
}

func TestAlwaysChargeStopsResponsesThatAreAskedAtACostOfOne(t *testing.T) {
	for _, algorithm := range everyAlgorithm {
		for _, top := range []string{"", "all_or_none: true\n", "tolerance: 1%\n"} {
			run(t, decide.Options{}, top+"descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 10000, always_charge: true, algorithm: "+algorithm+"}}]", func(s service) {
				responses := 0
				for range 2000 {
					if s.allows("k=a") {
						responses++
						s.answer(request("k=a 4000"))
					}
				}
				assert.Equal(t, 3, responses, top+algorithm)
			})
		}
	}
}

func TestAlwaysChargeChargesOnceWhenAnotherLimitRefuses(t *testing.T) {
	const limits = `descriptors:
- {key: none, rate_limit: {unit: minute, requests_per_unit: 0}}
- {key: plain, rate_limit: {unit: minute, requests_per_unit: 10}}
- {key: always, rate_limit: {unit: minute, requests_per_unit: 10, always_charge: true}}
- {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 10, always_charge: true}}
`
	for _, c := range []struct{ top, refusal string }{{"", "none=a"}, {"all_or_none: true\n", "none=a"}, {"all_or_none: true\n", "none=a 0"}} {
		run(t, decide.Options{StopIncrementWhenOverLimit: true}, c.top+limits, func(s service) {
			s.expect(c.refusal+"; plain=a 4; always=a 4; trial=a 4", "OVER_LIMIT 0/60! 10/60 6/60 6/60")
			s.expect("plain=a; always=a; trial=a", "OK 9/60 5/60 5/60")
		})
	}
}

func TestARetryWaitsForTheDebtOfItsRefusal(t *testing.T) {
	for _, algorithm := range everyAlgorithm {
		run(t, decide.Options{}, "all_or_none: true\ndescriptors: [{key: k, rate_limit: {unit: minute, requests_per_unit: 10, always_charge: true, algorithm: "+algorithm+"}}]", func(s service) {
			assert.True(t, s.allows("k=a 8"), algorithm)
			time.Sleep(time.Second)
			refusal := s.answer(request("k=a 7")).GetStatuses()[0]
			assert.Equal(t, rls.RateLimitResponse_OVER_LIMIT, refusal.GetCode(), algorithm)
			time.Sleep(refusal.GetDurationUntilReset().AsDuration())
			assert.True(t, s.allows("k=a 7"), algorithm)
		})
	}
}
