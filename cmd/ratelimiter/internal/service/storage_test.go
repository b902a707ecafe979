package service_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/command"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// shared checks that two instances with these flags have one allowance between them.
func shared(t *testing.T, flags ...string) {
	flags = append(flags, "-storage-timeout", "10s")
	expect(t, start(t, oneRule, flags...).URL, "200 GET /a"+alice)
	expect(t, start(t, oneRule, flags...).URL, "429 GET /a"+alice)
}

func TestSentinel(t *testing.T) {
	shared(t, "-storage", "redis+sentinel://"+testserver.Sentinel(t, testserver.Redis(t)).Addr+"?master_name=main")
}

func TestPostgres(t *testing.T) {
	shared(t, "-storage", testserver.PostgresURL(testserver.Postgres(t).Addr))
}

func TestUnixSocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	testserver.Redis(t, "--unixsocket", socket)
	shared(t, "-storage", "redis+unix://"+socket+"?db=1")
}

func TestTLSWithOwnAuthorityAndClientCertificate(t *testing.T) {
	cert, key := testserver.Certificate(t)
	addr := testserver.FreeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	testserver.Redis(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
	shared(t, "-storage", "rediss://"+addr, "-storage-ca", cert, "-storage-cert", cert, "-storage-key", key)

	untrusting := start(t, oneRule, "-storage", "rediss://"+addr)
	assert.True(t, servicetest.Eventually(func() bool { return strings.Contains(untrusting.Log(), "unknown authority") }))
}

func TestItStartsThoughMemcachedsNameDoesNotResolve(t *testing.T) {
	s := servicetest.New(t, oneRule)
	serveUntilExit(t, s, nil, s.Flags("-storage", "memcached://not..a.name"), 1) // which no resolver is asked about
	expect(t, s.URL, "200 GET /a"+alice, "429 GET /a"+alice)
	assert.Contains(t, s.Log(), "no such host")
}

func TestItDoesNotStartOnAStorageThatCanNeverWork(t *testing.T) {
	redis := testserver.Redis(t)
	redis.Command("ACL SETUSER default -time")
	guarded := testserver.Redis(t)
	guarded.Command("CONFIG SET requirepass right")
	for url, remedy := range map[string]string{
		"redis://" + redis.Addr:          "+time",
		"redis://" + guarded.Addr:        "name and password",
		"redis://:wrong@" + guarded.Addr: "name and password",
		"redis://" + redis.Addr + "/99":  "choose a database",
		"redis://" + testserver.Redis(t, "--rename-command", "APPEND", "").Addr: "in APPEND); use Redis 6.2 or later",
		"memcached://" + testserver.Memcached(t, "-C").Addr:                     "start it without -C",
	} {
		var out strings.Builder
		program := command.Command{Getenv: func(string) string { return "" }, Stdout: &out, Stderr: &out}
		assert.Equal(t, 1, program.Run(t.Context(), servicetest.New(t, oneRule).Flags("-storage", url)))
		assert.Contains(t, out.String(), remedy)
	}
}
