package postgres_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage"
	"github.com/ratelimiter/ratelimiter/storage/postgres"
)

const ages = 1000 * 24 * time.Hour

// A database is a server's URL.
type database string

func (d database) pool(t *testing.T) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), string(d))
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// open returns a storage on a pool of its own, in a table named after the test.
func (d database) open(t *testing.T) *postgres.Storage {
	s, err := postgres.New(t.Context(), d.pool(t), postgres.Options{Table: t.Name()})
	require.NoError(t, err)
	return s
}

func limiter(t *testing.T, s storage.Storage, name string, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: name, OnFailure: ratelimiter.FailClosed, Timeout: time.Minute})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func remaining(t *testing.T, b ratelimiter.Bucket) int {
	r, err := b.Peek(t.Context())
	require.NoError(t, err)
	return r.Remaining
}

func TestOnAServerWithTheStrictestIsolation(t *testing.T) {
	d := database(testserver.PostgresURL(testserver.Postgres(t, "-c", "default_transaction_isolation=serializable").Addr))
	for name, test := range map[string]func(*testing.T, database){
		"simultaneous News": simultaneousNews, "rights and columns": rightsAndColumns, "sweep": sweep,
		"opposite orders": oppositeOrders, "one Update": oneUpdate, "paused client": pausedClient, "panic": panickingAlgorithm,
		"discarded statements": discardedStatements,
		"bad settings":         badSettings,
		"refused login":        refusedLogin,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

func discardedStatements(t *testing.T, d database) {
	config, err := pgxpool.ParseConfig(string(d))
	require.NoError(t, err)
	var own atomic.Pointer[pgx.Conn] // one caller needs only one
	config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error { own.Store(conn); return nil }
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	s, err := postgres.New(t.Context(), pool, postgres.Options{Table: t.Name()})
	require.NoError(t, err)
	defer s.Close()

	b := limiter(t, s, "api", algorithms.NewFixedWindow(10, ages)).GetOrAdd("key")
	require.True(t, b.Allow())
	require.True(t, b.Allow()) // which prepares them
	var prepared int
	require.NoError(t, own.Load().QueryRow(t.Context(), `SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'ratelimiter%'`, pgx.QueryExecModeExec).Scan(&prepared))
	assert.Positive(t, prepared)
	_, err = own.Load().Exec(t.Context(), "DISCARD ALL")
	require.NoError(t, err)
	require.True(t, b.Allow())
	assert.Equal(t, 7, remaining(t, b))
}

func simultaneousNews(t *testing.T, d database) {
	var wg sync.WaitGroup
	for range 12 {
		pool := d.pool(t)
		wg.Go(func() {
			for _, table := range []string{"", `public.Odd "name";`, "third"} {
				_, err := postgres.New(t.Context(), pool, postgres.Options{Table: table})
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
}

func rightsAndColumns(t *testing.T, d database) {
	admin, user := d.pool(t), database(strings.Replace(string(d), "postgres@", "app@", 1)).pool(t)
	for _, step := range []struct{ sql, remedy string }{
		{"CREATE USER app; CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO app", "grant CREATE"},
		{"CREATE TABLE s.t (key text PRIMARY KEY, value text, expires timestamptz); GRANT SELECT, INSERT, UPDATE ON s.t TO app", "name another table"},
		{"ALTER TABLE s.t ALTER value TYPE bytea USING ''", "DELETE on"},
		{"GRANT DELETE ON s.t TO app", ""},
	} {
		_, err := admin.Exec(t.Context(), step.sql)
		require.NoError(t, err)
		if _, err = postgres.New(t.Context(), user, postgres.Options{Table: "s.t"}); step.remedy == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, step.remedy)
		}
	}
}

func badSettings(t *testing.T, d database) {
	for _, setting := range []string{"&tabel=limits", "&statement_timeout=soon"} {
		_, err := postgres.New(t.Context(), (d + database(setting)).pool(t), postgres.Options{})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "connection's options")
	}
}

func refusedLogin(t *testing.T, d database) {
	pool := database(strings.Replace(string(d), "postgres@", "nobody@", 1)).pool(t)
	s, err := postgres.New(t.Context(), pool, postgres.Options{Lazy: true})
	require.NoError(t, err)
	l, err := ratelimiter.New(algorithms.NewFixedWindow(10, ages), ratelimiter.Options{Storage: s, Timeout: time.Minute, OnError: func(error) {}})
	require.NoError(t, err)
	defer l.Close()
	r, err := l.GetOrAdd("key").Take(t.Context(), 1)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "name and password")
	assert.False(t, r.Allowed)
}

func sweep(t *testing.T, d database) {
	s, admin, table := d.open(t), d.pool(t), `"`+t.Name()+`"`
	_, err := admin.Exec(t.Context(), "INSERT INTO "+table+" SELECT i, 'x', now() + interval '1 hour' * (i % 2) FROM generate_series(1, 2500) i")
	require.NoError(t, err)
	tx, err := admin.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	_, err = tx.Exec(t.Context(), "SELECT FROM "+table+" WHERE key = '2' FOR UPDATE")
	require.NoError(t, err)
	require.NoError(t, s.Sweep(t.Context()))
	var left int
	require.NoError(t, admin.QueryRow(t.Context(), "SELECT count(*) FROM "+table).Scan(&left))
	assert.Equal(t, 1251, left, "the live rows, and the locked one")
}

func oppositeOrders(t *testing.T, d database) {
	var passed atomic.Int64
	var wg sync.WaitGroup
	var wide ratelimiter.Bucket
	for i := range 4 {
		s := d.open(t)
		wide = limiter(t, s, "wide", algorithms.NewSlidingWindowLog(151, ages)).GetOrAdd("key")
		charges := []ratelimiter.Charge{{Bucket: wide, Cost: 1}, {Bucket: limiter(t, s, "tight", algorithms.NewFixedWindow(150, ages)).GetOrAdd("key"), Cost: 1}}
		charges[0], charges[i%2] = charges[i%2], charges[0]
		for range 4 {
			wg.Go(func() {
				for range 20 {
					rs, err := ratelimiter.TakeAll(t.Context(), charges...)
					if assert.NoError(t, err) && rs.Strictest().Allowed {
						passed.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
	assert.EqualValues(t, 150, passed.Load())
	assert.Equal(t, 1, remaining(t, wide))
}

type counting struct {
	*postgres.Storage
	updates atomic.Int64
}

func (c *counting) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) ([]storage.Write, error)) error {
	c.updates.Add(1)
	return c.Storage.Update(ctx, keys, change)
}

func oneUpdate(t *testing.T, d database) {
	s, monthly := &counting{Storage: d.open(t)}, algorithms.NewCalendarWindow(1, algorithms.Year, time.Now().Add(-time.Hour))
	places, quota := limiter(t, s, "places", algorithms.NewInFlight(3, time.Hour)).GetOrAdd("key"), limiter(t, s, "quota", monthly)
	require.True(t, limiter(t, s.Storage, "quota", monthly).GetOrAdd("spent").Allow())
	for _, key := range []string{"spent", "fresh"} {
		s.updates.Store(0)
		rs, err := ratelimiter.TakeAll(t.Context(), ratelimiter.Charge{Bucket: places, Cost: 1}, ratelimiter.Charge{Bucket: quota.GetOrAdd(key), Cost: 1})
		require.NoError(t, err)
		assert.EqualValues(t, 1, s.updates.Load())
		assert.True(t, rs[0].Allowed)
		assert.Equal(t, key == "fresh", rs[1].Allowed)
		assert.Equal(t, map[string]int{"spent": 3, "fresh": 2}[key], remaining(t, places))
		places.Release(rs[0])
	}
	assert.Equal(t, 3, remaining(t, places))
}

func pausedClient(t *testing.T, d database) {
	s := d.open(t)
	overtake := sync.OnceFunc(func() { // which returns only when the server has ended the first transaction
		_, err := s.Store(t.Context(), "key", storage.Record{}, []byte("other"), 0)
		assert.NoError(t, err)
	})
	require.NoError(t, s.Update(t.Context(), []string{"key"}, func(_ time.Time, values [][]byte) ([]storage.Write, error) {
		overtake()
		return []storage.Write{{Key: "key", Value: append(values[0], "+paused"...)}}, nil
	}))
	r, err := s.Load(t.Context(), "key")
	require.NoError(t, err)
	assert.Equal(t, "other+paused", string(r.Value))
}

// fragile panics on a settlement.
type fragile struct{}

func (fragile) Name() string { return "fragile" }

func (fragile) Decide(s algorithms.State, q algorithms.Quota, r algorithms.Request) (algorithms.State, algorithms.Verdict) {
	if r.Settles != 0 {
		panic("settled")
	}
	return algorithms.FixedWindow{}.Decide(s, q, r)
}

func panickingAlgorithm(t *testing.T, d database) {
	template, err := algorithms.New(fragile{}, algorithms.Quota{Limit: 100, Per: ages})
	require.NoError(t, err)
	l := limiter(t, d.open(t), "fragile", template)
	taken, err := l.GetOrAdd("bad").Take(t.Context(), 1)
	require.NoError(t, err)
	var wg sync.WaitGroup
	for range 30 {
		wg.Go(func() { assert.True(t, l.GetOrAdd("good").Allow()) })
	}
	assert.ErrorIs(t, l.GetOrAdd("bad").Settle(t.Context(), taken, 2), ratelimiter.ErrCorrupt)
	wg.Wait()
	assert.Equal(t, 70, remaining(t, l.GetOrAdd("good")))
}
