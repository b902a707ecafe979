package redisstore_test

import (
	"context"
	"errors"
	"hash/crc32"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// firstKeyRouter sends each script to the server of its first key, as Envoy's proxy does.
type firstKeyRouter []redis.UniversalClient

func (firstKeyRouter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r firstKeyRouter) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		key := cmd.Args()[3].(string)
		return r[crc32.ChecksumIEEE([]byte(key))%uint32(len(r))].Process(ctx, cmd)
	}
}

func (r firstKeyRouter) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			_ = r.ProcessHook(nil)(ctx, cmd) // each has its own error
		}
		return nil
	}
}

func TestAProxyThatRoutesByTheFirstKey(t *testing.T) {
	servers := []*testserver.Server{testserver.Redis(t), testserver.Redis(t), testserver.Redis(t)}
	proxy := dial(t, servers[0])
	proxy.AddHook(firstKeyRouter{dial(t, servers[0]), dial(t, servers[1]), dial(t, servers[2])})
	l := limiter(t, proxy, algorithms.NewFixedWindow(50, day))
	assert.Equal(t, 32*50, race(t, 32, 200, func(caller int) ratelimiter.Bucket { return l.GetOrAdd(strconv.Itoa(caller)) }))
	keys := 0
	for _, server := range servers {
		keys += len(dial(t, server).Keys(t.Context(), "rl:fixed*").Val())
	}
	assert.Equal(t, 32, keys)
}

func TestOneServerGetsManyKeysInACall(t *testing.T) {
	server := testserver.Redis(t)
	client := dial(t, server)
	l := limiter(t, client, algorithms.NewFixedWindow(1e6, day))
	assert.Eventually(t, func() bool {
		server.Command("CONFIG RESETSTAT")
		race(t, 64, 20, func(caller int) ratelimiter.Bucket { return l.GetOrAdd(strconv.Itoa(caller)) })
		scripts, _ := strconv.Atoi(regexp.MustCompile(`cmdstat_time:calls=(\d+)`).FindStringSubmatch(server.Command("INFO commandstats"))[1])
		return scripts < 64*20/2
	}, 10*time.Second, time.Millisecond)
	assert.Empty(t, client.Keys(t.Context(), "rl:check*").Val())
}

// userOfTheManual returns a client whose user has the manual's ACL, less one command.
func userOfTheManual(t *testing.T, server *testserver.Server, without string) *redis.Client {
	manual, err := os.ReadFile("../../docs/storages.md")
	require.NoError(t, err)
	rule := regexp.MustCompile(`ACL SETUSER limiter .*`).FindString(string(manual))
	server.Command(strings.Replace(rule, "limiter", "limiter reset", 1) + " -" + without)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "limiter", Password: "PASSWORD"})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestTheManualsACLIsEnoughAndAllNeeded(t *testing.T) {
	server := testserver.Redis(t)
	client := userOfTheManual(t, server, "flushall")
	require.NoError(t, backend.Check(t.Context(), redisstore.New(client, redisstore.Options{})))
	l := limiter(t, client, algorithms.NewSlidingWindowLog(300, day))
	assert.Equal(t, 4*300, race(t, 4, 400, func(caller int) ratelimiter.Bucket { return l.GetOrAdd(strconv.Itoa(caller)) }))
	require.NoError(t, l.GetOrAdd("0").Block(t.Context(), algorithms.Never))
	require.NoError(t, l.GetOrAdd("0").Reset(t.Context()))
	assert.NotContains(t, server.Command("ACL LOG"), "lua")

	for command := range strings.FieldsSeq("eval evalsha time get mget getrange exists set append pttl pexpire persist del") {
		err := backend.Check(t.Context(), redisstore.New(userOfTheManual(t, server, command), redisstore.Options{}))
		assert.ErrorIs(t, err, errors.ErrUnsupported, command)
		assert.ErrorContains(t, err, "+"+command)
	}
}

func TestAMissingRightIsNoOutage(t *testing.T) {
	var reported error
	l, err := ratelimiter.New(algorithms.NewFixedWindow(5, day), ratelimiter.Options{
		Storage: redisstore.New(userOfTheManual(t, testserver.Redis(t), "time"), redisstore.Options{}), Timeout: time.Minute, OnError: func(err error) { reported = err },
	})
	require.NoError(t, err)
	defer l.Close()
	for range 5 {
		r, err := l.GetOrAdd("key").Take(t.Context(), 1)
		assert.False(t, r.Allowed || r.Degraded)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.NotErrorIs(t, err, ratelimiter.ErrStorage)
		assert.ErrorContains(t, reported, "+time")
	}
}
