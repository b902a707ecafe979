package file_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

const day = 24 * time.Hour

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "usage.db") }

func open(t *testing.T, path string, maxKeys int) *file.Storage {
	t.Helper()
	s, err := file.Open(path, file.Options{MaxKeys: maxKeys})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func newLimiter(t *testing.T, s ratelimiter.Storage, name string, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	t.Helper()
	l, err := ratelimiter.New(template, ratelimiter.Options{Storage: s, Name: name, OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// daily returns a limiter whose use lasts for the length of any test.
func daily(t *testing.T, s ratelimiter.Storage, limit int) *ratelimiter.BucketLimiter {
	t.Helper()
	return newLimiter(t, s, "daily", algorithms.NewFixedWindow(limit, day))
}

func take(t *testing.T, b ratelimiter.Bucket, n int) ratelimiter.Result {
	t.Helper()
	r, err := b.Take(t.Context(), n)
	require.NoError(t, err)
	require.True(t, r.Allowed)
	return r
}

func peek(t *testing.T, b ratelimiter.Bucket) ratelimiter.Result {
	t.Helper()
	r, err := b.Peek(t.Context())
	require.NoError(t, err)
	return r
}

// aSecondPasses is for a synctest bubble.
func aSecondPasses() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return b
}

// copyOf returns a file as a crash would leave it, if no write is under way.
func copyOf(t *testing.T, path string) string {
	t.Helper()
	to := newPath(t)
	require.NoError(t, os.WriteFile(to, read(t, path), 0o600))
	return to
}

// edit changes a file as another user of bbolt would.
func edit(t *testing.T, path string, change func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	require.NoError(t, err)
	require.NoError(t, db.Update(change))
	require.NoError(t, db.Close())
}
