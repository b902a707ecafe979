package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

const day = 24 * time.Hour

func dial(t *testing.T, servers ...*testserver.Server) redis.UniversalClient {
	var opts redis.UniversalOptions
	for _, s := range servers {
		opts.Addrs = append(opts.Addrs, s.Addr)
	}
	client := redis.NewUniversalClient(&opts)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func limiter(t *testing.T, client redis.UniversalClient, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, ratelimiter.Options{
		Storage: redisstore.New(client, redisstore.Options{}), OnFailure: ratelimiter.FailClosed, Timeout: time.Minute, OnError: func(error) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func take(t *testing.T, b ratelimiter.Bucket, n int) ratelimiter.Result {
	r, err := b.Take(t.Context(), n)
	assert.NoError(t, err)
	return r
}

func race(t *testing.T, callers, calls int, bucket func(caller int) ratelimiter.Bucket) int {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for range calls {
				if take(t, bucket(caller), 1).Allowed {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load())
}

func onlyKey(t *testing.T, client redis.UniversalClient) string {
	keys := client.Keys(t.Context(), "*").Val()
	require.Len(t, keys, 1)
	return keys[0]
}

func TestFlushedScriptsAreSentAgain(t *testing.T) {
	server := testserver.Redis(t)
	b := limiter(t, dial(t, server), algorithms.NewFixedWindow(10, day)).GetOrAdd("key")
	take(t, b, 1)
	server.Command("SCRIPT FLUSH")
	assert.Equal(t, 8, take(t, b, 1).Remaining)
}

func TestHitsOfOneInstantAllCount(t *testing.T) {
	b := limiter(t, dial(t, testserver.Redis(t)), algorithms.NewSlidingWindowLog(5, day)).GetOrAdd("key")
	assert.Equal(t, 5, race(t, 20, 1, func(int) ratelimiter.Bucket { return b }))
}

func TestOnlyTheServersClockCounts(t *testing.T) {
	server, template := testserver.Redis(t), algorithms.NewTokenBucket(2, day, 4)
	b := limiter(t, dial(t, server), template).GetOrAdd("key")
	take(t, b, 3)
	synctest.Test(t, func(t *testing.T) { // whose clock is decades slow
		r := take(t, limiter(t, dial(t, server), template).GetOrAdd("key"), 1)
		assert.True(t, r.Allowed)
		assert.InDelta(t, 2*day, r.ResetAfter, float64(time.Minute))
		time.Sleep(time.Second) // for the idle workers to end
	})
	assert.False(t, b.Allow())
}

func TestNumbersKeepEveryDigit(t *testing.T) {
	const wait = 123456789012345678 * time.Nanosecond
	l := limiter(t, dial(t, testserver.Redis(t)), algorithms.NewFixedWindow(1, wait))
	assert.Equal(t, wait, take(t, l.GetOrAdd("long"), 1).ResetAfter)

	brief := l.GetOrAdd("brief")
	began := time.Now()
	require.NoError(t, brief.Block(t.Context(), 400*time.Millisecond))
	assert.InDelta(t, 400*time.Millisecond, take(t, brief, 1).RetryAfter, float64(time.Since(began)))

	_, err := brief.WithQuota(algorithms.Quota{Per: time.Minute}).Take(t.Context(), 1)
	assert.ErrorIs(t, err, ratelimiter.ErrCostTooLarge)
}

func TestTheExpiryCoversTheStateAndOnlyGrows(t *testing.T) {
	ctx, client := t.Context(), dial(t, testserver.Redis(t))
	b := limiter(t, client, algorithms.NewTokenBucket(10, time.Hour, 0)).GetOrAdd("key")
	expires := func(want time.Duration, why string) {
		assert.InDelta(t, want, client.PTTL(ctx, onlyKey(t, client)).Val(), float64(time.Minute), why)
	}
	_, err := b.Peek(ctx)
	require.NoError(t, err)
	assert.Zero(t, client.DBSize(ctx).Val(), "Peek stores nothing")

	taken := take(t, b, 10)
	expires(time.Hour, "a new key")
	require.NoError(t, b.Settle(ctx, taken, 50))
	expires(5*time.Hour, "debt")
	require.NoError(t, b.Block(ctx, day))
	for range 30 {
		take(t, b, 1)
	}
	expires(day, "a block, after takes and folds")

	require.NoError(t, b.Reset(ctx))
	take(t, b.WithQuota(algorithms.Quota{Per: time.Hour, Burst: 5}), 1)
	assert.EqualValues(t, -1, client.PTTL(ctx, onlyKey(t, client)).Val(), "what never refills never expires")
}

func TestTheJournalIsCompacted(t *testing.T) {
	server := testserver.Redis(t)
	client := dial(t, server)
	buckets := make([]ratelimiter.Bucket, 8)
	for i := range buckets {
		buckets[i] = limiter(t, dial(t, server), algorithms.NewFixedWindow(3000, day)).GetOrAdd("key")
	}
	assert.Equal(t, 3000, race(t, 64, 80, func(caller int) ratelimiter.Bucket { return buckets[caller%8] }))
	roomy := buckets[0].WithQuota(algorithms.Quota{Limit: 1e6, Per: day})
	assert.Eventually(t, func() bool {
		return roomy.Allow() && client.StrLen(t.Context(), onlyKey(t, client)).Val() < 100
	}, 10*time.Second, 5*time.Millisecond)
}

// Each process reads only the end of a long value, and they compact it under each other.
func TestALongLogIsExactAcrossProcesses(t *testing.T) {
	server := testserver.Redis(t)
	buckets := make([]ratelimiter.Bucket, 3)
	for i := range buckets {
		buckets[i] = limiter(t, dial(t, server), algorithms.NewSlidingWindowLog(3000, day)).GetOrAdd("key")
	}
	assert.Equal(t, 3000, race(t, 6, 600, func(caller int) ratelimiter.Bucket { return buckets[caller%3] }))

	roomy, client := buckets[0].WithQuota(algorithms.Quota{Limit: 1e6, Per: day}), dial(t, server)
	server.Command("CONFIG RESETSTAT")
	assert.Equal(t, 500, race(t, 1, 500, func(int) ratelimiter.Bucket { return roomy }))
	sent, err := strconv.Atoi(client.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes"))
	require.NoError(t, err)
	assert.Less(t, sent/500, 500, "bytes a take")
	assert.Equal(t, 1_000_000-3500, take(t, buckets[1].WithQuota(algorithms.Quota{Limit: 1e6, Per: day}), 0).Remaining)
}

func TestAKeyLivesOnlyUntilItHasRecovered(t *testing.T) {
	server := testserver.Redis(t)
	client := dial(t, server)
	for i, want := range []time.Duration{36 * time.Second, 72 * time.Second, 108 * time.Second} {
		b := limiter(t, dial(t, server), algorithms.NewTokenBucket(100, time.Hour, 0)).GetOrAdd("key")
		if i == 2 { // one that remembers the key
			take(t, b, 0)
		}
		take(t, b, 1)
		assert.InDelta(t, want, client.PTTL(t.Context(), onlyKey(t, client)).Val(), float64(5*time.Second))
	}
}

func TestAJournalThatNobodyCompactedStillOpens(t *testing.T) {
	ctx, client := t.Context(), dial(t, testserver.Redis(t))
	b := limiter(t, client, algorithms.NewFixedWindow(100_000, day)).GetOrAdd("key")
	take(t, b, 1)
	key := onlyKey(t, client)
	turn := client.Get(ctx, key).Val()[2:]
	require.NoError(t, client.Append(ctx, key, strings.Repeat(turn, 9999)).Err())
	assert.Equal(t, 100_000-10_001, take(t, b, 1).Remaining)
	assert.Less(t, client.StrLen(ctx, key).Val(), int64(400))
}

func TestAKeyOfAnotherTypeFailsAlone(t *testing.T) {
	ctx, client := t.Context(), dial(t, testserver.Redis(t))
	l := limiter(t, client, algorithms.NewFixedWindow(1000, day))
	take(t, l.GetOrAdd("bad"), 1)
	key := onlyKey(t, client)
	client.Del(ctx, key)
	client.LPush(ctx, key, "x")

	var wg sync.WaitGroup
	wg.Go(func() {
		assert.Equal(t, 400, race(t, 8, 50, func(int) ratelimiter.Bucket { return l.GetOrAdd("good") }))
	})
	for range 50 {
		_, err := l.GetOrAdd("bad").Take(ctx, 1)
		assert.ErrorIs(t, err, ratelimiter.ErrCorrupt)
	}
	wg.Wait()
	require.NoError(t, l.GetOrAdd("bad").Reset(ctx))
	assert.True(t, l.GetOrAdd("bad").Allow())
}

func TestPrefix(t *testing.T) {
	client := dial(t, testserver.Redis(t))
	l, err := ratelimiter.New(algorithms.NewFixedWindow(1, day), ratelimiter.Options{Name: "login", Storage: redisstore.New(client, redisstore.Options{Prefix: "app:"}), Timeout: time.Minute})
	require.NoError(t, err)
	take(t, l.GetOrAdd("alice"), 1)
	assert.Regexp(t, `^app:fixed-window\.login\..{16}:alice$`, onlyKey(t, client))
}

func TestAClusterBehindOneAddress(t *testing.T) {
	server := testserver.Redis(t, "--cluster-enabled", "yes", "--cluster-port", strings.Split(testserver.FreeAddr(t), ":")[1])
	server.Command("CLUSTER ADDSLOTSRANGE 0 16383")
	require.Eventually(t, func() bool { return strings.Contains(server.Command("CLUSTER INFO"), "state:ok") }, 30*time.Second, 10*time.Millisecond)
	l := limiter(t, dial(t, server), algorithms.NewFixedWindow(5, day))
	assert.Equal(t, 32*5, race(t, 32, 10, func(caller int) ratelimiter.Bucket { return l.GetOrAdd(strconv.Itoa(caller)) }))
}

func TestExactWhileASlotMoves(t *testing.T) {
	const limit = 1 << 30
	ctx, nodes := t.Context(), testserver.RedisCluster(t)
	b := limiter(t, dial(t, nodes...), algorithms.NewFixedWindow(limit, day)).GetOrAdd("{b}") // slot 3300, on the first node
	take(t, b, 1)
	key, slot := onlyKey(t, dial(t, nodes[0])), 3300

	moving, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	var passed atomic.Int64
	wg.Go(func() {
		for moving.Err() == nil {
			passed.Add(int64(race(t, 8, 5, func(int) ratelimiter.Bucket { return b })))
		}
	})
	id := func(s *testserver.Server) string { return strings.Fields(s.Command("CLUSTER MYID"))[1] }
	step := func(s *testserver.Server, format string, args ...any) {
		s.Command(fmt.Sprintf(format, args...))
		for before := passed.Load(); passed.Load() == before && !t.Failed(); {
			take(t, b, 0)
		}
	}
	for i := range 4 {
		from, to := nodes[i%2], nodes[(i+1)%2]
		step(to, "CLUSTER SETSLOT %d IMPORTING %s", slot, id(from))
		step(from, "CLUSTER SETSLOT %d MIGRATING %s", slot, id(to))
		step(from, "MIGRATE %s %s 0 5000", strings.Replace(to.Addr, ":", " ", 1), key)
		step(to, "CLUSTER SETSLOT %d NODE %s", slot, id(to))
		step(from, "CLUSTER SETSLOT %d NODE %s", slot, id(to))
	}
	stop()
	wg.Wait()
	assert.EqualValues(t, limit-1-passed.Load(), take(t, b, 0).Remaining)
}

func TestSentinelFailover(t *testing.T) {
	master := testserver.Redis(t, "--repl-diskless-sync-delay", "0")
	replica := testserver.Redis(t, append([]string{"--replicaof"}, strings.Split(master.Addr, ":")...)...)
	await := func(condition func() bool) { require.Eventually(t, condition, time.Minute, 20*time.Millisecond) }
	await(func() bool { return strings.Contains(master.Command("INFO replication"), "state=online") })
	sentinel := testserver.Sentinel(t, master)
	await(func() bool { return strings.Contains(sentinel.Command("SENTINEL replicas main"), "\r\nok\r\n") })

	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	defer client.Close()
	b := limiter(t, client, algorithms.NewFixedWindow(10, day)).GetOrAdd("key")
	take(t, b, 4)
	await(func() bool { return replica.Command("DBSIZE") == ":1\r\n" })
	master.Kill()
	await(func() bool { _, err := b.Peek(t.Context()); return err == nil })
	assert.Equal(t, 5, take(t, b, 1).Remaining)
}

func TestDebtNeedsNoSecondTripToLast(t *testing.T) {
	ctx, server := t.Context(), testserver.Redis(t)
	client := dial(t, server)
	b := limiter(t, client, algorithms.NewTokenBucket(10, time.Hour, 0)).GetOrAdd("key")
	first, second := take(t, b, 5), take(t, b, 5)
	server.Command("CONFIG RESETSTAT")
	require.NoError(t, b.Settle(ctx, first, 25))
	assert.Contains(t, server.Command("INFO commandstats"), "cmdstat_evalsha:calls=1,")
	require.NoError(t, b.Settle(ctx, second, 35))
	assert.InDelta(t, 6*time.Hour, client.PTTL(ctx, onlyKey(t, client)).Val(), float64(time.Minute))

	require.NoError(t, b.Reset(ctx))
	fast := take(t, b.WithQuota(algorithms.Quota{Limit: 100, Per: time.Hour}), 1)
	take(t, b.WithQuota(algorithms.Quota{Limit: 1, Per: time.Hour, Burst: 10}), 1)
	require.NoError(t, b.Settle(ctx, fast, 61))
	assert.InDelta(t, 62*time.Hour, client.PTTL(ctx, onlyKey(t, client)).Val(), float64(time.Minute), "a changed quota stretches it")
}

func TestClientsThatExitAtOnceStillCompact(t *testing.T) {
	server := testserver.Redis(t)
	for range 200 {
		client := dial(t, server)
		take(t, limiter(t, client, algorithms.NewFixedWindow(1000, day)).GetOrAdd("key"), 1)
		require.NoError(t, client.Close())
	}
	client := dial(t, server)
	assert.Less(t, client.StrLen(t.Context(), onlyKey(t, client)).Val(), int64(2500))
}

type brittle struct{ algorithms.FixedWindow }

func (a brittle) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	if r.Cost == 13 {
		panic("unlucky")
	}
	return a.FixedWindow.Decide(s, q, r)
}

func TestAnAlgorithmsPanicFailsOnlyItsKey(t *testing.T) {
	template, err := algorithms.New(brittle{}, algorithms.Quota{Limit: 20, Per: day})
	require.NoError(t, err)
	l := limiter(t, dial(t, testserver.Redis(t)), template)
	_, err = l.GetOrAdd("key").Take(t.Context(), 13)
	assert.ErrorContains(t, err, "unlucky")
	assert.True(t, l.GetOrAdd("other").Allow())
	require.NoError(t, l.GetOrAdd("key").Reset(t.Context()))
	assert.True(t, l.GetOrAdd("key").Allow())
}

func TestErrorsQuoteNoKey(t *testing.T) {
	server := testserver.Redis(t, "--rename-command", "EVALSHA", "")
	_, err := limiter(t, dial(t, server), algorithms.NewFixedWindow(1, day)).GetOrAdd("secret").Take(t.Context(), 1)
	require.ErrorContains(t, err, "unknown command")
	assert.NotContains(t, err.Error(), "secret")
}

func TestLimitersOfOneNameOnOneStorageShareTheLimit(t *testing.T) {
	s := redisstore.New(dial(t, testserver.Redis(t)), redisstore.Options{})
	var limiters [3]*ratelimiter.BucketLimiter
	for i := range limiters {
		l, err := ratelimiter.New(algorithms.NewFixedWindow(650, day), ratelimiter.Options{Storage: s, Name: "api", OnFailure: ratelimiter.FailClosed, Timeout: time.Minute})
		require.NoError(t, err)
		defer l.Close()
		limiters[i] = l
	}
	for key := range 5 {
		assert.Equal(t, 650, race(t, 24, 100, func(caller int) ratelimiter.Bucket { return limiters[caller%3].GetOrAdd(strconv.Itoa(key)) }))
	}
}
