package redisstore_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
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

func TestALoginThatNeverWorkedIsNoOutage(t *testing.T) {
	open, guarded := testserver.Redis(t), testserver.Redis(t)
	guarded.Command("CONFIG SET requirepass right")
	for name, client := range map[string]redis.UniversalClient{
		"wrong":       redis.NewClient(&redis.Options{Addr: guarded.Addr, Password: "hunter2"}),
		"missing":     redis.NewClient(&redis.Options{Addr: guarded.Addr}),
		"no user":     redis.NewClient(&redis.Options{Addr: guarded.Addr, Username: "nobody", Password: "hunter2"}),
		"database 99": redis.NewClient(&redis.Options{Addr: open.Addr, DB: 99}),
		"cluster":     redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{guarded.Addr}, Password: "hunter2"}),
	} {
		assert.ErrorIs(t, backend.Check(t.Context(), redisstore.New(client, redisstore.Options{})), errors.ErrUnsupported, name)
		b := process(t, client).GetOrAdd("key")
		for range 5 {
			r, err := b.Take(t.Context(), 1)
			require.ErrorIs(t, err, errors.ErrUnsupported, name)
			assert.False(t, r.Allowed, name)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestAPasswordThatChangesIsAnOutage(t *testing.T) {
	server := testserver.Redis(t)
	session := dial(t, server).(*redis.Client).Conn()
	defer session.Close()
	require.NoError(t, session.ConfigSet(t.Context(), "requirepass", "old").Err())
	b := process(t, redis.NewClient(&redis.Options{Addr: server.Addr, Password: "old"})).GetOrAdd("key")
	take(t, b, 1)
	require.NoError(t, session.ConfigSet(t.Context(), "requirepass", "new").Err())
	require.NoError(t, session.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
	for range 5 {
		assert.True(t, take(t, b, 1).Degraded)
	}
	require.NoError(t, session.ConfigSet(t.Context(), "requirepass", "old").Err())
	comesTo(t, b, 94)
}

// A scriptHook sees each script call before it is sent.
type scriptHook func(args []any)

func (scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h scriptHook) see(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if strings.HasPrefix(cmd.Name(), "eval") {
			h(cmd.Args())
		}
	}
}

func (h scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.see(cmd)
		return next(ctx, cmd)
	}
}

func (h scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.see(cmds...)
		return next(ctx, cmds)
	}
}

// Dragonfly's TIME moves in milliseconds. A script that is changed is never found by its hash, so each comes as text.
func TestExactOnACoarseClock(t *testing.T) {
	server := testserver.Redis(t)
	var coarsened atomic.Bool
	for _, template := range []ratelimiter.Limiter{algorithms.NewFixedWindow(3000, day), algorithms.NewSlidingWindowLog(3000, day)} {
		var fleet [2]ratelimiter.Bucket
		for i := range fleet {
			client := dial(t, server)
			client.AddHook(scriptHook(func(args []any) {
				if before, after, found := strings.Cut(args[1].(string), "call('TIME')"); found {
					args[1] = before + "call('TIME') time[2] = time[2] - time[2] % 1000" + after
					coarsened.Store(true)
				}
			}))
			fleet[i] = limiter(t, client, template).GetOrAdd("key")
		}
		assert.Equal(t, 3000, race(t, 4, 900, func(caller int) ratelimiter.Bucket { return fleet[caller%2] }))
	}
	assert.True(t, coarsened.Load())
}

func TestSeveralLimitsTakeOneRoundTripEvenNearTheirEnd(t *testing.T) {
	client := dial(t, testserver.Redis(t))
	s := redisstore.New(client, redisstore.Options{})
	var charges []ratelimiter.Charge
	for limit := 3; limit < 8; limit++ {
		l, err := ratelimiter.New(algorithms.NewFixedWindow(limit, day), ratelimiter.Options{Storage: s, Timeout: time.Minute})
		require.NoError(t, err)
		defer l.Close()
		charges = append(charges, ratelimiter.Charge{Bucket: l.GetOrAdd("key"), Cost: 1})
	}
	_, err := charges[0].Bucket.Peek(t.Context())
	require.NoError(t, err)
	trips := new(tripCounter)
	client.AddHook(trips)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i := range 5 {
		rs, err := ratelimiter.TakeAll(ctx, charges...)
		require.NoError(t, err)
		assert.Equal(t, i < 3, rs.Strictest().Allowed)
	}
	assert.EqualValues(t, 5, trips.Load())
}

// A tripCounter counts the round trips that have a limiter's keys.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) count(cmd redis.Cmder) {
	if args := cmd.Args(); cmd.Name() == "evalsha" && strings.Contains(args[3].(string), "fixed-window") {
		c.Add(1)
	}
}

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.count(cmd)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.count(cmds[0])
		return next(ctx, cmds)
	}
}

// The caller has just been answered, so it sends on its own goroutine.
func TestALoneCallerLeavesASilentServer(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr, 0)
	b := process(t, redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: time.Hour})).GetOrAdd("key")
	for range 20 {
		take(t, b, 1)
	}
	proxy.SetDelay(time.Minute)
	began := time.Now()
	r := take(t, b, 1)
	assert.True(t, r.Allowed && r.Degraded)
	assert.Equal(t, 79, r.Remaining)
	assert.Less(t, time.Since(began), 30*time.Second)
}

func TestTakesThatNeverGotAConnectionAreWrittenBack(t *testing.T) {
	server := testserver.Redis(t)
	server.Freeze()
	l := process(t, at(server.Addr))
	for i := range 10 {
		assert.True(t, take(t, l.GetOrAdd(strconv.Itoa(i%2)), 1).Degraded)
	}
	server.Thaw()
	comesTo(t, process(t, at(server.Addr)).GetOrAdd("0"), 95)
}
