package file_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

const (
	filledKeys = 240
	metaPages  = 2 // a bbolt file starts with them, and commits to each in turn
)

// filled returns a file with branches, leaves and free pages.
func filled(t *testing.T) string {
	path := newPath(t)
	for round := range 8 {
		s := open(t, path, 0)
		l := daily(t, s, 1)
		for i := range filledKeys / 8 {
			take(t, l.GetOrAdd(strconv.Itoa(8*i+round)), 1)
		}
		require.NoError(t, s.Close())
	}
	return path
}

// refusedOrWhole opens a file with the given content. It must fail and change nothing, or else have lost nothing.
func refusedOrWhole(t *testing.T, path string, content []byte, what string) (refused bool) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, content, 0o600))
	s, err := file.Open(path, file.Options{})
	if err != nil {
		require.ErrorIs(t, err, boltlog.ErrDamaged, what) // and not ErrLocked, by an earlier failure
		require.True(t, bytes.Equal(content, read(t, path)), what)
		return true
	}
	require.Equal(t, filledKeys, s.Stats().Keys, what)
	require.False(t, daily(t, s, 1).GetOrAdd("7").Allow(), what)
	require.NoError(t, s.Close(), what)
	return false
}

// checksummed returns the offsets of the header, the segments and their keys. Those of stale copies are among them.
func checksummed(t *testing.T, path string) (offsets []int) {
	content := read(t, path)
	add := func(part []byte) {
		for from := 0; ; from += len(part) {
			i := bytes.Index(content[from:], part)
			if i < 0 {
				return
			}
			from += i
			for j := range part {
				offsets = append(offsets, from+j)
			}
		}
	}
	edit(t, copyOf(t, path), func(tx *bolt.Tx) error {
		add(tx.Bucket([]byte("ratelimiter")).Get([]byte("header")))
		return tx.Bucket([]byte("log")).ForEach(func(key, segment []byte) error {
			add(append(bytes.Clone(key), segment...))
			return nil
		})
	})
	return offsets
}

func TestDamageAnywhereInTheLog(t *testing.T) {
	t.Parallel()
	original, path, random := filled(t), newPath(t), rand.New(rand.NewPCG(1, 2))
	whole, offsets := read(t, original), checksummed(t, original)
	tried, refused := 0, 0
	for i := 0; i < len(offsets); i += 1 + min(i/100, 50) { // every byte of the header, then ever fewer
		content := bytes.Clone(whole)
		content[offsets[i]] ^= 1 << random.IntN(8)
		tried++
		if refusedOrWhole(t, path, content, "a bit at "+strconv.Itoa(offsets[i])) {
			refused++
		}
	}
	assert.Greater(t, refused, tried/4)

	pageSize := os.Getpagesize()
	for page := metaPages * pageSize; page < len(whole); page += pageSize {
		content := bytes.Clone(whole)
		clear(content[page:][:pageSize])
		refusedOrWhole(t, path, content, "zeros at "+strconv.Itoa(page))
	}
}

func TestAFileThatIsCutShort(t *testing.T) {
	whole, path := read(t, filled(t)), newPath(t)
	used := len(bytes.TrimRight(whole, "\x00"))
	for size := 1; size < used; size += os.Getpagesize() / 4 {
		assert.True(t, refusedOrWhole(t, path, whole[:size], "cut to "+strconv.Itoa(size)))
	}
	require.NoError(t, os.Truncate(path, 0))
	assert.Zero(t, open(t, path, 0).Stats().Keys, "an empty file counts as new")
}

func TestATornMetaPageLosesOnlyItsWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, pageSize := newPath(t), os.Getpagesize()
		l := daily(t, open(t, path, 0), 10)
		for used := range 2 * metaPages {
			before := read(t, path)
			take(t, l.GetOrAdd("key"), 1)
			aSecondPasses()

			// The write has reached the disk but for the second half of bbolt's 80 bytes of meta.
			content, torn := read(t, path), newPath(t)
			for page := range metaPages {
				copy(content[page*pageSize:][40:80], before[page*pageSize:][40:80])
			}
			require.NoError(t, os.WriteFile(torn, content, 0o600))
			s := open(t, torn, 0)
			assert.Equal(t, 10-used-1, take(t, daily(t, s, 10).GetOrAdd("key"), 1).Remaining)
			require.NoError(t, s.Close())
			assert.Equal(t, 10-used-1, peek(t, daily(t, open(t, torn, 0), 10).GetOrAdd("key")).Remaining, "it can be written again")
		}
	})
}

func TestAMissingSegment(t *testing.T) {
	whole := filled(t)
	for _, skip := range []int{0, 3, 7} {
		path := copyOf(t, whole)
		edit(t, path, func(tx *bolt.Tx) error {
			c := tx.Bucket([]byte("log")).Cursor()
			c.First()
			for range skip {
				c.Next()
			}
			return c.Delete()
		})
		assert.True(t, refusedOrWhole(t, path, read(t, path), "without segment "+strconv.Itoa(skip)))
	}
}

func TestAnotherProgramsFile(t *testing.T) {
	path := newPath(t)
	edit(t, path, func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("theirs"))
		return err
	})
	assert.True(t, refusedOrWhole(t, path, read(t, path), "a bbolt file"))

	db, err := bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(*bolt.Tx) error { return nil }))
	require.NoError(t, db.Close())
	assert.True(t, refusedOrWhole(t, path, read(t, path), "a bbolt file that opening for writing would change"))
	assert.True(t, refusedOrWhole(t, path, bytes.Repeat([]byte("text\n"), 10_000), "text"))
}
