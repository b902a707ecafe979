package redisstore_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// process has default settings, and a limit of 100 an hour.
func process(t *testing.T, client redis.UniversalClient) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(algorithms.NewFixedWindow(100, time.Hour), ratelimiter.Options{
		Storage: redisstore.New(client, redisstore.Options{}), Name: "api", OnError: func(error) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = l.Close(), client.Close() })
	return l
}

func at(addr string) *redis.Client { return redis.NewClient(&redis.Options{Addr: addr}) }

func comesTo(t *testing.T, b ratelimiter.Bucket, remaining int) {
	t.Helper()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		r, err := b.Peek(t.Context())
		assert.NoError(c, err)
		assert.False(c, r.Degraded)
		assert.Equal(c, remaining, r.Remaining)
	}, 20*time.Second, 20*time.Millisecond)
}

func TestRefusedWritesOfAFleetAddUp(t *testing.T) {
	server := testserver.Redis(t)
	server.Command("CONFIG SET min-replicas-to-write 1")
	for range 3 {
		b := process(t, at(server.Addr)).GetOrAdd("key")
		for range 5 {
			require.True(t, b.Allow())
		}
	}
	server.Command("CONFIG SET min-replicas-to-write 0")
	comesTo(t, process(t, at(server.Addr)).GetOrAdd("key"), 85)
}

func TestATakeThatLandsLateIsSettled(t *testing.T) {
	for _, actual := range []int{0, 2} {
		server := testserver.Redis(t)
		b := process(t, at(server.Addr)).GetOrAdd("key")
		take(t, b, 1)
		server.Freeze()
		r := take(t, b, 5)
		require.True(t, r.Degraded)
		require.NoError(t, b.Settle(t.Context(), r, actual))
		server.Thaw()
		comesTo(t, process(t, at(server.Addr)).GetOrAdd("key"), 99-actual)
	}
}

func TestATakeThatIsOvertakenIsChargedOnce(t *testing.T) {
	server := testserver.Redis(t)
	proxy := testserver.NewProxy(t, server.Addr, 0)
	b := process(t, at(proxy.Addr)).GetOrAdd("key")
	take(t, b, 1)
	proxy.SetDelay(1200 * time.Millisecond)
	require.True(t, take(t, b, 3).Degraded)
	proxy.SetDelay(0)
	take(t, b, 0)
	time.Sleep(1500 * time.Millisecond) // a real delay, until the first take has landed
	comesTo(t, b, 96)
}

func TestTheFirstCallToADistantServerMayBeAReset(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr, 80*time.Millisecond)
	assert.NoError(t, process(t, at(proxy.Addr)).GetOrAdd("key").Reset(t.Context()))
}

func TestADeadShardOfARingLiftsNoBlockUntilItIsRemoved(t *testing.T) {
	const keys = 30
	dead, alive := testserver.Redis(t), testserver.Redis(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": dead.Addr, "b": alive.Addr}})
	l := process(t, ring)
	count := func(f func(ratelimiter.Result) bool) (n int) {
		for i := range keys {
			if f(take(t, l.GetOrAdd(strconv.Itoa(i)), 1)) {
				n++
			}
		}
		return n
	}
	for i := range keys {
		require.NoError(t, l.GetOrAdd(strconv.Itoa(i)).Block(t.Context(), time.Hour))
	}
	dead.Kill()
	require.Eventually(t, func() bool { return ring.Len() == 1 }, time.Minute, 20*time.Millisecond)
	assert.Equal(t, keys, count(func(r ratelimiter.Result) bool { return r.Blocked }))

	ring.SetAddrs(map[string]string{"b": alive.Addr})
	assert.Eventually(t, func() bool {
		return count(func(r ratelimiter.Result) bool { return r.Degraded }) == 0
	}, 20*time.Second, 200*time.Millisecond)
}
