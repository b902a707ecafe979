package file_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/ratelimiter/ratelimiter/internal/core/boltlog"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

const filledKeys = 240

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

func TestDamageAnywhere(t *testing.T) {
	t.Parallel()
	whole, path, random := read(t, filled(t)), newPath(t), rand.New(rand.NewPCG(1, 2))
	pageSize, used := os.Getpagesize(), len(bytes.TrimRight(whole, "\x00"))
	var offsets []int
	for page := 0; page < used; page += pageSize { // where the structure is
		for i := range 80 {
			offsets = append(offsets, page+i)
		}
	}
	for range 200 {
		offsets = append(offsets, random.IntN(used))
	}
	refused := 0
	for _, offset := range offsets {
		content := bytes.Clone(whole)
		content[offset] ^= 1 << random.IntN(8)
		if refusedOrWhole(t, path, content, "a bit at "+strconv.Itoa(offset)) {
			refused++
		}
	}
	assert.Greater(t, refused, len(offsets)/4)

	for page := 0; page < used; page += pageSize {
		content := bytes.Clone(whole)
		clear(content[page:][:pageSize])
		refusedOrWhole(t, path, content, "zeros at "+strconv.Itoa(page))
		copy(content[page:][:pageSize], whole[random.IntN(used/pageSize)*pageSize:])
		refusedOrWhole(t, path, content, "another page at "+strconv.Itoa(page))
	}
	for size := 1; size < used; size += pageSize / 4 {
		assert.True(t, refusedOrWhole(t, path, whole[:size], "cut to "+strconv.Itoa(size)))
	}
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
	assert.True(t, refusedOrWhole(t, path, bytes.Repeat([]byte("text\n"), 10_000), "text"))
}

func TestARemovedFileIsReported(t *testing.T) {
	path := newPath(t)
	s, err := file.Open(path, file.Options{})
	require.NoError(t, err)
	if os.Remove(path) != nil {
		require.NoError(t, s.Close())
		t.Skip("this system does not remove an open file")
	}
	take(t, daily(t, s, 1).GetOrAdd("key"), 1)
	assert.ErrorContains(t, s.Close(), "has been removed or replaced")
}
