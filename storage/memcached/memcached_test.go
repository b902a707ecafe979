package memcached_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/memcached"
)

func open(t *testing.T, server *testserver.Server) *memcached.Storage {
	client := memcache.New(server.Addr)
	client.Timeout = time.Minute
	t.Cleanup(func() { _ = client.Close() })
	return memcached.New(client, memcached.Options{})
}

func bucket(t *testing.T, s ratelimiter.Storage, per time.Duration) ratelimiter.Bucket {
	l, err := ratelimiter.New(algorithms.NewFixedWindow(10, per), ratelimiter.Options{Storage: s, OnFailure: ratelimiter.FailClosed, Timeout: time.Minute, OnError: func(error) {}})
	require.NoError(t, err)
	return l.GetOrAdd("key")
}

// evicting removes an item once, between its Load and its Store.
type evicting struct {
	ratelimiter.Storage
	once sync.Once
}

func (s *evicting) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (_ bool, err error) {
	if s.once.Do(func() { err = s.Delete(ctx, key) }); err != nil {
		return false, err
	}
	return s.Storage.Store(ctx, key, prev, value, ttl)
}

func TestAnItemThatVanishesIsRetried(t *testing.T) {
	s := open(t, testserver.Memcached(t))
	require.True(t, bucket(t, s, time.Hour).Allow())
	r, err := bucket(t, &evicting{Storage: s}, time.Hour).Take(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, 9, r.Remaining)
}

func TestLongWindowsHold(t *testing.T) {
	const day = 24 * time.Hour
	s := open(t, testserver.Memcached(t))
	for _, per := range []time.Duration{30*day - 2*time.Second, 30 * day, 365 * day, 20 * 365 * day} {
		b := bucket(t, s, per)
		_, err := b.Take(t.Context(), 10)
		require.NoError(t, err)
		r, err := b.Take(t.Context(), 1)
		require.NoError(t, err)
		assert.False(t, r.Allowed, per)
	}
}

func TestTheCallersDeadlineHolds(t *testing.T) {
	server := testserver.Memcached(t)
	s := open(t, server)
	server.Freeze()
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { _, err := s.Load(ctx, "key"); return err },
		func(ctx context.Context) error {
			_, err := s.Store(ctx, "key", ratelimiter.Record{}, []byte("x"), 0)
			return err
		},
		func(ctx context.Context) error { return s.Delete(ctx, "key") },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		assert.ErrorIs(t, call(ctx), context.DeadlineExceeded)
		cancel()
	}
}

func TestAServerWithoutCompareAndSwapIsNamed(t *testing.T) {
	b := bucket(t, open(t, testserver.Memcached(t, "-C")), time.Hour)
	b.Allow()
	_, err := b.Take(t.Context(), 1)
	assert.ErrorContains(t, err, "without -C")
}

func TestBadArguments(t *testing.T) {
	assert.PanicsWithValue(t, "memcached: client must not be nil", func() { memcached.New(nil, memcached.Options{}) })
	assert.Panics(t, func() { memcached.New(memcache.New(), memcached.Options{Prefix: "a b"}) })
}

func TestABurstDoesNotUseUpTheServersConnections(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.Memcached(t, "-c", "300").Addr, 20*time.Millisecond)
	s := open(t, &testserver.Server{Addr: proxy.Addr})
	var wg sync.WaitGroup
	for i := range 600 {
		wg.Go(func() {
			_, err := s.Store(t.Context(), strconv.Itoa(i), ratelimiter.Record{}, []byte("x"), 0)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}
