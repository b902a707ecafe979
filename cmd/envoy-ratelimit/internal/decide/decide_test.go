package decide_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
)

// A service runs in a bubble, whose clock starts at midnight UTC on Saturday, 1 January 2000.
type service struct {
	*decide.Decider
	t    *testing.T
	opts decide.Options
}

func run(t *testing.T, opts decide.Options, yaml string, test func(service)) {
	synctest.Test(t, func(t *testing.T) {
		d, err := decide.New(ratelimiter.Options{Storage: ratelimiter.NewInMemoryStorage()}, opts)
		require.NoError(t, err)
		defer d.Close()
		s := service{d, t, opts}
		s.load(yaml)
		test(s)
	})
}

func (s service) load(yaml string) {
	c := &config.Config{Domains: map[string]*config.Domain{}}
	require.NoError(s.t, c.Add("f", []byte("domain: d\n"+yaml), s.opts.Config))
	require.NoError(s.t, s.SetConfig(c))
}

// request takes descriptors, each with an optional cost as in "user=a 5". A negative one is a refund.
func request(descriptors string) *rls.RateLimitRequest {
	req := envoytest.Request("d")
	for text := range strings.SplitSeq(descriptors, "; ") {
		entries, cost, hasCost := strings.Cut(text, " ")
		d := envoytest.Request("d", entries).GetDescriptors()[0]
		if hasCost {
			d.HitsAddend = wrapperspb.UInt64(0)
			cost, d.IsNegativeHits = strings.CutPrefix(cost, "-")
			_, _ = fmt.Sscan(cost, &d.HitsAddend.Value)
		}
		req.Descriptors = append(req.Descriptors, d)
	}
	return req
}

func (s service) answer(req *rls.RateLimitRequest) *rls.RateLimitResponse {
	response, err := s.Decide(s.t.Context(), req)
	require.NoError(s.t, err)
	return response
}

// expect takes the overall code, and then each status as remaining/reset, with a ! if it is over.
func (s service) expect(descriptors, want string) {
	s.t.Helper()
	assert.Equal(s.t, want, summary(s.answer(request(descriptors))), descriptors)
}

func summary(response *rls.RateLimitResponse) string {
	text := response.GetOverallCode().String()
	for _, s := range response.GetStatuses() {
		text += fmt.Sprintf(" %d/%d", s.GetLimitRemaining(), s.GetDurationUntilReset().GetSeconds())
		if s.GetCode() == rls.RateLimitResponse_OVER_LIMIT {
			text += "!"
		}
	}
	for _, h := range response.GetResponseHeadersToAdd() {
		text += " " + h.GetKey() + "=" + h.GetValue()
	}
	return text
}

const userAndPath = `descriptors:
- {key: user, rate_limit: {unit: minute, requests_per_unit: 2}}
- {key: path, rate_limit: {unit: second, unit_multiplier: 30, requests_per_unit: 10}}
`

func TestWindowsAreAlignedAndRefusalsAreCharged(t *testing.T) {
	run(t, decide.Options{}, userAndPath, func(s service) {
		time.Sleep(20500 * time.Millisecond)
		s.expect("user=a 2; path=p", "OK 0/40 9/10")
		s.expect("user=a 0", "OK 0/40")
		s.expect("user=a; path=p; other=x", "OVER_LIMIT 0/40! 8/10 0/0")
		s.expect("user=a 0", "OVER_LIMIT 0/40!")
		s.expect("user=b; user=b; user=b", "OVER_LIMIT 1/40 0/40 0/40!")

		s.load(strings.Replace(userAndPath, "unit: 2", "unit: 5", 1))
		s.expect("user=a", "OK 1/40")
		time.Sleep(39500 * time.Millisecond)
		s.expect("user=a; path=p", "OK 4/60 9/30")
	})
}

func TestARefundStopsAtZero(t *testing.T) {
	for _, algorithm := range []string{"fixed_window", "token_bucket", "sliding_window_counter"} {
		run(t, decide.Options{}, "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 10, algorithm: "+algorithm+"}}]", func(s service) {
			remaining := func(descriptor string) uint32 {
				return s.answer(request(descriptor)).GetStatuses()[0].GetLimitRemaining()
			}
			assert.EqualValues(t, 10, remaining("k=a -3"), algorithm)
			assert.EqualValues(t, 4, remaining("k=a 6"), algorithm)
			time.Sleep(time.Second)
			assert.EqualValues(t, 6, remaining("k=a -2"), algorithm)
			assert.EqualValues(t, 10, remaining("k=a -100"), algorithm)
			assert.EqualValues(t, 9, remaining("k=a"), algorithm)
		})
	}
}

func TestALogTakesNoRefund(t *testing.T) {
	run(t, decide.Options{}, "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 10, algorithm: sliding_window_log}}]", func(s service) {
		_, err := s.Decide(t.Context(), request("k=a -1"))
		assert.ErrorContains(t, err, "use another algorithm")
	})
}

var headers = decide.Options{Headers: decide.Headers{Enabled: true, Limit: "L", Remaining: "R", Reset: "T"}}

func TestATokenBucketSaysWhenARetryPasses(t *testing.T) {
	run(t, headers, "descriptors: [{key: k, rate_limit: {unit: minute, requests_per_unit: 6, algorithm: token_bucket, burst: 3}}]", func(s service) {
		s.expect("k=a 3", "OK 0/30 L=6 R=0 T=30")
		s.expect("k=a", "OVER_LIMIT 0/10! L=6 R=0 T=10 Retry-After=10")
		time.Sleep(10 * time.Second)
		s.expect("k=a", "OK 0/30 L=6 R=0 T=30")
		s.expect("k=b 4", "OVER_LIMIT 0/0! L=6 R=0 T=0")
	})
}

func TestRetryAfterIsTheLongestWait(t *testing.T) {
	run(t, headers, userAndPath, func(s service) {
		s.expect("user=a 2; path=p 10", "OK 0/60 0/30 L=2 R=0 T=60")
		s.expect("user=a; path=p", "OVER_LIMIT 0/60! 0/30! L=10 R=0 T=30 Retry-After=60")
		// The refusal has itself used up the user's window.
		s.expect("user=b 2; path=p", "OVER_LIMIT 0/60 0/30! L=10 R=0 T=30 Retry-After=60")
	})
}

func TestACostReportedAfterTheResponseIsNeverDropped(t *testing.T) {
	for _, limit := range []string{"", ", algorithm: token_bucket", ", algorithm: sliding_window_log", ", algorithm: sliding_window_counter"} {
		for _, top := range []string{"", "all_or_none: true\n"} {
			run(t, decide.Options{}, top+"descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 100"+limit+"}}]", func(s service) {
				for _, reported := range []string{"k=a 60", "k=a 600"} {
					assert.Equal(t, rls.RateLimitResponse_OK, s.answer(request("k=a 0")).GetOverallCode(), top+limit)
					s.answer(request(reported))
				}
				assert.Equal(t, rls.RateLimitResponse_OVER_LIMIT, s.answer(request("k=a 0")).GetOverallCode(), top+limit)
			})
		}
	}
}

func TestAStrayLookDoesNotMakeRefusalsCostForEver(t *testing.T) {
	run(t, decide.Options{}, "descriptors: [{key: k, rate_limit: {unit: minute, requests_per_unit: 2, algorithm: token_bucket}}]", func(s service) {
		s.expect("k=stray 0", "OK 2/0")
		s.expect("k=a", "OK 1/30")
		s.expect("k=a", "OK 0/60")
		for range 5 {
			s.expect("k=a", "OVER_LIMIT 0/30!")
		}
	})
}

func TestAllOrNone(t *testing.T) {
	run(t, decide.Options{}, "all_or_none: true\n"+userAndPath+"- {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}", func(s service) {
		s.expect("user=a; path=p; trial=t", "OK 1/60 9/30 0/60")
		s.expect("user=a 2; path=p", "OVER_LIMIT 0/60! 9/30")
		s.expect("user=a; path=p; trial=t", "OK 0/60 8/30 0/60")
		s.expect("user=a; path=p; trial=u", "OVER_LIMIT 0/60! 8/30 1/60")
	})
}

func TestQuotasRefuseOnlyWhenAllAreOver(t *testing.T) {
	for _, top := range []string{"", "all_or_none: true\n"} {
		run(t, decide.Options{Metadata: true}, top+`descriptors:
- {key: small, quota_mode: true, metadata: {pool: small, tags: {a: 1}}, rate_limit: {unit: minute, requests_per_unit: 1}}
- {key: large, quota_mode: true, metadata: {pool: large, tags: {b: 2}}, rate_limit: {unit: minute, requests_per_unit: 2}}
`, func(s service) {
			passed := func() any { return s.answer(request("small=a; large=a")).GetDynamicMetadata().AsMap()["metadata"] }
			assert.Equal(t, map[string]any{"pool": "small", "tags": map[string]any{"a": 1.0, "b": 2.0}}, passed())
			assert.Equal(t, map[string]any{"pool": "large", "tags": map[string]any{"b": 2.0}}, passed())
			s.expect("small=a; large=a", "OVER_LIMIT 0/60! 0/60!")
			s.expect("small=a; large=b", "OK 0/60! 1/60")
		})
	}
}

func TestCalendarMonths(t *testing.T) {
	const day = 86400
	yaml := `descriptors:
- {key: plain, rate_limit: {unit: month, requests_per_unit: 2}}
- {key: tokyo, rate_limit: {unit: month, requests_per_unit: 2, zone: Asia/Tokyo}}
- {key: week, rate_limit: {unit: week, requests_per_unit: 2}}
- {key: monday, rate_limit: {unit: week, requests_per_unit: 2, zone: UTC}}
`
	run(t, decide.Options{}, yaml, func(s service) {
		s.expect("plain=a; tokyo=a; week=a; monday=a", fmt.Sprintf("OK 1/%d 1/%d 1/%d 1/%d", 23*day, 31*day-9*3600, 5*day, 2*day))
	})
	run(t, decide.Options{Config: config.Options{CalendarMonths: true}}, yaml, func(s service) {
		s.expect("plain=a", fmt.Sprint("OK 1/", 31*day))
	})
}

func TestTheRequestsOwnLimit(t *testing.T) {
	run(t, decide.Options{}, userAndPath, func(s service) {
		req := request("user=a")
		own := &ratelimit.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 7, Unit: typev3.RateLimitUnit_MINUTE, UnitMultiplier: wrapperspb.UInt32(5)}
		req.GetDescriptors()[0].Limit = own
		assert.Equal(t, "OK 6/300", summary(s.answer(req)))
		own.Unit = typev3.RateLimitUnit_UNKNOWN
		_, err := s.Decide(t.Context(), req)
		assert.ErrorContains(t, err, "not a length of time")
	})
}

func TestACallHasAtMostAThousandDescriptors(t *testing.T) {
	run(t, decide.Options{}, userAndPath, func(s service) {
		thousand := "path=p" + strings.Repeat("; user=a", 999)
		_, err := s.Decide(t.Context(), request(thousand+"; user=b"))
		assert.ErrorContains(t, err, "at most 1000 descriptors")
		assert.EqualValues(t, 9, s.answer(request(thousand)).GetStatuses()[0].GetLimitRemaining())
	})
}

func TestValuesThatJoinAlikeCountApart(t *testing.T) {
	run(t, decide.Options{}, "descriptors: [{key: a, descriptors: [{key: b, rate_limit: {unit: minute, requests_per_unit: 1}}]}]", func(s service) {
		s.expect("a=1_b_2,b=3; a=1,b=2_b_3", "OK 0/60 0/60")
	})
}

func TestMetricsCountCostsUnderBoundedLabels(t *testing.T) {
	run(t, decide.Options{NearLimit: 0.8}, `descriptors:
- {key: user, descriptors: [{key: ip, value: 10.0.0.1, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 10}}]}
- {key: free, detailed_metric: true, rate_limit: {unlimited: true}}
- {key: id, detailed_metric: true, rate_limit: {unit: minute, requests_per_unit: 10}}
`, func(s service) {
		for _, cost := range []string{"7", "2", "4", "-1"} {
			s.answer(request("user=secret,ip=10.0.0.1 " + cost))
		}
		s.answer(request("free=a")) // which has no series
		for i := range 10_050 {
			s.answer(request(fmt.Sprint("id=\xff", i)))
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(s.Metrics)
		families, err := registry.Gather()
		require.NoError(t, err)
		got := map[string]int{}
		for _, family := range families[1:] { // after global_shadow_mode
			assert.Len(t, family.GetMetric(), 10_002)
			for _, m := range family.GetMetric() {
				name := strings.TrimPrefix(family.GetName(), "ratelimit_service_rate_limit_")
				for _, label := range m.GetLabel() {
					name += " " + label.GetValue()
				}
				got[name] = int(m.GetCounter().GetValue())
			}
		}
		for stat, want := range map[string]int{"total_hits": 13, "within_limit": 9, "near_limit": 2, "over_limit": 3, "shadow_mode": 3, "total_negative_hits": 1} {
			assert.Equal(t, want, got[stat+" d user ip_10_0_0_1"], stat)
		}
		assert.Equal(t, 1, got["total_hits d id_9999"])
		assert.Equal(t, 50, got["total_hits d id"])
	})
}
