// Package everystorage runs the same tests on all the storages, on real servers.
// It stands apart so that importing one storage adds no other's client to a go.sum.
package everystorage

import (
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/file"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
	"github.com/ratelimiter/ratelimiter/storage/postgres"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
	"github.com/ratelimiter/ratelimiter/storage/storagetest"
)

// ages is a period in which nothing comes back during a test.
const ages = 1000 * 24 * time.Hour

// start returns the servers that a kind of storage needs.
func start(t *testing.T, kind string) []*testserver.Server {
	switch kind {
	case "redis":
		return []*testserver.Server{testserver.Redis(t)}
	case "cluster":
		return testserver.RedisCluster(t)
	case "ring":
		return []*testserver.Server{testserver.Redis(t), testserver.Redis(t)}
	case "memcached":
		return []*testserver.Server{testserver.Memcached(t)}
	case "memcacheds":
		return []*testserver.Server{testserver.Memcached(t), testserver.Memcached(t)}
	case "postgres":
		return []*testserver.Server{testserver.Postgres(t)}
	case "pgbouncer":
		return []*testserver.Server{testserver.PgBouncer(t, testserver.Postgres(t))}
	}
	return nil
}

func addrsOf(servers []*testserver.Server) (addrs []string) {
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// connect leaves every client with its default settings.
func connect(kind string, addrs ...string) (ratelimiter.Storage, io.Closer) {
	var client redis.UniversalClient
	switch kind {
	case "memory":
		return ratelimiter.NewInMemoryStorage(), io.NopCloser(nil)
	case "ristretto":
		s, err := ristretto.New(ristretto.Options{MaxKeys: 10_000})
		if err != nil {
			panic(err)
		}
		return s, s
	case "file":
		s, err := file.Open(addrs[0], file.Options{})
		if err != nil {
			panic(err)
		}
		return s, s
	case "memcached", "memcacheds":
		client := memcache.New(addrs...)
		return memcached.New(client, memcached.Options{}), client
	case "postgres", "pgbouncer":
		pool, err := pgxpool.New(context.Background(), testserver.PostgresURL(addrs[0]))
		if err != nil {
			panic(err)
		}
		s, err := postgres.New(context.Background(), pool, postgres.Options{})
		if err != nil { // the server is down
			s, err = postgres.New(context.Background(), pool, postgres.Options{Lazy: true})
		}
		if err != nil {
			panic(err)
		}
		return s, poolCloser{pool}
	case "redis":
		client = redis.NewClient(&redis.Options{Addr: addrs[0]})
	case "cluster":
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	case "ring":
		client = redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addrs[0], "b": addrs[1]}})
	}
	return redisstore.New(client, redisstore.Options{}), client
}

type poolCloser struct{ pool *pgxpool.Pool }

func (c poolCloser) Close() error {
	c.pool.Close()
	return nil
}

func open(t *testing.T, kind string, addrs ...string) ratelimiter.Storage {
	if kind == "file" {
		addrs = []string{filepath.Join(t.TempDir(), "usage.db")}
	}
	s, client := connect(kind, addrs...)
	t.Cleanup(func() { _ = client.Close() })
	return s
}

// strict makes any trouble an error, and is patient with a busy machine.
func strict(s ratelimiter.Storage, a algorithms.Algorithm, limit int) *ratelimiter.BucketLimiter {
	template, err := algorithms.New(a, algorithms.Quota{Limit: limit, Per: ages})
	if err != nil {
		panic(err)
	}
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: "test", OnFailure: ratelimiter.FailClosed, Timeout: time.Minute, OnError: func(error) {}})
	if err != nil {
		panic(err)
	}
	return l
}

// hidden is a user's wrapper, which has only the three methods.
type hidden struct{ ratelimiter.Storage }

// lifelong is a user's algorithm, whose allowance comes back only after Per without a charge.
type lifelong struct{}

func (lifelong) Name() string { return "lifelong" }

func (lifelong) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (_ algorithms.State, v algorithms.Verdict) {
	if r.Now-s.At >= int64(q.Per) {
		s.Used = 0
	}
	left := q.Per - time.Duration(r.Now-s.At)
	if r.Settles == 0 && s.Used+r.Cost > int64(q.Limit) {
		v.RetryAfter = left
	} else if r.Cost != 0 {
		s.Used, left = max(s.Used+r.Cost, 0), q.Per
	}
	if v.Remaining = int64(q.Limit) - s.Used; s.Used > 0 {
		v.ResetAfter = left
	}
	return s, v
}

var everyAlgorithm = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowLog{}, algorithms.SlidingWindowCounter{}, lifelong{},
}

func TestEveryStorage(t *testing.T) {
	for _, kind := range []string{"memory", "ristretto", "file", "redis", "cluster", "ring", "memcached", "memcacheds", "postgres", "pgbouncer"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := open(t, kind, addrsOf(start(t, kind))...)
			storagetest.Run(t, func(*testing.T) ratelimiter.Storage { return s })
			t.Run("awkward keys", func(t *testing.T) { awkwardKeys(t, s) })
			t.Run("corrupt state", func(t *testing.T) { corruptState(t, s) })
			for _, a := range everyAlgorithm {
				t.Run(a.Name(), func(t *testing.T) { decidesLikeMemory(t, s, a) })
				t.Run(a.Name()+" refills", func(t *testing.T) { refillsLikeItsAlgorithm(t, s, a) })
			}
			t.Run("doubling blocks", func(t *testing.T) { doublesBlocks(t, s) })
			t.Run("cloner", func(t *testing.T) { holdsClones(t, s) })
		})
	}
}

func awkwardKeys(t *testing.T, s ratelimiter.Storage) {
	l, long := strict(s, algorithms.FixedWindow{}, 1), strings.Repeat("k", 299)
	for _, key := range []string{"", "}a", "{}", "{a}", "192.0.2.1, 192.0.2.2", "a\r\nflush_all", "\x00", long + "a", long + "b"} {
		for _, want := range []bool{true, false} {
			r, err := l.GetOrAdd(key).Take(t.Context(), 1)
			require.NoError(t, err)
			assert.Equal(t, want, r.Allowed, "%q", key)
		}
	}
}

// doublesBlocks starts each block in a new limiter, which knows only what the storage has.
func doublesBlocks(t *testing.T, s ratelimiter.Storage) {
	const first = 2 * time.Millisecond
	for _, a := range append([]algorithms.Algorithm{algorithms.CalendarWindow{}}, everyAlgorithm...) {
		for i, want := range []time.Duration{first, 2 * first, 4 * first, first} {
			l := strict(s, a, 1)
			b := l.GetOrAdd("offender")
			if i == 3 {
				require.NoError(t, b.Reset(t.Context()))
			}
			_, err := b.WaitN(t.Context(), 0)
			require.NoError(t, err)
			d, err := b.BlockDoubling(t.Context(), first, time.Hour)
			require.NoError(t, err)
			assert.Equal(t, want, d, a.Name())
			require.NoError(t, l.Close())
		}
	}
}

// decidesLikeMemory sends one random sequence of verbs to memory and to s. Some
// reach s through a wrapper, since both of its paths must see the same records.
func decidesLikeMemory(t *testing.T, s ratelimiter.Storage, a algorithms.Algorithm) {
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
	reference, direct, wrapped := strict(ratelimiter.NewInMemoryStorage(), a, 20), strict(s, a, 20), strict(hidden{s}, a, 20)
	receipts := map[string][][2]ratelimiter.Result{}
	for step := range 500 {
		key, tested := string(rune('x'+random.IntN(3))), direct
		if key == "z" && random.IntN(3) == 0 {
			tested = wrapped
		}
		q := algorithms.Quota{Limit: 20 - 5*(step/50%3), Per: ages << max(random.IntN(8)-5, 0)}
		verb, n, settling := random.IntN(30), 1+random.IntN(4), len(receipts[key])-1

		var results [2]ratelimiter.Result
		for i, l := range []*ratelimiter.BucketLimiter{reference, tested} {
			var err error
			switch b := l.GetOrAdd(key).WithQuota(q); {
			case verb < 2:
				err = b.Reset(ctx)
			case verb < 3:
				err = b.Block(ctx, time.Duration(n)*time.Hour)
			case verb < 9 && settling >= 0:
				err = b.Settle(ctx, receipts[key][settling][i], n-1)
			case verb < 13:
				results[i], err = b.Peek(ctx)
			default:
				results[i], err = b.Take(ctx, n)
			}
			require.NoError(t, err)
		}
		switch {
		case verb < 2:
			receipts[key] = nil
		case verb >= 3 && verb < 9 && settling >= 0:
			receipts[key] = slices.Delete(receipts[key], settling, settling+1)
		case verb >= 13:
			receipts[key] = append(receipts[key], results)
		}

		want, got := results[0], results[1]
		require.Equal(t, want.Owner, got.Owner)
		require.InDelta(t, want.RetryAfter, got.RetryAfter, float64(time.Minute), "step %d", step)
		require.InDelta(t, want.ResetAfter, got.ResetAfter, float64(time.Minute), "step %d", step)
		got.RetryAfter, got.ResetAfter, got.At, got.ID = want.RetryAfter, want.ResetAfter, want.At, want.ID
		require.Equal(t, want, got, "step %d", step)
	}
}

// refillsLikeItsAlgorithm takes from a key that refills on the real clock, and works
// out each answer again from the time in its receipt.
func refillsLikeItsAlgorithm(t *testing.T, s ratelimiter.Storage, a algorithms.Algorithm) {
	const clockError = 5 * time.Millisecond
	q := algorithms.Quota{Limit: 3, Per: 60 * time.Millisecond}
	b := strict(s, a, 1).GetOrAdd("refilling").WithQuota(q)
	var state algorithms.State
	for passed := 0; passed < 3*q.Limit; {
		before := time.Now().Add(-clockError).UnixNano()
		got, err := b.Take(t.Context(), 1)
		require.NoError(t, err)
		if !got.Allowed {
			_, want := a.Decide(state, q, algorithms.Request{Now: max(before, state.At), Cost: 1})
			require.GreaterOrEqual(t, want.RetryAfter, got.RetryAfter)
			time.Sleep(got.RetryAfter)
			continue
		}
		var want algorithms.Verdict
		state, want = a.Decide(state, q, algorithms.Request{Now: got.At, Cost: 1})
		state.At = got.At
		require.Equal(t, want, algorithms.Verdict{Remaining: int64(got.Remaining), ResetAfter: got.ResetAfter, Used: want.Used})
		require.Equal(t, got.Limit-got.Remaining, got.Used)
		passed++
	}
}

// countdown is a hand-written limiter.
type countdown struct{ left uint32 }

func (c *countdown) Allow() bool {
	ok := c.left > 0
	c.left -= min(c.left, 1)
	return ok
}

func (c *countdown) Clone() ratelimiter.Limiter { return new(*c) }

func (c *countdown) MarshalBinary() ([]byte, error) {
	return binary.BigEndian.AppendUint32(nil, c.left), nil
}

func (c *countdown) UnmarshalBinary(b []byte) error {
	_, err := binary.Decode(b, binary.BigEndian, &c.left)
	return err
}

func holdsClones(t *testing.T, s ratelimiter.Storage) {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for range 3 {
		l, err := ratelimiter.New(&countdown{100}, ratelimiter.Options{Storage: s, Name: "test", OnFailure: ratelimiter.FailClosed, Timeout: time.Minute})
		require.NoError(t, err)
		wg.Go(func() {
			n, err := hammer(l.GetOrAdd("key"), 4, 20)
			assert.NoError(t, err)
			passed.Add(int64(n))
		})
	}
	wg.Wait()
	assert.EqualValues(t, 100, passed.Load())
}
