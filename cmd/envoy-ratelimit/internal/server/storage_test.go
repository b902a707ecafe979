package server_test

import (
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// burst makes calls from many callers at once. Those that miss their deadline are late.
func burst(t *testing.T, calls int, deadline time.Duration, clients ...envoytest.Client) (admitted, late int) {
	var all sync.WaitGroup
	var left, passed, missed atomic.Int64
	left.Store(int64(calls))
	for i := range callers {
		all.Go(func() {
			for left.Add(-1) >= 0 {
				ctx, stop := context.WithTimeout(t.Context(), deadline)
				response, err := clients[i%len(clients)](ctx, envoytest.Request("edge", "user=a"))
				stop()
				if status.Code(err) == codes.DeadlineExceeded {
					missed.Add(1)
				} else if assert.NoError(t, err) && response.GetOverallCode() == rls.RateLimitResponse_OK {
					passed.Add(1)
				}
			}
		})
	}
	all.Wait()
	return int(passed.Load()), int(missed.Load())
}

const callers = 16

func admitted(t *testing.T, calls int, clients ...envoytest.Client) int {
	passed, late := burst(t, calls, time.Minute, clients...)
	assert.Zero(t, late)
	return passed
}

func TestTwoInstancesShareALimit(t *testing.T) {
	for name, environ := range map[string]func(*testing.T) string{
		"password": func(t *testing.T) string {
			redis := testserver.Redis(t)
			redis.Command("ACL SETUSER limiter on >pass:word ~* +@all")
			redis.Command("ACL SETUSER default off")
			return "REDIS_AUTH=limiter:pass:word REDIS_URL=" + redis.Addr
		},
		"socket": func(t *testing.T) string {
			socket := filepath.Join(t.TempDir(), "s")
			testserver.Redis(t, "--unixsocket", socket)
			return "REDIS_SOCKET_TYPE= REDIS_URL=" + socket
		},
		"TLS": func(t *testing.T) string {
			cert, key := testserver.Certificate(t)
			addr := testserver.FreeAddr(t)
			_, port, _ := strings.Cut(addr, ":")
			testserver.Redis(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
			return "REDIS_TLS=true REDIS_URL=" + addr + " REDIS_TLS_CACERT=" + cert + " REDIS_TLS_CLIENT_CERT=" + cert + " REDIS_TLS_CLIENT_KEY=" + key
		},
		"cluster": func(t *testing.T) string {
			nodes := testserver.RedisCluster(t)
			return "REDIS_TYPE=CLUSTER REDIS_URL=" + nodes[0].Addr + "," + nodes[1].Addr
		},
		"Sentinel": func(t *testing.T) string {
			return "REDIS_TYPE=sentinel REDIS_URL=main," + testserver.Sentinel(t, testserver.Redis(t)).Addr
		},
		"memcached": func(t *testing.T) string {
			return "BACKEND_TYPE=memcache MEMCACHE_HOST_PORT=" + testserver.Memcached(t).Addr
		},
		"Postgres": func(t *testing.T) string {
			return "BACKEND_TYPE=" + testserver.PostgresURL(testserver.Postgres(t).Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			environ := strings.Fields(environ(t))
			a, b := start(t, limitOf("100"), environ...), start(t, limitOf("100"), environ...)
			assert.Equal(t, 100, admitted(t, 300, a.Client(), b.Client()), a.Log()+b.Log())
			assert.True(t, start(t, limitOf("100"), append(environ, "CACHE_KEY_PREFIX=other")...).allows("a"))
		})
	}
}

func TestARotatedPasswordNeedsNoRestart(t *testing.T) {
	redis := testserver.Redis(t)
	file := filepath.Join(t.TempDir(), "auth")
	setPassword := func(password string) {
		require.NoError(t, os.WriteFile(file, []byte("limiter:"+password+"\n"), 0o600))
		redis.Command("ACL SETUSER limiter on resetpass >" + password + " ~* +@all")
		redis.Command("CLIENT KILL USER limiter")
	}
	setPassword("old")
	s := start(t, limitOf("1"), "REDIS_URL="+redis.Addr, "REDIS_AUTH_FILE="+file)
	assert.True(t, s.allows("a"))

	setPassword("new")
	assert.True(t, s.allows("b"))
	s.stop()
	assert.False(t, start(t, limitOf("1"), "REDIS_URL="+redis.Addr).allows("b"), "the charge reached Redis")
}

func TestAFileKeepsCountsThroughARestart(t *testing.T) {
	file := "BACKEND_TYPE=file:" + filepath.Join(t.TempDir(), "usage.db")
	first := start(t, limitOf("1"), file)
	assert.True(t, first.allows("a"))
	first.stop()
	assert.False(t, start(t, limitOf("1"), file).allows("a"))
}

func TestLimitsHoldWhileRedisIsFrozen(t *testing.T) {
	redis := testserver.Redis(t)
	s := start(t, limitOf("100"), "REDIS_URL="+redis.Addr, "REDIS_HEALTH_CHECK_ACTIVE_CONNECTION=true")
	client := s.Client()
	assert.Equal(t, 30, admitted(t, 30, client))

	redis.Freeze()
	assert.Equal(t, 40, admitted(t, 40, client))
	assert.True(t, servicetest.Eventually(func() bool { return s.get(s.HTTP, "/healthcheck").Status == 500 }))
	redis.Thaw()
	s.await(s.HTTP, "/healthcheck", "OK")
	s.stop()

	assert.Equal(t, 30, admitted(t, 50, start(t, limitOf("100"), "REDIS_URL="+redis.Addr).Client()), "each call was written back once")
}

func TestLimitsHoldWhileRedisIsSlowerThanTheDeadline(t *testing.T) {
	for _, yaml := range []string{limitOf("50"), strings.Replace(limitOf("50"), "{unit", "{algorithm: token_bucket, unit", 1)} {
		proxy := testserver.NewProxy(t, testserver.Redis(t).Addr, 0)
		client := start(t, yaml, "REDIS_URL="+proxy.Addr).Client()
		assert.Equal(t, 10, admitted(t, 10, client))
		proxy.SetDelay(210 * time.Millisecond)
		// Every round trip is too long, but on a busy machine a quick answer can be late too.
		passed, late := burst(t, 160, 200*time.Millisecond, client)
		assert.Less(t, late, 80)
		assert.InDelta(t, 40, passed, float64(callers+late), "only the calls in flight can miss each other")
	}
}

func TestServicesLearnOfEachOtherFromAnswersThatComeTooLate(t *testing.T) {
	for _, yaml := range []string{limitOf("200"), strings.Replace(limitOf("200"), "{unit", "{algorithm: token_bucket, unit", 1)} {
		proxy := testserver.NewProxy(t, testserver.Redis(t).Addr, 0)
		var fleet []envoytest.Client
		for range 4 {
			fleet = append(fleet, start(t, yaml, "REDIS_URL="+proxy.Addr).Client())
		}
		assert.Equal(t, 32, admitted(t, 32, fleet...))
		proxy.SetDelay(80 * time.Millisecond)
		passed, late := burst(t, 480, 80*time.Millisecond, fleet...)
		assert.InDelta(t, 168, passed, float64(3*callers+late), "only the calls under way can miss each other")
	}
}

func TestClientCertificates(t *testing.T) {
	cert, key := testserver.Certificate(t)
	otherCert, otherKey := testserver.Certificate(t)
	call := func(name string, client store.TLSFiles) error {
		s := start(t, limitOf("1"), inMemory, "GRPC_SERVER_USE_TLS=true", "GRPC_SERVER_TLS_CERT="+cert, "GRPC_SERVER_TLS_KEY="+key,
			"GRPC_CLIENT_TLS_CACERT="+cert, "GRPC_CLIENT_TLS_SAN="+name)
		config := new(tls.Config)
		require.NoError(t, client.AddTo(config))
		conn := s.Dial(grpc.WithTransportCredentials(credentials.NewTLS(config)))
		_, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), envoytest.Request("edge", "user=a"))
		return err
	}
	assert.NoError(t, call("127.0.0.1", store.TLSFiles{CA: cert, Cert: cert, Key: key}))
	assert.Error(t, call("envoy", store.TLSFiles{CA: cert, Cert: cert, Key: key}))
	assert.Error(t, call("", store.TLSFiles{CA: cert, Cert: otherCert, Key: otherKey}))
	assert.Error(t, call("", store.TLSFiles{CA: cert}))
}

func TestAUnixSocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	s := start(t, limitOf("1"), inMemory, "GRPC_UDS="+socket)
	s.GRPC = "unix://" + socket
	assert.True(t, s.allows("a"))
}
