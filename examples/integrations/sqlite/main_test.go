package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/storage/storagetest"
)

func TestStorage(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) ratelimiter.Storage {
		s, err := Open(filepath.Join(t.TempDir(), "limits.db"))
		require.NoError(t, err)
		t.Cleanup(func() { s.Close() })
		return s
	})
}

func Example() {
	main()
	// Output:
	// first run
	// allowed: true remaining: 2
	// allowed: true remaining: 1
	// after a restart
	// allowed: true remaining: 0
	// allowed: false remaining: 0
}
