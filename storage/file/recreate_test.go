//go:build unix

package file_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/storage/file"
)

// openWithUsedKey returns a storage that has written the key "before", and has nothing left to write.
func openWithUsedKey(t *testing.T, path string) *file.Storage {
	s := open(t, path, 0)
	take(t, daily(t, s, 1).GetOrAdd("before"), 1)
	require.NoError(t, s.Close())
	return open(t, path, 0)
}

func assertUsed(t *testing.T, path string, keys ...string) {
	t.Helper()
	l := daily(t, open(t, copyOf(t, path), 0), 1)
	for _, key := range keys {
		assert.False(t, l.GetOrAdd(key).Allow(), key)
	}
}

func TestARemovedFileIsMadeAgain(t *testing.T) {
	const keys = 70_000 // more than one step of a snapshot
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		l := daily(t, open(t, path, 0), 1)
		for i := range keys {
			l.GetOrAdd(strconv.Itoa(i)).Allow()
		}
		time.Sleep(300 * time.Millisecond) // one write, which leaves a snapshot under way
		synctest.Wait()

		require.NoError(t, os.Remove(path))
		take(t, l.GetOrAdd("after"), 1)
		require.NoError(t, l.GetOrAdd("0").Reset(t.Context()))
		aSecondPasses()
		take(t, l.GetOrAdd("later"), 1)
		aSecondPasses()

		assert.Equal(t, keys+1, open(t, copyOf(t, path), 0).Stats().Keys)
		assertUsed(t, path, "1", "after", "later")
		_, err := file.Open(path, file.Options{})
		assert.ErrorIs(t, err, file.ErrLocked)
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
		entries, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		assert.Len(t, entries, 1, "no temporary file is left")
	})
}

func TestCloseMakesARemovedFileAgain(t *testing.T) {
	path := newPath(t)
	s := openWithUsedKey(t, path)
	require.NoError(t, os.Remove(path))
	require.NoError(t, s.Close())
	assertUsed(t, path, "before")
}

// This needs the real clock, as the path is not watched in a bubble.
func TestAnIdleStorageMakesARemovedFileAgain(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	openWithUsedKey(t, path)
	for range 2 {
		require.NoError(t, os.Remove(path))
		require.EventuallyWithT(t, func(c *assert.CollectT) { assert.FileExists(c, path) }, time.Minute, 10*time.Millisecond)
		assertUsed(t, path, "before")
	}
}

func TestARemovedFileIsMadeAgainBehindItsLink(t *testing.T) {
	link, target := newPath(t), newPath(t)
	require.NoError(t, os.Symlink(target, link))
	s := openWithUsedKey(t, link)
	require.NoError(t, os.Remove(target))
	require.NoError(t, s.Close())
	assertUsed(t, target, "before")
}

func TestARemovedDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := openWithUsedKey(t, path)
		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		take(t, daily(t, s, 1).GetOrAdd("after"), 1)
		aSecondPasses()
		require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
		aSecondPasses()
		assertUsed(t, path, "before", "after")

		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		assert.ErrorContains(t, s.Close(), "has been removed, and cannot be made again")
	})
}

func TestAReplacedFileIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := openWithUsedKey(t, path)
		require.NoError(t, os.Remove(path))
		require.NoError(t, os.WriteFile(path, []byte("theirs"), 0o600))
		take(t, daily(t, s, 1).GetOrAdd("after"), 1)
		aSecondPasses()
		assert.ErrorContains(t, s.Close(), "has been replaced")
		assert.Equal(t, "theirs", string(read(t, path)))
	})
}

func TestAStorageThatIsNeverClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := file.Open(newPath(t), file.Options{})
		require.NoError(t, err)
		time.Sleep(100 * 365 * day)
	})

	s, err := file.Open(newPath(t), file.Options{})
	require.NoError(t, err)
	dropped := weak.Make(s)
	assert.Eventually(t, func() bool {
		runtime.GC()
		return dropped.Value() == nil
	}, 10*time.Second, 10*time.Millisecond)
}
