package everystorage

import (
	"crypto/sha256"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// usual returns a limiter with default settings, as one more process would have it.
func usual(t *testing.T, name string, template ratelimiter.Limiter, kind string, addrs ...string) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: open(t, kind, addrs...), Name: name, OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func take(t *testing.T, l *ratelimiter.BucketLimiter, key string, n int) ratelimiter.Result {
	r, err := l.GetOrAdd(key).Take(t.Context(), n)
	assert.NoError(t, err)
	return r
}

// count runs f for each number below n, starting one after each gap, and counts how often it was true.
func count(n int, gap time.Duration, f func(i int) bool) int {
	var total atomic.Int64
	var wg sync.WaitGroup
	began := time.Now()
	for i := range n {
		time.Sleep(time.Until(began.Add(time.Duration(i) * gap)))
		wg.Go(func() {
			if f(i) {
				total.Add(1)
			}
		})
	}
	wg.Wait()
	return int(total.Load())
}

func TestAPauseLiftsNothing(t *testing.T) {
	for _, kind := range []string{"redis", "memcached", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			server, template := start(t, kind)[0], algorithms.NewSlidingWindowLog(5, ages)
			l, other := usual(t, "api", template, kind, server.Addr), usual(t, "api", template, kind, server.Addr)
			take(t, l, "exhausted", 5)
			require.NoError(t, l.GetOrAdd("blocked").Block(t.Context(), time.Hour))

			server.Freeze()
			for key, want := range map[string]int{"exhausted": 0, "blocked": 0, "new": 5} {
				assert.Equal(t, want, count(20, 0, func(int) bool { return l.GetOrAdd(key).Allow() }), key)
			}
			assert.ErrorIs(t, l.GetOrAdd("intruder").Block(t.Context(), time.Hour), ratelimiter.ErrStorage)
			server.Thaw()

			assert.EventuallyWithT(t, func(c *assert.CollectT) {
				assert.True(c, take(t, other, "intruder", 0).Blocked)
				assert.Zero(c, take(t, other, "new", 0).Remaining)
			}, patience, poll)
			r, err := other.GetOrAdd("new").WithQuota(algorithms.Quota{Limit: 100, Per: ages}).Peek(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 95, r.Remaining)
		})
	}
}

func TestAFullRedisStillRefuses(t *testing.T) {
	server, template := testserver.Redis(t), algorithms.NewFixedWindow(5, ages)
	l, other := usual(t, "api", template, "redis", server.Addr), usual(t, "api", template, "redis", server.Addr)
	take(t, other, "exhausted", 5)
	take(t, other, "busy", 3)
	require.NoError(t, other.GetOrAdd("blocked").Block(t.Context(), time.Hour))
	server.Command("CONFIG SET maxmemory 1")
	for range 5 {
		assert.True(t, take(t, l, "filler", 1).Degraded)
	}
	for _, key := range []string{"exhausted", "blocked"} {
		r := take(t, l, key, 1)
		assert.False(t, r.Allowed || r.Degraded, key)
	}
	assert.Equal(t, 2, count(9, time.Millisecond, func(int) bool { return l.GetOrAdd("busy").Allow() }))
	server.Command("CONFIG SET maxmemory 0")
	assert.Eventually(t, func() bool { return take(t, other, "busy", 0).Remaining == 0 }, patience, poll)
}

func TestADistantRedisIsNoOutage(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // which gives the client its smallest pool
	for _, delay := range []time.Duration{50 * time.Millisecond, 100 * time.Millisecond} {
		l := usual(t, "api", algorithms.NewFixedWindow(5, ages), "redis", testserver.NewProxy(t, testserver.Redis(t).Addr, delay).Addr)
		assert.Zero(t, count(1500, time.Millisecond, func(i int) bool { return take(t, l, strconv.Itoa(i), 1).Degraded }), delay)
	}
}

func TestADistantPostgresIsNoOutage(t *testing.T) {
	l := usual(t, "api", algorithms.NewFixedWindow(1000, ages), "postgres", testserver.NewProxy(t, testserver.Postgres(t).Addr, 50*time.Millisecond).Addr)
	assert.Zero(t, count(1000, time.Millisecond, func(i int) bool { return take(t, l, strconv.Itoa(i%100), 1).Degraded }))
}

func TestABurstOnADistantMemcachedIsNoOutage(t *testing.T) {
	l := usual(t, "api", algorithms.NewFixedWindow(1, ages), "memcached", testserver.NewProxy(t, testserver.Memcached(t).Addr, 20*time.Millisecond).Addr)
	assert.Zero(t, count(1500, 0, func(i int) bool { return take(t, l, strconv.Itoa(i), 1).Degraded }))
}

func TestABusyCPUIsNoOutage(t *testing.T) {
	l := usual(t, "api", algorithms.NewFixedWindow(5, ages), "redis", testserver.Redis(t).Addr)
	var done atomic.Bool
	var hashers sync.WaitGroup
	for range 8 * runtime.GOMAXPROCS(0) {
		hashers.Go(func() {
			for sum := [32]byte{}; !done.Load(); {
				sum = sha256.Sum256(sum[:])
			}
		})
	}
	assert.Zero(t, count(32, 0, func(i int) (degraded bool) {
		for range 5 {
			degraded = take(t, l, strconv.Itoa(i), 1).Degraded || degraded
		}
		return degraded
	}))
	done.Store(true)
	hashers.Wait()
}

func TestACrowdOnOneKeyGetsNothingAndWritesNothing(t *testing.T) {
	server := testserver.Redis(t)
	l := usual(t, "api", algorithms.NewFixedWindow(100, ages), "redis", server.Addr)
	take(t, l, "key", 100)
	server.Command("CONFIG RESETSTAT")
	assert.Zero(t, count(5000, 0, func(int) (passed bool) {
		for range 5 {
			r := take(t, l, "key", 1)
			passed = passed || r.Allowed || r.Degraded
		}
		return passed
	}))
	assert.NotRegexp(t, "cmdstat_(set|append)", server.Command("INFO commandstats"))
}

func TestOneServerThatIsOutDegradesOnlyItsOwnKeys(t *testing.T) {
	for _, kind := range []string{"cluster", "memcacheds"} {
		for name, fail := range map[string]func(*testserver.Server){"dead": (*testserver.Server).Kill, "frozen": (*testserver.Server).Freeze} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				const keys = 60
				servers := start(t, kind)
				l := usual(t, "api", algorithms.NewFixedWindow(1000, ages), kind, addrsOf(servers)...)
				count(keys, 0, func(i int) bool { return take(t, l, strconv.Itoa(i), 1).Allowed })
				fail(servers[0])
				var degraded [keys]atomic.Int64
				count(20*keys, time.Millisecond, func(i int) bool {
					if take(t, l, strconv.Itoa(i%keys), 1).Degraded {
						degraded[i%keys].Add(1)
					}
					return true
				})
				seen := map[int64]bool{}
				for i := range degraded {
					seen[degraded[i].Load()] = true
				}
				assert.Equal(t, map[int64]bool{0: true, 20: true}, seen, "a key is degraded always or never")
			})
		}
	}
}

func TestAFrozenMastersReplicaIsFound(t *testing.T) {
	nodes := testserver.RedisCluster(t)
	replica := testserver.Replica(t, nodes, nodes[0])
	l := usual(t, "api", algorithms.NewFixedWindow(1000, ages), "cluster", addrsOf(nodes)...)
	const key = "{b}" // on the first node
	take(t, l, key, 10)
	require.Eventually(t, func() bool { return replica.Command("DBSIZE") == ":1\r\n" }, patience, poll)
	nodes[0].Freeze()
	admitted := 10
	degraded := func() bool { admitted++; return take(t, l, key, 1).Degraded }
	for range 20 {
		require.True(t, degraded())
		time.Sleep(50 * time.Millisecond)
	}
	replica.Command("CLUSTER FAILOVER TAKEOVER")
	// By itself the client would take a minute.
	require.Eventually(t, func() bool { return !degraded() }, 4*time.Second, poll)
	assert.Equal(t, 1000-admitted+1, take(t, l, key, 0).Remaining, "the one that the frozen master got is presumed to have arrived")
}

func TestANameThatMovesToANewMasterIsFollowed(t *testing.T) {
	old, next := testserver.Redis(t), testserver.Redis(t)
	name := testserver.NewProxy(t, old.Addr, 0)
	l := usual(t, "api", algorithms.NewFixedWindow(1000, ages), "redis", name.Addr)
	count(200, 0, func(i int) bool { return take(t, l, strconv.Itoa(i), 1).Allowed })
	old.Command("REPLICAOF " + strings.Replace(next.Addr, ":", " ", 1))
	name.Move(next.Addr)
	assert.Eventually(t, func() bool { return !take(t, l, "key", 1).Degraded }, patience, poll)
}

func TestMemcachedAfterABurst(t *testing.T) {
	server := testserver.Memcached(t)
	l := usual(t, "api", algorithms.NewFixedWindow(1000, ages), "memcached", testserver.NewProxy(t, server.Addr, 2*time.Millisecond).Addr)
	burst := func() {
		assert.Zero(t, count(2000, 0, func(i int) bool { return take(t, l, strconv.Itoa(i), 1).Degraded }))
	}
	burst()
	server.Kill()
	server.Start()
	assert.False(t, take(t, l, "key", 1).Degraded, "every pooled connection is dead")

	burst()
	assert.Eventually(t, func() bool {
		take(t, l, "trickle", 0)
		_, stats, _ := strings.Cut(server.Command("stats"), "curr_connections ")
		connections, _ := strconv.Atoi(strings.Fields(stats)[0])
		return connections < 8
	}, patience, 100*time.Millisecond)
}

func TestParallelRequestsUnderTwoLimitsAreRefusedOnlyByTheTighter(t *testing.T) {
	server := testserver.Redis(t)
	var fleet [3][2]*ratelimiter.BucketLimiter
	for i := range fleet {
		fleet[i][0] = usual(t, "hourly", algorithms.NewFixedWindow(20, ages), "redis", server.Addr)
		fleet[i][1] = usual(t, "minutely", algorithms.NewFixedWindow(5, ages), "redis", server.Addr)
	}
	for key := range 20 {
		assert.Equal(t, 5, count(30, 0, func(i int) bool {
			hourly, minutely := fleet[i%3][0].GetOrAdd(strconv.Itoa(key)), fleet[i%3][1].GetOrAdd(strconv.Itoa(key))
			rs, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: hourly, Cost: 1}, ratelimiter.Charge{Bucket: minutely, Cost: 1})
			assert.NoError(t, err)
			assert.True(t, rs[0].Allowed)
			return rs.Strictest().Allowed
		}))
		assert.Equal(t, 15, take(t, fleet[0][0], strconv.Itoa(key), 0).Remaining)
	}
}
