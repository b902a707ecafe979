package connectlimit

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// spend costs as many tokens as it is asked to, and fails to authenticate at 0.
func spend(ctx context.Context, _ connect.Spec, stream connect.ServerStream) error {
	var tokens wrapperspb.Int32Value
	if err := stream.Receive(&tokens); err != nil {
		return err
	}
	requestlimit.SetCost(ctx, "tokens", int(tokens.GetValue()))
	if tokens.GetValue() == 0 {
		return connect.NewError(connect.CodeUnauthenticated, "who are you?")
	}
	return stream.Send(&tokens)
}

func TestCallsWaitPayTheirRealCostAndAreBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := ratelimiter.NewBucketLimiter(algorithms.NewTokenBucket(100, time.Second, 0), time.Minute, ratelimiter.NewInMemoryStorage())
		defer tokens.Close()
		failures := ratelimiter.NewBucketLimiter(algorithms.NewSlidingWindowLog(2, time.Second), time.Minute, ratelimiter.NewInMemoryStorage())
		defer failures.Close()
		limit, err := Limit(tokens, failures)
		require.NoError(t, err)
		server, mux := connect.NewServer(limit), http.NewServeMux()
		server.Register(connect.Method{Spec: connect.Spec{Procedure: "/test.Tokens/Spend"}, Handler: spend})
		connecthttp.Mount(mux, server)

		call := func(tokens string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequest(http.MethodPost, "/test.Tokens/Spend", strings.NewReader(tokens)), httptest.NewRecorder()
			r.Header.Set("Content-Type", "application/json")
			mux.ServeHTTP(w, r)
			return w
		}
		began := time.Now()
		assert.Equal(t, []int{200, 401, 401}, []int{call("300").Code, call("0").Code, call("0").Code})
		assert.Equal(t, 3*time.Second, time.Since(began))
		time.Sleep(1500 * time.Millisecond)
		refusal := call("1")
		assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
		assert.Equal(t, "59", refusal.Header().Get("Retry-After"))
	})
}
