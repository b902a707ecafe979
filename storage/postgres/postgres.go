// Package postgres keeps limiter state in a table of PostgreSQL, so that one limit holds
// across processes and outlasts restarts, with any algorithm.
//
// Concurrent callers share a transaction of two round trips, which goes by the server's
// clock. It leaves nothing in the session, so PgBouncer's transaction mode works with a
// pool at its default settings.
package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// Table is the table's name, or "schema.name"; "" means "ratelimiter". Each part
	// is quoted, so letter case counts.
	Table string

	// Lazy keeps New from using the server, for a program that must start while that
	// is down. The first call that finds the table missing creates it.
	Lazy bool
}

// A Storage can serve any number of limiters. It has up to four connections of its own, so the
// application can neither starve it nor be starved by it. They close when they have been idle.
type Storage struct {
	pool *pgxpool.Pool
	sql  statements

	hasServed atomic.Bool
	sampled   atomic.Bool // by sweepSample

	sweeping  sync.Mutex // held for a whole Sweep; guards sweptUpTo
	sweptUpTo string     // the key after which the next step starts
}

var (
	_ storage.Storage = (*Storage)(nil)
	_ storage.Updater = (*Storage)(nil)
	_ storage.Sweeper = (*Storage)(nil)
)

// New returns a Storage that connects as the caller's pool does. It creates the table if that
// is missing, which any number of processes can do at once, and checks that it can be used.
// If the server refuses the login, a right is missing or the table has other columns, the
// error matches [errors.ErrUnsupported].
func New(ctx context.Context, pool *pgxpool.Pool, opts Options) (*Storage, error) {
	if pool == nil {
		return nil, errors.New("postgres: pool must not be nil")
	}
	table, err := quoteTable(cmp.Or(opts.Table, "ratelimiter"))
	if err != nil {
		return nil, err
	}
	own, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), ownConfig(pool.Config()))
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	s := &Storage{pool: own, sql: statementsFor(table)}
	runtime.AddCleanup(s, func(own *pgxpool.Pool) { go own.Close() }, own)
	if !opts.Lazy {
		if err := s.check(ctx); err != nil {
			_ = s.Close() // the first error is the one that matters
			return nil, err
		}
		s.sweepSample(ctx)
	}
	return s, nil
}

// Close closes the storage's connections, and leaves the caller's pool open. Later calls get
// ErrClosed, so close the limiters first. It waits at most a second for a server that is silent.
func (s *Storage) Close() error {
	closed := make(chan struct{})
	go func() {
		s.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
		return nil
	case <-time.After(time.Second):
		return errors.New("postgres: the server does not answer, so its connections are still being closed")
	}
}

// check runs each statement of an update on no keys, which needs the same rights and columns.
// Like an update it leaves the transaction open, which a pooler in statement mode refuses.
func (s *Storage) check(ctx context.Context) error {
	return s.withConn(ctx, func(conn *pgconn.PgConn) (mayRepeat bool, err error) {
		var b batch
		b.queue(begin)
		b.queueConfigure(0)
		s.sql.queueLockAndRead(&b, nil)
		s.sql.queueWrite(&b, nil, time.Time{})
		s.sql.queueDelete(&b, nil)
		return false, conn.ExecBatch(ctx, &b.Batch).Close()
	})
}

// Load implements [storage.Storage].
func (s *Storage) Load(ctx context.Context, key string) (storage.Record, error) {
	rows, err := s.transact(ctx, func(b *batch) { b.queue(s.sql.load, []byte(key)) })
	if err != nil || len(rows) == 0 {
		return storage.Record{}, err
	}
	return storage.Record{Value: rows[0][0]}, nil
}

// Store implements [storage.Storage].
func (s *Storage) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	var holdsPrev bool
	err := s.Update(ctx, []string{key}, func(_ time.Time, values [][]byte) ([]storage.Write, error) {
		holdsPrev = bytes.Equal(values[0], prev.Value)
		if !holdsPrev {
			return nil, nil
		}
		return []storage.Write{{Key: key, Value: value, TTL: ttl}}, nil
	})
	return holdsPrev && err == nil, err
}

// Delete implements [storage.Storage].
func (s *Storage) Delete(ctx context.Context, key string) error {
	_, err := s.transact(ctx, func(b *batch) { s.sql.queueDelete(b, []string{key}) })
	return err
}

// sweepSample deletes the expired rows in a few random pages, once. Processes that end before
// their janitor runs then still remove more rows than they leave.
func (s *Storage) sweepSample(ctx context.Context) {
	if !s.sampled.Load() && !s.sampled.Swap(true) {
		// The caller's own statements will meet any error that matters.
		_, _ = s.transact(ctx, func(b *batch) { b.queueSweep(s.sql.sweepSample, s.sql.table) })
		shared.Heard(ctx)
	}
}

// longestSweep is half of the time that the janitor allows.
const longestSweep = 30 * time.Second

// Sweep implements [storage.Sweeper]. It walks the table 1,000 rows at a time, skips those
// in use, and rests between steps. After 30 seconds it leaves the rest to the next call.
// While another Sweep is running it does nothing.
func (s *Storage) Sweep(ctx context.Context) error {
	if !s.sweeping.TryLock() {
		return nil
	}
	defer s.sweeping.Unlock()
	for began := time.Now(); time.Since(began) < longestSweep; {
		stepBegan := time.Now()
		rows, err := s.transact(ctx, func(b *batch) { b.queueSweep(s.sql.sweep, s.sweptUpTo) })
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			s.sweptUpTo = ""
			return nil
		}
		s.sweptUpTo = string(rows[0][0])
		select {
		case <-time.After(time.Since(stepBegan)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
