package store

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestOpenPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	base := "postgresql://postgres:secret@" + server.Addr
	for _, rest := range []string{"/postgres?sslmode=wrong", "/postgres?table=a.b.c", "/secret@" + server.Addr} {
		_, err := Open(t.Context(), base+rest, Options{})
		require.True(t, cli.IsUsage(err), rest)
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, rest := range []string{"/absent", "/postgres?table=absent.limits"} {
		_, err := Open(t.Context(), base+rest, Options{})
		require.ErrorIs(t, err, errors.ErrUnsupported, rest)
		assert.NotContains(t, err.Error(), "secret")
	}

	server.Kill()
	s, err := Open(t.Context(), base+"/postgres", Options{})
	require.NoError(t, err, "a server that is down is an outage")
	err = ratelimiter.CheckStorage(t.Context(), s.Storage)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")
	server.Start()
	assert.NoError(t, ratelimiter.CheckStorage(t.Context(), s.Storage), "the table is created now")
	assert.NoError(t, s.Close())
}
