package server_test

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

const onePercent = "tolerance: 1%\n"

// scriptsFor returns how many scripts Redis runs for so many calls, made one at a time.
func scriptsFor(t *testing.T, redis *testserver.Server, client envoytest.Client, calls int, want rls.RateLimitResponse_Code) int {
	redis.Command("CONFIG RESETSTAT")
	for range calls {
		response, err := client(t.Context(), envoytest.Request("edge", "user=a"))
		require.NoError(t, err)
		require.Equal(t, want, response.GetOverallCode())
	}
	found := regexp.MustCompile(`evalsha:calls=(\d+)`).FindStringSubmatch(redis.Command("INFO commandstats"))
	require.NotNil(t, found)
	scripts, err := strconv.Atoi(found[1])
	require.NoError(t, err)
	return scripts
}

// countIn reads the count of user a with a new service, under a limit that shows all of it.
func countIn(t *testing.T, redis *testserver.Server) int {
	req := envoytest.Request("edge", "user=a")
	req.Descriptors[0].HitsAddend = wrapperspb.UInt64(0)
	response, err := start(t, limitOf("1000000"), "REDIS_URL="+redis.Addr).Client()(t.Context(), req)
	require.NoError(t, err)
	return 1_000_000 - int(response.GetStatuses()[0].GetLimitRemaining())
}

func TestAToleranceSparesRedis(t *testing.T) {
	for _, limit := range []string{"{unit", "{algorithm: token_bucket, unit"} {
		redis := testserver.Redis(t)
		client := start(t, onePercent+strings.Replace(limitOf("1000"), "{unit", limit, 1), "REDIS_URL="+redis.Addr).Client()
		scripts := scriptsFor(t, redis, client, 1000, rls.RateLimitResponse_OK)
		assert.Less(t, scripts, 300, limit)
		assert.LessOrEqual(t, scriptsFor(t, redis, client, 10, rls.RateLimitResponse_OVER_LIMIT), 11, "only the first refusal takes two round trips")
	}
}

func TestEachServiceAdmitsAtMostAShareTooMuch(t *testing.T) {
	for services, most := range map[int]int{1: 1000, 2: 1020} {
		redis := testserver.Redis(t)
		var fleet []instance
		var clients []envoytest.Client
		for i := range services {
			fleet = append(fleet, start(t, onePercent+limitOf("1000"), "REDIS_URL="+redis.Addr))
			clients = append(clients, fleet[i].Client())
		}
		passed := admitted(t, 1500, clients...)
		assert.GreaterOrEqual(t, passed, 1000)
		assert.LessOrEqual(t, passed, most)
		for _, s := range fleet {
			s.stop()
		}
		assert.Equal(t, 1500, countIn(t, redis), "refused calls count too")
	}
}

func TestAStopWritesWhatEachToleranceHasLeft(t *testing.T) {
	redis := testserver.Redis(t)
	s := start(t, onePercent+limitOf("100000"), "REDIS_URL="+redis.Addr)
	assert.Equal(t, 20, admitted(t, 20, s.Client()))
	s.Write("limits.yaml", "tolerance: 2%\n"+limitOf("100000"))
	s.await(s.Debug, "/rlconfig", "tolerance: 2% (a share of 2000)")
	assert.Equal(t, 30, admitted(t, 30, s.Client()))
	s.stop()
	assert.Equal(t, 50, countIn(t, redis))
}

func TestAToleranceChangesNoAnswerOfASingleService(t *testing.T) {
	const yaml = `domain: edge
descriptors:
- {key: user, rate_limit: &limit {unit: year, unit_multiplier: 90, requests_per_unit: 100}}
- {key: trial, shadow_mode: true, rate_limit: {<<: *limit, requests_per_unit: 50}}
- {key: exact, rate_limit: {<<: *limit, tolerance: 0%}}
`
	descriptors := []string{"user=a", "user=b", "user=c", "user=d", "trial=a", "trial=b", "exact=a"}
	for _, setting := range []string{"SHADOW_MODE=false", "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true"} {
		answers := func(yaml string) (all []string) {
			s := start(t, yaml, "REDIS_URL="+testserver.Redis(t).Addr, "USE_PROMETHEUS=true", setting)
			client, random := s.Client(), rand.New(rand.NewPCG(1, 2))
			for range 300 {
				req := envoytest.Request("edge")
				for range 1 + random.IntN(3) {
					d := envoytest.Request("edge", descriptors[random.IntN(len(descriptors))]).GetDescriptors()[0]
					d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(random.Uint64N(7)), random.IntN(15) == 0
					req.Descriptors = append(req.Descriptors, d)
				}
				response, err := client(t.Context(), req)
				require.NoError(t, err)
				answer := response.GetOverallCode().String()
				for _, status := range response.GetStatuses() {
					answer += " " + status.GetCode().String() + " " + strconv.Itoa(int(status.GetLimitRemaining()))
					answer += " " + strconv.Itoa(int(status.GetDurationUntilReset().GetSeconds()/1e8)) // the clock runs on between the two
				}
				all = append(all, answer)
			}
			stats := regexp.MustCompile(`(?m)^ratelimit_service_rate_limit_.*`).FindAllString(s.get(s.Metrics, "/metrics").Body, -1)
			require.NotEmpty(t, stats)
			return append(all, stats...)
		}
		assert.Equal(t, answers(yaml), answers("tolerance: 10%\n"+yaml), setting)
	}
}
