package service

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func TestOpenPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	base := "postgresql://postgres:secret@" + server.Addr
	for _, rest := range []string{"/postgres?sslmode=wrong", "/postgres?table=a.b.c", "/secret@" + server.Addr} {
		_, _, err := openPostgres(t.Context(), base+rest)
		require.ErrorAs(t, err, new(misuse), rest)
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, rest := range []string{"/absent", "/postgres?table=absent.limits"} {
		_, _, err := openPostgres(t.Context(), base+rest)
		require.ErrorIs(t, err, errors.ErrUnsupported, rest)
		assert.NotContains(t, err.Error(), "secret")
	}

	server.Kill()
	s, closePool, err := openPostgres(t.Context(), base+"/postgres")
	require.NoError(t, err, "a server that is down is an outage")
	err = backend.Check(t.Context(), s)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")
	server.Start()
	assert.NoError(t, backend.Check(t.Context(), s), "the table is created now")
	assert.NoError(t, closePool())
}
