//go:build unix

package boltlog

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecreateTakesThePathLastAndOnlyIfItIsFree(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "log.db")
	l, err := Open(path, func(*Log) error { return nil })
	require.NoError(t, err)
	defer l.Close()
	require.NoError(t, os.Remove(path))

	err = l.Recreate(func(yield func([]byte) bool) {
		yield([]byte("snapshot"))
		assert.NoFileExists(t, path, "a crash now would leave half a file")
		require.NoError(t, os.WriteFile(path, []byte("theirs"), 0o600))
	})
	assert.ErrorIs(t, err, fs.ErrExist)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "theirs", string(content))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1, "no temporary file is left")
}
