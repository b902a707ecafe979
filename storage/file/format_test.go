package file_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

// A file's content is a line for each value: its bucket, and then its key and itself in hex.
// bbolt's own pages differ between platforms, so they are not pinned.
func fileWith(t *testing.T, content string) string {
	path := newPath(t)
	edit(t, path, func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("log"))
		require.NoError(t, err)
		for line := range strings.Lines(content) {
			words := strings.Fields(line)
			bucket, err := tx.CreateBucketIfNotExists([]byte(words[0]))
			require.NoError(t, err)
			require.NoError(t, bucket.Put(unhex(t, words[1]), unhex(t, words[2])))
		}
		return nil
	})
	return path
}

func unhex(t *testing.T, text string) []byte {
	b, err := hex.DecodeString(text)
	require.NoError(t, err)
	return b
}

func contentOf(t *testing.T, path string) string {
	var content strings.Builder
	edit(t, path, func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				_, err := fmt.Fprintf(&content, "%s %x %x\n", name, key, value)
				return err
			})
		})
	})
	return content.String()
}

// These have the secret "0123456789abcdef", and no segments.
const (
	emptyFormat1 = "ratelimiter 686561646572 013031323334353637383961626364656600000000000000000000000000000000000000000000000000000000000000003e10f4e8"
	emptyFormat2 = "ratelimiter 686561646572 023031323334353637383961626364656600000000000000000000000000000000000000000000000000000000000000007377401f"
)

// Every later release must read testdata/format1.txt. Never change it.
func TestFormat1(t *testing.T) {
	golden := strings.ReplaceAll(string(read(t, "testdata/format1.txt")), "\r", "")
	templates := []ratelimiter.Limiter{
		algorithms.NewTokenBucket(3, day, 3), algorithms.NewFixedWindow(3, day), algorithms.NewSlidingWindowLog(3, day),
		algorithms.NewSlidingWindowCounter(3, day), algorithms.NewCalendarWindow(3, algorithms.Month, time.Time{}),
	}
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, emptyFormat1)
		s := open(t, path, 0)
		for _, template := range templates {
			take(t, newLimiter(t, s, "golden", template).GetOrAdd("alice"), 2)
		}
		require.NoError(t, newLimiter(t, s, "golden", algorithms.NewInFlight(3, time.Minute)).GetOrAdd("alice").Block(t.Context(), day))
		_, err := s.Store(t.Context(), "raw", ratelimiter.Record{}, []byte("value"), 0)
		require.NoError(t, err)
		take(t, daily(t, s, 1).GetOrAdd("bob"), 1)
		aSecondPasses()
		require.NoError(t, daily(t, s, 1).GetOrAdd("bob").Reset(t.Context()))
		require.NoError(t, s.Close())

		ordinary, _, _ := strings.Cut(golden, "\n\n")
		assert.Equal(t, ordinary+"\n", contentOf(t, path))

		s = open(t, fileWith(t, ordinary), 0)
		for _, template := range templates {
			assert.Equal(t, 1, peek(t, newLimiter(t, s, "golden", template).GetOrAdd("alice")).Remaining)
		}
		assert.True(t, peek(t, newLimiter(t, s, "golden", algorithms.NewInFlight(3, time.Minute)).GetOrAdd("alice")).Blocked)
		record, err := s.Load(t.Context(), "raw")
		require.NoError(t, err)
		assert.Equal(t, "value", string(record.Value))
		assert.True(t, daily(t, s, 1).GetOrAdd("bob").Allow())
	})
}

// The release that wrote this file evicted "a" or "b" when it was exhausted, and went on refusing it.
func TestTheLockoutsOfAnOlderReleaseHold(t *testing.T) {
	_, lockedOut, _ := strings.Cut(strings.ReplaceAll(string(read(t, "testdata/format1.txt")), "\r", ""), "\n\n")
	allowed := func(t *testing.T, path string, keys ...string) (passed []string) {
		s := open(t, path, 0)
		l := daily(t, s, 1)
		for _, key := range keys {
			if l.GetOrAdd(key).Allow() {
				passed = append(passed, key)
			}
		}
		require.NoError(t, s.Close())
		return passed
	}
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, lockedOut)
		assert.Equal(t, []string{"new"}, allowed(t, path, "a", "b", "new"))

		s := open(t, path, 0)
		require.NoError(t, os.Remove(path)) // so that all is written anew
		require.NoError(t, s.Close())
		assert.Empty(t, allowed(t, path, "a", "b", "new"))

		reset := copyOf(t, path)
		s = open(t, reset, 0)
		for _, key := range []string{"a", "b"} {
			require.NoError(t, daily(t, s, 1).GetOrAdd(key).Reset(t.Context()))
		}
		require.NoError(t, s.Close())
		assert.Len(t, allowed(t, reset, "a", "b"), 2)

		time.Sleep(day + time.Second)
		assert.Len(t, allowed(t, path, "a", "b"), 2)
	})
}

func TestANewerFormat(t *testing.T) {
	_, err := file.Open(fileWith(t, emptyFormat2), file.Options{})
	assert.ErrorContains(t, err, "it has format 2 and this release reads 1")
}
