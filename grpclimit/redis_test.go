package grpclimit_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/grpclimit"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

func TestTwoServersShareTheirLimitsOnRedis(t *testing.T) {
	server := testserver.Redis(t)
	var clients [2]client
	var perPeer, places *ratelimiter.BucketLimiter
	for i := range clients {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
		t.Cleanup(func() { rdb.Close() })
		storage := redisstore.New(rdb, redisstore.Options{})
		open := func(name string, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
			return newLimiterWith(t, template, ratelimiter.Options{Storage: storage, Name: name, OnFailure: ratelimiter.FailClosed, Timeout: 2 * time.Second})
		}
		perPeer, places = open("peer", algorithms.NewSlidingWindowLog(500, time.Hour)), open("places", algorithms.NewInFlight(100, time.Minute))
		clients[i] = dial(t, serve(t, open("user", algorithms.NewSlidingWindowLog(10, time.Hour)), grpclimit.Options{
			Key:  grpclimit.Metadata("user"),
			Also: []grpclimit.Limit{{Limiter: perPeer, EachMessage: true}, {Limiter: places}},
		}).onLoopback())
	}

	assert.Equal(t, map[codes.Code]int{ok: 30, exhausted: 60}, burst(90, func(i int) error {
		return clients[i%2].with("user", strconv.Itoa(i%3)).chat("a b")
	}))
	assert.Equal(t, 500-30*3, remaining(t, perPeer, "127.0.0.1"), "the refused streams cost nothing")
	assert.Equal(t, 100, remaining(t, places, "127.0.0.1"))

	server.Kill()
	assert.EqualError(t, clients[0].with("user", "secret").say("a"), "rpc error: code = Unavailable desc = the rate limiter could not decide")
}
