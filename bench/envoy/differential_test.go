package envoy

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// A generator makes files and calls from so few words that they often meet. It keeps to
// what the pinned version of the original has, and to windows that end only at midnight.
type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) descriptors(indent string) (yaml string) {
	seen := map[string]bool{}
	for range 2 + g.IntN(6) {
		key, value := pick(g, "a", "b"), pick(g, "", "", "x", "y", "xy", "x*", "xy*", "*", "7")
		if seen[key+value] {
			continue
		}
		seen[key+value] = true
		yaml += fmt.Sprintf("%s- key: %s\n%[1]s  value: %[3]q\n", indent, key, value)
		for _, flag := range []string{"shadow_mode", "detailed_metric", "value_to_metric", "share_threshold"} {
			if g.oneIn(5) && (flag != "share_threshold" || strings.HasSuffix(value, "*")) {
				yaml += indent + "  " + flag + ": true\n"
			}
		}
		if !g.oneIn(6) {
			yaml += indent + "  rate_limit: {" + g.limit() + "}\n"
		}
		if len(indent) < 4 && g.oneIn(2) {
			yaml += indent + "  descriptors:\n" + g.descriptors(indent+"  ")
		}
	}
	return yaml
}

func (g generator) limit() string {
	limit := fmt.Sprintf("unit: %s, requests_per_unit: %d", pick(g, "day", "DAY", "week", "month", "Year"), pick(g, 0, 1, 3, 10, 30, 4294967295))
	if g.oneIn(10) {
		limit = "unlimited: true"
	}
	name := g.IntN(6)
	if name < 3 {
		limit += fmt.Sprint(", name: n", name)
	}
	if g.oneIn(4) {
		limit += fmt.Sprintf(", replaces: [{name: n%d}]", (name+1)%3)
	}
	return limit
}

func (g generator) request(domains int) *rls.RateLimitRequest {
	var descriptors []string
	for range pick(g, 0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 6) {
		var entries []string
		for range pick(g, 1, 1, 1, 2, 2, 3, 4) {
			entries = append(entries, pick(g, "a", "a", "b", "b", "c")+"="+pick(g, "x", "x", "y", "xy", "xyz", "X", "7", "", "x*"))
		}
		descriptors = append(descriptors, strings.Join(entries, ","))
	}
	req := envoytest.Request(fmt.Sprint("d", g.IntN(domains+1)), descriptors...) // one is unknown
	if g.oneIn(100) {
		req.Domain = ""
	}
	req.HitsAddend = pick[uint32](g, 0, 0, 0, 1, 2, 5)
	for _, d := range req.GetDescriptors() {
		if g.oneIn(5) {
			d.HitsAddend = wrapperspb.UInt64(pick[uint64](g, 0, 0, 1, 3, 1000))
		}
		if g.oneIn(10) {
			// The original would count two units together on a day on which both windows begin.
			unit := pick(g, typev3.RateLimitUnit_DAY, typev3.RateLimitUnit_MONTH)
			d.Limit, d.Entries[0].Key = &ratelimit.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: pick[uint32](g, 0, 2, 9), Unit: unit}, unit.String()
		} else if g.oneIn(50) {
			d.Entries = nil
		}
	}
	return req
}

// withoutDifferences removes from our answer those that the manual lists, and a second that began between the two calls.
func withoutDifferences(ours, theirs *rls.RateLimitResponse, secondsApart int64) {
	ours.ResponseHeadersToAdd = slices.DeleteFunc(ours.ResponseHeadersToAdd, func(h *core.HeaderValue) bool { return h.GetKey() == "Retry-After" })
	delete(theirs.GetDynamicMetadata().GetFields(), "quotaModeEnabled") // which its later versions have dropped
	// In the original, the spaces in a limit's text are single or double, depending on its build.
	for _, descriptor := range theirs.GetDynamicMetadata().GetFields()["descriptors"].GetListValue().GetValues() {
		fields := descriptor.GetStructValue().GetFields()
		if limit := fields["limit"]; limit != nil {
			fields["limit"] = structpb.NewStringValue(strings.ReplaceAll(limit.GetStringValue(), "  ", " "))
		}
	}
	if secondsApart == 0 {
		return
	}
	for _, response := range []*rls.RateLimitResponse{ours, theirs} {
		for _, s := range response.GetStatuses() {
			s.DurationUntilReset = nil
		}
		response.ResponseHeadersToAdd = slices.DeleteFunc(response.ResponseHeadersToAdd, func(h *core.HeaderValue) bool { return h.GetKey() == "RateLimit-Reset" })
	}
}

func TestEveryAnswerIsTheOriginals(t *testing.T) {
	const domains, calls = 12, 3000
	testserver.Require(t, "redis-server")
	ours, original := build(t, "original")
	for seed, environ := range [][]string{
		{},
		{"LIMIT_RESPONSE_HEADERS_ENABLED=true", "RESPONSE_DYNAMIC_METADATA=true"},
		{"SHADOW_MODE=true", "LIMIT_RESPONSE_HEADERS_ENABLED=true", "LIMIT_LIMIT_HEADER=X-Limit", "CACHE_KEY_PREFIX=p"},
		{"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true"},
		{"BACKEND_TYPE=memory", "LIMIT_RESPONSE_HEADERS_ENABLED=true"},
	} {
		t.Run(strings.Join(environ, " "), func(t *testing.T) {
			g, redis := generator{rand.New(rand.NewPCG(uint64(seed), 1))}, "REDIS_URL="+testserver.Redis(t).Addr
			a := envoytest.New(t, "domain: empty", append(environ, redis)...)
			b := envoytest.New(t, "domain: empty", append(environ, redis, "BACKEND_TYPE=redis")...)
			files := map[string]string{}
			for i := range domains {
				domain := fmt.Sprint("d", i)
				files[domain] = "domain: " + domain + "\ndescriptors:\n" + g.descriptors("")
				a.Write(domain+".yaml", files[domain])
				b.Write(domain+".yaml", files[domain])
			}
			askOurs, askOriginal := a.Start(ours).Client(), b.Start(original).Client()

			day, refused := time.Now().UTC().Day(), 0
			for i := range calls {
				req, began := g.request(domains), time.Now()
				got, ourErr := askOurs(t.Context(), req)
				want, theirErr := askOriginal(t.Context(), req)
				if time.Now().UTC().Day() != day {
					t.Skip("midnight passed, which is not the same moment for both")
				}
				require.Equal(t, status.Convert(theirErr).String(), status.Convert(ourErr).String(), "call %d: %v", i, req)
				if theirErr != nil {
					continue
				}
				withoutDifferences(got, want, time.Now().Unix()-began.Unix())
				if !proto.Equal(want, got) {
					require.Equal(t, prototext.Format(want), prototext.Format(got), "call %d: %v\n%s", i, req, files[req.GetDomain()])
				}
				if slices.ContainsFunc(want.GetStatuses(), func(s *rls.RateLimitResponse_DescriptorStatus) bool {
					return s.GetCode() == rls.RateLimitResponse_OVER_LIMIT
				}) {
					refused++
				}
			}
			require.InDelta(t, calls/2, refused, calls*0.4, "the calls must try both answers")
		})
	}
}

func TestAWatchedRootAndItsMetricsAreTheOriginals(t *testing.T) {
	testserver.Require(t, "redis-server")
	ours, original := build(t, "original")
	for _, binary := range []string{ours, original} {
		s := envoytest.New(t, "", "REDIS_URL="+testserver.Redis(t).Addr, "RUNTIME_WATCH_ROOT=true", "LOG_FORMAT=console",
			"SHADOW_MODE=true", "USE_PROMETHEUS=true", "STATS_FLUSH_INTERVAL=100ms")
		s.Write("../config.yaml", "{domain: edge, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 0}}]}")
		require.NoError(t, os.RemoveAll(s.Dir))
		ask := s.Start(binary).Client()
		for _, domain := range []string{"edge", "my-egde"} {
			_, err := ask(t.Context(), envoytest.Request(domain, "user=a", "user=b"))
			require.NoError(t, err)
		}
		var metrics string
		require.True(t, servicetest.Eventually(func() bool {
			metrics = servicetest.Ask(t, "GET", "http://"+s.Metrics+"/metrics", "").Body
			return strings.Contains(metrics, "\nratelimit_service_global_shadow_mode 1\n") &&
				strings.Contains(metrics, "\nratelimit_service_rate_limit_my_egde_domain_not_found 2\n")
		}), "%s\n%s", binary, metrics)
	}
}
