package main

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ratelimiter/ratelimiter"
)

// Storage keeps records in a table. It compares values, so it needs no versions.
type Storage struct{ *sql.DB }

// Open opens or creates the file.
func Open(file string) (Storage, error) {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)")
	if err != nil {
		return Storage{}, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer; waiting here is cheaper than there
	if _, err := db.Exec(`CREATE TABLE IF NOT EXISTS limits (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL)`); err != nil {
		return Storage{}, errors.Join(err, db.Close())
	}
	return Storage{db}, nil
}

// Load returns the zero Record for a key that is absent or expired.
func (s Storage) Load(ctx context.Context, key string) (r ratelimiter.Record, err error) {
	err = s.QueryRowContext(ctx, `SELECT value FROM limits WHERE key = ? AND expires >= ?`, key, time.Now().UnixMilli()).Scan(&r.Value)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return r, err
}

// Store compares and writes in one statement, so that of two racers only one wins.
func (s Storage) Store(ctx context.Context, key string, prev ratelimiter.Record, value []byte, ttl time.Duration) (bool, error) {
	now, expires := time.Now(), int64(math.MaxInt64)
	if ttl > 0 {
		expires = now.Add(ttl).UnixMilli()
	}
	query := `UPDATE limits SET value = ?2, expires = ?3 WHERE key = ?1 AND expires >= ?4 AND value = ?5`
	if len(prev.Value) == 0 {
		query = `INSERT INTO limits VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?2, expires = ?3 WHERE expires < ?4`
	}
	result, err := s.ExecContext(ctx, query, key, value, expires, now.UnixMilli(), prev.Value)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}

// Delete removes the key.
func (s Storage) Delete(ctx context.Context, key string) error {
	_, err := s.ExecContext(ctx, `DELETE FROM limits WHERE key = ?`, key)
	return err
}

// Sweep is called by the limiter's janitor, since SQLite expires nothing by itself.
func (s Storage) Sweep(ctx context.Context) error {
	_, err := s.ExecContext(ctx, `DELETE FROM limits WHERE expires < ?`, time.Now().UnixMilli())
	return err
}
