package everystorage

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage"
)

const (
	timeout  = 250 * time.Millisecond // the default
	patience = 20 * time.Second
	poll     = 10 * time.Millisecond
)

// A victim is a limiter of 10 with default settings, whose storage is about to fail.
type victim struct {
	*testing.T
	limiter  *ratelimiter.BucketLimiter
	reported *atomic.Int64
}

func newVictim(t *testing.T, kind string, addrs ...string) victim {
	t.Cleanup(func() { // last, when the client has been closed
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			stacks := make([]byte, 1<<20)
			assert.NotRegexp(c, `ratelimiter(\.|/storage|/internal/core/backend)`, string(stacks[:runtime.Stack(stacks, true)]))
		}, patience, poll, "a goroutine leaked")
	})
	v := victim{T: t, reported: new(atomic.Int64)}
	var err error
	v.limiter, err = ratelimiter.New(algorithms.NewFixedWindow(10, ages), ratelimiter.Options{
		Storage: open(t, kind, addrs...),
		OnError: func(err error) {
			v.reported.Add(1)
			assert.NotContains(t, err.Error(), "secret")
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = v.limiter.Close() })
	return v
}

// take fails if it waits as long as a client would by itself: Redis's waits for seconds.
func (v victim) take(key string) ratelimiter.Result {
	ctx, cancel := context.WithTimeout(v.Context(), 8*timeout)
	defer cancel()
	r, err := v.limiter.GetOrAdd(key).Take(ctx, 1)
	require.NoError(v, err)
	return r
}

func (v victim) suffers() {
	for i := range 12 {
		r := v.take("secret")
		assert.True(v, r.Degraded)
		assert.Equal(v, i < 10, r.Allowed, "the limit holds in this process")
	}
	assert.Positive(v, v.reported.Load())
}

// resumes returns what is left for the key, once the storage answers for it.
func (v victim) resumes(key string) (remaining int) {
	require.Eventually(v, func() bool {
		r, err := v.limiter.GetOrAdd(key).Peek(v.Context())
		remaining = r.Remaining
		return err == nil && !r.Degraded
	}, patience, poll)
	return remaining
}

// used is what the storage holds for a key, even beyond its limit.
func (v victim) used(key string) int {
	v.resumes(key)
	r, err := v.limiter.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: 1000, Per: ages}).Peek(v.Context())
	require.NoError(v, err)
	return 1000 - r.Remaining
}

func (v victim) works(key string) {
	before := v.resumes(key)
	v.take(key)
	assert.Equal(v, before-1, v.resumes(key))
}

func TestOutages(t *testing.T) {
	for _, kind := range []string{"redis", "memcached", "postgres"} {
		t.Run(kind+"/down at start", func(t *testing.T) {
			server := start(t, kind)[0]
			server.Kill()
			v := newVictim(t, kind, server.Addr)
			v.suffers()
			server.Start()
			v.works("after")
		})
		t.Run(kind+"/killed and restarted", func(t *testing.T) {
			server := start(t, kind)[0]
			v := newVictim(t, kind, server.Addr)
			v.works("before")
			server.Kill()
			v.suffers()
			server.Start()
			v.works("after")
		})
		t.Run(kind+"/frozen", func(t *testing.T) {
			server := start(t, kind)[0]
			v := newVictim(t, kind, server.Addr)
			v.works("before")
			server.Freeze()
			v.suffers()
			server.Thaw()
			assert.Equal(t, 9, v.resumes("before"))
			assert.Equal(t, 10, v.used("secret"), "the calls that waited have reached it, and the others are written back")
		})
		t.Run(kind+"/lost reply", func(t *testing.T) {
			proxy := testserver.NewProxy(t, start(t, kind)[0].Addr, 0)
			v := newVictim(t, kind, proxy.Addr)
			v.works("key")
			proxy.LoseReply(map[string]int{"redis": 0, "memcached": 1, "postgres": 1}[kind]) // that of the write
			assert.True(t, v.take("key").Degraded)
			assert.Positive(t, v.reported.Load())
			assert.Equal(t, 8, v.resumes("key"), "charged once")
		})
	}
}

func TestASettlementThatNeverReachedTheServerIsAppliedOnce(t *testing.T) {
	for kind, remaining := range map[string]int{"redis": 7, "memcached": 7, "postgres": 6} { // only Postgres keeps the take
		t.Run(kind, func(t *testing.T) {
			server := start(t, kind)[0]
			v := newVictim(t, kind, server.Addr)
			taken, b := v.take("key"), v.limiter.GetOrAdd("key")
			server.Kill()
			v.suffers()
			require.ErrorIs(t, b.Settle(t.Context(), taken, 4), ratelimiter.ErrStorage)
			server.Start()
			assert.Equal(t, remaining, v.resumes("key"), "it is written back")
			for range 2 {
				require.NoError(t, b.Settle(t.Context(), taken, 4))
				assert.Equal(t, remaining, v.resumes("key"), "a retry adds nothing")
			}
		})
	}
}

func TestOutOfMemory(t *testing.T) {
	t.Run("redis", func(t *testing.T) {
		server := testserver.Redis(t)
		v := newVictim(t, "redis", server.Addr)
		v.works("before")
		server.Command("CONFIG SET maxmemory 1")
		v.suffers()
		server.Command("CONFIG SET maxmemory 0")
		assert.Equal(t, 10, v.used("secret"))
		v.works("before")
	})
	t.Run("memcached", func(t *testing.T) {
		server := testserver.Memcached(t, "-m", "2", "-M", "-I", "512k", "-f", "2", "-n", "1000")
		v, filler := newVictim(t, "memcached", server.Addr), open(t, "memcached", server.Addr)
		var err error
		for i := 0; err == nil; i++ {
			_, err = filler.Store(t.Context(), strconv.Itoa(i), ratelimiter.Record{}, []byte("filler"), 0)
		}
		require.ErrorContains(t, err, "out of memory")
		v.suffers()
		for i := range 100 {
			require.NoError(t, filler.Delete(t.Context(), strconv.Itoa(i)))
		}
		v.works("after")
	})
}

func TestOneFrozenServerOfSeveralHoldsUpOnlyItsOwnKeys(t *testing.T) {
	for _, kind := range []string{"cluster", "ring", "memcacheds"} {
		t.Run(kind, func(t *testing.T) {
			servers := start(t, kind)
			s := open(t, kind, addrsOf(servers)...)
			l := strict(s, algorithms.FixedWindow{}, 10)
			_, err := l.GetOrAdd("warm").Take(t.Context(), 1)
			require.NoError(t, err)
			servers[0].Freeze()
			defer servers[0].Thaw()

			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			errs := make(chan error, 40)
			for i := range cap(errs) {
				go func() {
					_, err := l.GetOrAdd(strconv.Itoa(i)).Take(ctx, 1)
					errs <- err
				}()
			}
			for range 5 {
				assert.NoError(t, <-errs)
			}
		})
	}
}

// spy learns the stored form of a key.
type spy struct {
	ratelimiter.Storage
	key *string
}

func (s spy) Load(ctx context.Context, key string) (storage.Record, error) {
	*s.key = strings.Clone(key)
	return s.Storage.Load(ctx, key)
}

func corruptState(t *testing.T, s ratelimiter.Storage) {
	ctx, key := t.Context(), ""
	require.True(t, strict(spy{s, &key}, algorithms.TokenBucket{}, 5).GetOrAdd("corrupt").Allow())
	good, err := s.Load(ctx, key)
	require.NoError(t, err)
	b := strict(s, algorithms.TokenBucket{}, 5).GetOrAdd("corrupt")
	for _, value := range []string{"junk", "\x01", "\x02" + string(good.Value[1:]), "\x09" + string(good.Value[1:]), string(good.Value[:len(good.Value)-1]), string(good.Value) + "x"} {
		require.NoError(t, s.Delete(ctx, key))
		_, err := s.Store(ctx, key, storage.Record{}, []byte(value), time.Hour)
		require.NoError(t, err)
		for range 20 {
			_, err = b.Take(ctx, 1)
			require.ErrorIs(t, err, ratelimiter.ErrCorrupt, "%q", value)
			require.NotErrorIs(t, err, ratelimiter.ErrStorage)
		}
		require.NoError(t, b.Reset(ctx))
		r, err := b.Take(ctx, 1)
		require.NoError(t, err)
		assert.Equal(t, 4, r.Remaining)
	}
}
