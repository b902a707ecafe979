//go:build unix

package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "ratelimiter")
	if err == nil {
		binary, err = servicetest.Build(dir)
	}
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

func limitOf(n int) string {
	return fmt.Sprintf(`{"algorithm": "FixedWindowCounter", "routes": [{"route": "/*", "limit": %d, "interval": "1d"}]}`, n)
}

// flood asks for one key from many callers until it has been refused often, and
// returns how many times it was allowed. Any other answer fails the test.
func flood(t *testing.T, urls ...string) int64 {
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for caller := range 16 {
		wg.Go(func() {
			for refused := 0; refused < 20; {
				reply, err := servicetest.Try("GET", urls[caller%len(urls)], "", "X-Rate-Limit-Key: k")
				switch {
				case reply.Status == http.StatusOK:
					allowed.Add(1)
				case assert.Equal(t, http.StatusTooManyRequests, reply.Status, err):
					refused++
				default:
					return
				}
			}
		})
	}
	wg.Wait()
	return allowed.Load()
}

func TestTwoInstancesOnOneRedis(t *testing.T) {
	argv := []string{binary, "-storage", "redis://" + testserver.Redis(t).Addr, "-storage-timeout", "10s"}
	a, b := servicetest.Start(t, limitOf(1000), argv...), servicetest.Start(t, limitOf(1000), argv...)
	assert.EqualValues(t, 1000, flood(t, a.URL, b.URL))
}

func TestStoppingWritesWhatWasAdmittedWithinATolerance(t *testing.T) {
	argv := []string{binary, "-storage", "redis://" + testserver.Redis(t).Addr, "-storage-timeout", "10s"}
	s := servicetest.Start(t, strings.Replace(limitOf(1000), "{", `{"tolerance": "10%", `, 1), argv...)
	for range 20 {
		servicetest.Expect(t, s.URL, "200 GET /; X-Rate-Limit-Key: k")
	}
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, s.Cmd.Wait(), s.Log())
	assert.EqualValues(t, 980, flood(t, servicetest.Start(t, limitOf(1000), argv...).URL))
}

func TestReloadsUnderLoadLoseNoRequestAndNoCount(t *testing.T) {
	const limit = 10_000
	s := servicetest.Start(t, limitOf(limit), binary)
	files := []string{limitOf(limit), "{broken", strings.Replace(limitOf(limit), "[", `[{"route": "/x", "limit": 1, "interval": "1s"}, `, 1)}
	allowed := make(chan int64, 1)
	go func() { allowed <- flood(t, s.URL) }()
	for i := 0; len(allowed) == 0; i++ {
		s.Replace(files[i%len(files)])
		lines := strings.Count(s.Log(), "\n")
		require.NoError(t, s.Cmd.Process.Signal(syscall.SIGHUP))
		require.True(t, servicetest.Eventually(func() bool { return strings.Count(s.Log(), "\n") > lines }))
	}
	assert.EqualValues(t, limit, <-allowed)
	assert.Equal(t, limit, s.Metric(`ratelimiter_decisions_total{outcome="allowed",rule="/*"}`))
	assert.Positive(t, s.Metric(`ratelimiter_reloads_total{result="ok"}`))
}

func TestHangUpReloadsAnUnchangedFile(t *testing.T) {
	s := servicetest.Start(t, limitOf(1), binary)
	servicetest.Expect(t, s.URL, "200 GET /; X-Rate-Limit-Key: k")
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGHUP))
	s.Await("reloaded")
	servicetest.Expect(t, s.URL, "429 GET /; X-Rate-Limit-Key: k")
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", strings.TrimPrefix(address, "http://"))
	return err == nil && conn.Close() == nil
}

// drains checks that a request, once it is held, is still answered after SIGTERM.
func drains(t *testing.T, s *servicetest.Service, held, release func()) {
	status := make(chan int)
	go func() {
		reply, _ := servicetest.Try("GET", s.URL, "", "X-Rate-Limit-Key: k")
		status <- reply.Status
	}()
	held()
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	assert.True(t, servicetest.Eventually(func() bool { return !listens(s.URL) }))
	release()
	assert.Equal(t, http.StatusOK, <-status)
	assert.NoError(t, s.Cmd.Wait(), s.Log())
}

func TestDrainsDecisions(t *testing.T) {
	redis := testserver.Redis(t)
	file := strings.Replace(limitOf(1), "{", `{"onFailure": "closed", `, 1)
	s := servicetest.Start(t, file, binary, "-storage", "redis://"+redis.Addr+"?read_timeout=15s", "-storage-timeout", "15s")
	redis.Command("CLIENT PAUSE 15000 WRITE")
	drains(t, s, func() {
		require.True(t, servicetest.Eventually(func() bool { return strings.Contains(redis.Command("INFO clients"), "blocked_clients:1") }))
	}, func() { redis.Command("CLIENT UNPAUSE") })
}

func TestDrainsProxiedRequests(t *testing.T) {
	held, released := make(chan bool), make(chan bool)
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(held)
		<-released
	}))
	defer backend.Close()
	drains(t, servicetest.Start(t, limitOf(1), binary, "-upstream", backend.URL), func() { <-held }, func() { close(released) })
}
