//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

func connect(t *testing.T, url string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return conn
}

// status sends text, and returns the status of the response.
func status(t *testing.T, conn net.Conn, text string) int {
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestMoreConnectionsThanFileDescriptors(t *testing.T) {
	const request = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Rate-Limit-Key: k\r\n\r\n"
	for flag, want := range map[string]int{"-mode=default": 429, "-upstream=http://" + testserver.FreeAddr(t): 429, "admin": 200, "probes": 200} {
		argv := []string{"sh", "-c", `ulimit -n 32 && exec "$@"`, "sh", binary, "-probes=0"}
		if flag[0] == '-' {
			argv, flag = append(argv, flag), "address"
		}
		s := servicetest.Start(t, limitOf(0), argv...)
		address := s.Await(flag + `=(\S+)`)[1]
		var crowd []net.Conn
		for range 40 {
			crowd = append(crowd, connect(t, address))
		}
		s.Await("have to wait.*" + regexp.QuoteMeta(address) + ".*too many open files")
		last := connect(t, address)
		for _, conn := range crowd {
			conn.Close()
		}
		assert.Equal(t, want, status(t, last, request), flag)
	}
}

func TestAnUnsentBodyDoesNotFailTheDrain(t *testing.T) {
	s := servicetest.Start(t, limitOf(0), binary, "-upstream", "http://"+testserver.FreeAddr(t))
	assert.Equal(t, http.StatusTooManyRequests, status(t, connect(t, s.URL), "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 10\r\n\r\n"))
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, s.Cmd.Wait(), s.Log())
}

func TestIdleConnectionsDoNotFailTheDrain(t *testing.T) {
	s := servicetest.Start(t, limitOf(1), binary)
	assert.Equal(t, http.StatusOK, status(t, connect(t, s.URL), "GET / HTTP/1.1\r\nHost: h\r\nX-Rate-Limit-Key: k\r\n\r\n"))
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, s.Cmd.Wait(), s.Log())
}

// webSocket opens one through the service, to a backend that echoes.
func webSocket(t *testing.T, flags ...string) (*servicetest.Service, net.Conn) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, buffered, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
		}
	}))
	t.Cleanup(backend.Close)
	s := servicetest.Start(t, limitOf(1), append([]string{binary, "-upstream", backend.URL}, flags...)...)
	conn := connect(t, s.URL)
	require.Equal(t, http.StatusSwitchingProtocols, status(t, conn, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"))
	return s, conn
}

func TestDrainsWebSockets(t *testing.T) {
	s, conn := webSocket(t)
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	require.True(t, servicetest.Eventually(func() bool { return !listens(s.URL) }))
	for range 1000 { // enough to outlast a process that is on its way out
		_, err := io.WriteString(conn, "ping")
		require.NoError(t, err)
		_, err = io.ReadFull(conn, make([]byte, 4))
		require.NoError(t, err)
	}
	require.NoError(t, conn.Close())
	assert.NoError(t, s.Cmd.Wait(), s.Log())
}

func TestCtrlCWaitsForNeitherTheDelayNorWebSockets(t *testing.T) {
	s, _ := webSocket(t, "-shutdown-delay=20s")
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGINT))
	assert.NoError(t, s.Cmd.Wait(), s.Log())
	assert.NotContains(t, s.Log(), "still serving")
}

func TestServesButIsNotReadyDuringTheShutdownDelay(t *testing.T) {
	s := servicetest.Start(t, limitOf(1), binary, "-probes=0", "-shutdown-delay=20s")
	probes := "http://" + s.Await(`probes=(\S+)`)[1]
	servicetest.Expect(t, probes, "200 GET /readyz")
	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	s.Await("still serving")
	servicetest.Expect(t, probes, "503 GET /readyz", "200 GET /healthz")
	servicetest.Expect(t, s.URL, "200 GET /; X-Rate-Limit-Key: k", "429 GET /; X-Rate-Limit-Key: k")

	require.NoError(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	assert.ErrorContains(t, s.Cmd.Wait(), "signal: terminated")
}
