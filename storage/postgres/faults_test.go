package postgres_test

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/ratelimiter/ratelimiter/storage/postgres"
)

const (
	patience = 30 * time.Second
	tick     = 10 * time.Millisecond

	// calmTimeout is for tests in which nothing may be degraded. A busy machine can hold up
	// the server for longer than the default.
	calmTimeout = 2 * time.Second

	// ownConnections is how many a storage may have.
	ownConnections = 4
)

func at(addr string) database { return database(testserver.PostgresURL(addr)) }

func (d database) with(old, replacement string) database {
	return database(strings.Replace(string(d), old, replacement, 1))
}

// named has its connections show the name in pg_stat_activity.
func (d database) named(name string) database { return d + database("&application_name="+name) }

func (d database) poolWith(t *testing.T, change func(*pgxpool.Config)) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(string(d))
	require.NoError(t, err)
	change(config)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func tableOf(t *testing.T) string { return pgx.Identifier{t.Name()}.Sanitize() }

// storageOn uses a table named after the test.
func storageOn(t *testing.T, pool *pgxpool.Pool, lazy bool) *postgres.Storage {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	s, err := postgres.New(ctx, pool, postgres.Options{Table: t.Name(), Lazy: lazy})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	require.NoError(t, ctx.Err())
	return s
}

// failLocal has the default policy. A timeout of 0 is the default too.
func failLocal(t *testing.T, s *postgres.Storage, template ratelimiter.Limiter, timeout time.Duration) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: "api", Timeout: timeout, OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func window(limit int) ratelimiter.Limiter { return algorithms.NewSlidingWindowCounter(limit, ages) }

func take(t *testing.T, b ratelimiter.Bucket) ratelimiter.Result {
	r, err := b.Take(context.Background(), 1)
	assert.NoError(t, err)
	return r
}

func awaitStorage(t *testing.T, b ratelimiter.Bucket) {
	t.Helper()
	require.Eventually(t, func() bool { return !take(t, b).Degraded }, patience, tick)
}

func execute(t *testing.T, pool *pgxpool.Pool, sql string) {
	_, err := pool.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func count(t *testing.T, pool *pgxpool.Pool, from string, args ...any) (n int) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	assert.NoError(t, pool.QueryRow(ctx, "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

func backends(t *testing.T, admin *pgxpool.Pool, name string) int {
	return count(t, admin, "pg_stat_activity WHERE application_name = $1", name)
}

// keepCalling repeats call on so many goroutines, until stop. They rest a little, to leave the server a CPU.
func keepCalling(t *testing.T, callers int, call func(caller int)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			for ticks := time.Tick(tick); ctx.Err() == nil; <-ticks {
				call(i)
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

func awaitMore(t *testing.T, counter *atomic.Int64, more int64) {
	t.Helper()
	goal := counter.Load() + more
	require.Eventually(t, func() bool { return counter.Load() >= goal }, patience, tick)
}

func TestFaults(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, test := range map[string]func(*testing.T, *testserver.Server){
		"busy pool": busyPool, "slow queries": slowQueries, "silence": silence, "locked row": lockedRow,
		"misconfigured pooler": misconfiguredPooler, "revoked login": revokedLogin, "short lives": shortLives,
		"close": closing, "idle": idleConnections, "hooks": hooks, "hook meets silence": hookMeetsSilence,
	} {
		// These mostly wait, and t.Parallel would run only as many as there are CPUs.
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, server) }) })
	}
}

func busyPool(t *testing.T, server *testserver.Server) {
	var replicas []ratelimiter.Bucket
	for range 3 {
		pool := (at(server.Addr) + "&pool_max_conns=4").pool(t)
		for range 4 {
			conn, err := pool.Acquire(t.Context())
			require.NoError(t, err)
			t.Cleanup(conn.Release)
		}
		replicas = append(replicas, failLocal(t, storageOn(t, pool, false), window(100), calmTimeout).GetOrAdd("key"))
	}
	var allowed, degraded atomic.Int64
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			for range 30 {
				r := take(t, replicas[i%3])
				if r.Allowed {
					allowed.Add(1)
				}
				if r.Degraded {
					degraded.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 100, allowed.Load())
	assert.Zero(t, degraded.Load())
}

// The queries outlast the lease, which must be renewed while they have the whole pool.
func slowQueries(t *testing.T, server *testserver.Server) {
	const lease = 3 * time.Second
	d := at(server.Addr) + "&pool_max_conns=4"
	pool := d.pool(t)
	busy := failLocal(t, storageOn(t, pool, false), algorithms.NewInFlight(4, lease), calmTimeout).GetOrAdd("key")
	other := failLocal(t, storageOn(t, d.pool(t), false), algorithms.NewInFlight(4, lease), calmTimeout).GetOrAdd("key")
	var held []ratelimiter.Result
	var queries sync.WaitGroup
	for range 4 {
		r := take(t, busy)
		assert.True(t, r.Allowed)
		held = append(held, r)
		queries.Go(func() {
			_, err := pool.Exec(t.Context(), "SELECT pg_sleep($1)", 2*lease.Seconds())
			assert.NoError(t, err)
		})
	}
	var wrong atomic.Int64
	stop := keepCalling(t, 2, func(i int) {
		if r := take(t, []ratelimiter.Bucket{busy, other}[i]); r.Allowed || r.Degraded {
			wrong.Add(1)
		}
	})
	queries.Wait()
	stop()
	assert.Zero(t, wrong.Load(), "takes that were allowed or degraded")
	for _, r := range held {
		busy.Release(r)
	}
	assert.Eventually(t, func() bool { return take(t, other).Allowed }, patience, tick)
}

func silence(t *testing.T, server *testserver.Server) {
	proxy := testserver.NewProxy(t, server.Addr, 0)
	l := failLocal(t, storageOn(t, at(proxy.Addr).pool(t), false), window(1e6), 0)
	var served atomic.Int64
	keepCalling(t, 8, func(i int) {
		if !take(t, l.GetOrAdd(fmt.Sprint(i))).Degraded {
			served.Add(1)
		}
	})
	awaitMore(t, &served, 100)

	resume := proxy.Silence()
	time.Sleep(4 * time.Second) // in which attempts to connect fill the pool
	assert.True(t, take(t, l.GetOrAdd("0")).Degraded)
	resume()
	for i := range 8 { // the old connections may have left some of these locked
		awaitStorage(t, l.GetOrAdd(fmt.Sprint(i)))
	}
}

func hookMeetsSilence(t *testing.T, server *testserver.Server) {
	proxy := testserver.NewProxy(t, server.Addr, 0)
	var logins atomic.Int64
	pool := at(proxy.Addr).poolWith(t, func(config *pgxpool.Config) {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			if logins.Add(1) <= ownConnections {
				proxy.Silence()()
			}
			return conn.Ping(ctx)
		}
	})
	b := failLocal(t, storageOn(t, pool, true), window(1e6), 0).GetOrAdd("key")
	awaitStorage(t, b)
}

func lockedRow(t *testing.T, server *testserver.Server) {
	const limit = 1e6
	d := at(server.Addr)
	admin, l := d.pool(t), failLocal(t, storageOn(t, d.pool(t), false), window(limit), calmTimeout)
	for _, key := range []string{"locked", "old0", "old1", "old2"} {
		require.False(t, take(t, l.GetOrAdd(key)).Degraded)
	}
	tx, err := admin.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	tag, err := tx.Exec(t.Context(), "SELECT FROM "+tableOf(t)+" WHERE key LIKE '%locked' FOR UPDATE")
	require.NoError(t, err)
	require.EqualValues(t, 1, tag.RowsAffected())

	const callers = 6
	var ofLocked, ofOthers, degraded atomic.Int64
	stopOthers := keepCalling(t, callers, func(i int) {
		key := fmt.Sprint("new", ofOthers.Add(1))
		if i < 3 {
			key = fmt.Sprint("old", i)
		}
		if take(t, l.GetOrAdd(key)).Degraded {
			degraded.Add(1)
		}
	})
	stopLocked := keepCalling(t, callers, func(int) {
		r := take(t, l.GetOrAdd("locked"))
		assert.True(t, r.Allowed && r.Degraded, "%+v", r)
		ofLocked.Add(1)
	})
	awaitMore(t, &ofLocked, 2*callers)
	stopLocked()
	assert.Greater(t, ofOthers.Load(), int64(10*callers), "the others must not go in step with the locked key")

	require.NoError(t, tx.Rollback(t.Context()))
	stored := limiter(t, storageOn(t, admin, false), "api", window(limit)).GetOrAdd("locked")
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.EqualValues(c, 1+ofLocked.Load(), limit-remaining(t, stored))
	}, patience, tick)
	stopOthers()
	assert.Zero(t, degraded.Load())
}

func misconfiguredPooler(t *testing.T, server *testserver.Server) {
	behind := func(settings ...string) database {
		return at(testserver.PgBouncer(t, server, settings...).Addr).with("postgres@", "postgres:secret@")
	}
	scram := behind("auth_type = scram-sha-256")
	require.False(t, take(t, failLocal(t, storageOn(t, scram.pool(t), false), window(1), patience).GetOrAdd("key")).Degraded)
	for name, d := range map[string]database{
		"SCRAM password": scram.with("secret", "wrong"),
		"MD5 password":   behind("auth_type = md5").with("secret", "wrong"),
		"no password":    scram.with(":secret", ""),
		"user":           scram.with("postgres:secret", "nobody:secret"),
		"database":       scram.with("/postgres?", "/missing?"),
		"statement mode": behind("pool_mode = statement"),
	} {
		pool := d.pool(t)
		_, err := postgres.New(t.Context(), pool, postgres.Options{Table: t.Name()})
		assert.ErrorIs(t, err, errors.ErrUnsupported, name)

		b := failLocal(t, storageOn(t, pool, true), window(100), patience).GetOrAdd("key")
		for range 5 { // more than would open the breaker
			r, err := b.Take(t.Context(), 1)
			assert.ErrorIs(t, err, errors.ErrUnsupported, name)
			assert.False(t, r.Allowed, name)
		}
	}
}

func revokedLogin(t *testing.T, server *testserver.Server) {
	d := at(server.Addr)
	admin := d.pool(t)
	execute(t, admin, "CREATE USER revoked; GRANT CREATE ON SCHEMA public TO revoked")
	s := storageOn(t, d.with("postgres@", "revoked@").named("revoked").pool(t), false)
	b := failLocal(t, s, window(1e6), 0).GetOrAdd("key")
	for _, step := range []struct{ revoke, restore string }{
		{"ALTER USER revoked NOLOGIN", "ALTER USER revoked LOGIN"},
		{"REVOKE CONNECT ON DATABASE postgres FROM PUBLIC", "GRANT CONNECT ON DATABASE postgres TO PUBLIC"},
	} {
		awaitStorage(t, b)
		execute(t, admin, step.revoke)
		require.Eventually(t, func() bool {
			return count(t, admin, "(SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'revoked') ended") == 0
		}, patience, tick)
		for range 5 {
			r := take(t, b)
			assert.True(t, r.Allowed && r.Degraded, step.revoke)
		}
		execute(t, admin, step.restore)
	}
	awaitStorage(t, b)
}

func shortLives(t *testing.T, server *testserver.Server) {
	pool := at(server.Addr).pool(t)
	storageOn(t, pool, false)
	live := func(lazy bool) {
		s := storageOn(t, pool, lazy)
		l := failLocal(t, s, window(1e6), patience)
		assert.True(t, take(t, l.GetOrAdd("key")).Allowed)
		require.NoError(t, l.Close())
		_ = s.Close() // which a busy machine can make give up waiting
	}
	expired := func() int { return count(t, pool, tableOf(t)+" WHERE expires <= now()") }
	for _, lazy := range []bool{false, true} {
		execute(t, pool, "INSERT INTO "+tableOf(t)+" SELECT i, 'x', now() FROM generate_series(1, 50) i")
		live(lazy)
		assert.Zero(t, expired(), "lazy: %v", lazy)
	}

	const many = 20_000
	execute(t, pool, fmt.Sprintf("INSERT INTO %s SELECT i, 'x', now() FROM generate_series(1, %d) i", tableOf(t), many))
	live(false)
	assert.Less(t, expired(), many)
	assert.Positive(t, expired(), "a start must not read all of a large table")
	assert.Equal(t, 1, count(t, pool, tableOf(t)+" WHERE expires > now()"))
}

func closing(t *testing.T, server *testserver.Server) {
	d := at(server.Addr)
	admin, pool := d.pool(t), d.named("closing").pool(t)
	s := storageOn(t, pool, false)
	b := failLocal(t, s, window(100), patience).GetOrAdd("key")
	require.True(t, b.Allow())
	require.Positive(t, backends(t, admin, "closing"))

	require.NoError(t, s.Close())
	require.NoError(t, s.Close())
	// This is less than the idle timeout, which would close them anyway.
	assert.Eventually(t, func() bool { return backends(t, admin, "closing") == 0 }, 8*time.Second, tick)
	assert.NoError(t, pool.Ping(t.Context()))

	r, err := b.Take(t.Context(), 1)
	assert.ErrorIs(t, err, ratelimiter.ErrClosed)
	assert.False(t, r.Allowed)
	assert.ErrorIs(t, b.Reset(t.Context()), ratelimiter.ErrClosed)
	_, err = s.Load(t.Context(), "key")
	assert.ErrorIs(t, err, ratelimiter.ErrClosed)
	assert.ErrorIs(t, s.Sweep(t.Context()), ratelimiter.ErrClosed)
}

func idleConnections(t *testing.T, server *testserver.Server) {
	d := at(server.Addr)
	admin := d.pool(t)
	b := failLocal(t, storageOn(t, d.named("idle").pool(t), false), window(100), patience).GetOrAdd("key")
	require.True(t, b.Allow())
	require.Positive(t, backends(t, admin, "idle"))
	require.Eventually(t, func() bool { return backends(t, admin, "idle") == 0 }, patience, 10*tick)
	r := take(t, b)
	assert.False(t, r.Degraded)
	assert.Equal(t, 98, r.Remaining)
}

func hooks(t *testing.T, server *testserver.Server) {
	d := at(server.Addr)
	admin := d.pool(t)
	execute(t, admin, "CREATE SCHEMA hooked")
	var open atomic.Int64
	pool := d.with("postgres@", "nobody@").named("hooks").poolWith(t, func(config *pgxpool.Config) {
		config.BeforeConnect = func(_ context.Context, config *pgx.ConnConfig) error {
			config.User = "postgres"
			return nil
		}
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			open.Add(1)
			_, err := conn.Exec(ctx, "SET search_path = hooked")
			return err
		}
		config.BeforeClose = func(*pgx.Conn) { open.Add(-1) }
	})
	s := storageOn(t, pool, false)
	b := failLocal(t, s, window(100), patience).GetOrAdd("key")
	require.True(t, b.Allow())
	assert.Equal(t, 1, count(t, admin, "hooked."+tableOf(t)))

	require.Eventually(t, func() bool {
		return count(t, admin, "(SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hooks') ended") == 0
	}, patience, tick)
	assert.False(t, take(t, b).Degraded)
	_ = s.Close() // the hook is awaited below
	assert.Eventually(t, func() bool { return open.Load() == 0 }, patience, tick, "BeforeClose is also for connections that died")
}

func TestHangingCommits(t *testing.T) {
	t.Parallel()
	// Only the users who ask for it wait for the standby, so that the test can set things up.
	d := at(testserver.Postgres(t, "-c", "synchronous_commit=local").Addr)
	admin, pool := d.pool(t), (d.named("app") + "&synchronous_commit=on&pool_max_conns=1").pool(t)
	execute(t, admin, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	execute(t, admin, "SELECT pg_reload_conf()")
	storageOn(t, admin, false)
	execute(t, admin, "INSERT INTO "+tableOf(t)+" VALUES ('expired', 'x', now())")

	s := storageOn(t, pool, false) // whose sweep must not hang
	var failures atomic.Int64
	l, err := ratelimiter.New(window(1e6), ratelimiter.Options{Storage: s, OnError: func(error) { failures.Add(1) }})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	var keys atomic.Int64
	keepCalling(t, 4, func(int) { take(t, l.GetOrAdd(fmt.Sprint(keys.Add(1)%100))) })

	hung := map[int32]bool{}
	require.Eventually(t, func() bool {
		rows, _ := admin.Query(t.Context(), "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		pids, err := pgx.CollectRows(rows, pgx.RowTo[int32])
		assert.NoError(t, err)
		for _, pid := range pids {
			hung[pid] = true
		}
		assert.Equal(t, 1, count(t, pool, "(SELECT) one"), "the application's query")
		return len(hung) > 3*ownConnections
	}, patience, 5*tick)
	assert.LessOrEqual(t, backends(t, admin, "app"), 1+2*ownConnections, "the application's, the storage's, and those that are ending")
	assert.True(t, take(t, l.GetOrAdd("key")).Degraded)
	assert.Positive(t, failures.Load())

	execute(t, admin, "ALTER SYSTEM SET synchronous_standby_names = ''")
	execute(t, admin, "SELECT pg_reload_conf()")
	awaitStorage(t, l.GetOrAdd("key"))
}

func TestPoolerWhoseServerIsDown(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	settings := []string{"auth_type = md5", "server_login_retry = 1", "query_wait_timeout = 1", "client_login_timeout = 1"}
	poolers := []*testserver.Server{testserver.PgBouncer(t, server, settings...), testserver.PgBouncer(t, server, settings...)}
	var pools []*pgxpool.Pool
	for _, pooler := range poolers {
		pools = append(pools, at(pooler.Addr).with("postgres@", "postgres:secret@").pool(t))
	}
	storageOn(t, pools[0], false) // a pooler that has seen its server lets clients in without it
	server.Kill()

	var buckets []ratelimiter.Bucket
	for _, pool := range pools {
		_, err := postgres.New(t.Context(), pool, postgres.Options{Table: t.Name()})
		require.Error(t, err)
		assert.NotErrorIs(t, err, errors.ErrUnsupported)

		b := failLocal(t, storageOn(t, pool, true), window(1e6), 0).GetOrAdd("key")
		for range 5 {
			r := take(t, b)
			assert.True(t, r.Allowed && r.Degraded)
		}
		buckets = append(buckets, b)
	}
	server.Start()
	for _, b := range buckets {
		awaitStorage(t, b)
	}
}
