package server_test

import (
	"context"
	"strings"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestDebtsAndRefundsAreAnsweredInTimeAndWrittenLater(t *testing.T) {
	for range 4 { // on a busy machine a quick answer can be late too
		if settlesInTime(t) {
			return
		}
	}
	t.Error("an answer was late each time, so Envoy would let the request through")
}

func settlesInTime(t *testing.T) bool {
	late := false
	const deadline = 280 * time.Millisecond // enough for one round trip, but not for two
	ask := func(client envoytest.Client, deadline time.Duration, cost int) *rls.RateLimitResponse {
		req := envoytest.Request("edge", "user=a")
		req.Descriptors[0].HitsAddend, req.Descriptors[0].IsNegativeHits = wrapperspb.UInt64(uint64(max(cost, -cost))), cost < 0
		ctx, stop := context.WithTimeout(t.Context(), deadline)
		defer stop()
		response, err := client(ctx, req)
		if status.Code(err) == codes.DeadlineExceeded {
			late = true
		} else {
			require.NoError(t, err)
		}
		return response
	}
	yaml := strings.Replace(limitOf("100"), "unit: year, unit_multiplier: 90", "unit: year, algorithm: token_bucket", 1)
	redis := testserver.Redis(t)
	proxy := testserver.NewProxy(t, redis.Addr, 0)
	s := start(t, yaml, "REDIS_URL="+proxy.Addr)
	client := s.Client()
	ask(client, time.Minute, 0)
	ask(client, time.Minute, 90)

	proxy.SetDelay(150 * time.Millisecond)
	report := ask(client, deadline, 30)
	ask(client, deadline, -50)
	if s.stop(); late {
		return false
	}
	assert.Equal(t, rls.RateLimitResponse_OVER_LIMIT, report.GetOverallCode())
	assert.EqualValues(t, 30, ask(start(t, yaml, "REDIS_URL="+redis.Addr).Client(), time.Minute, 0).GetStatuses()[0].GetLimitRemaining())
	return true
}
