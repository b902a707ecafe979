//go:build unix

package main

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
)

func (d deployment) kill(t *testing.T) {
	require.NoError(t, d.service.Cmd.Process.Kill())
	require.Error(t, d.service.Cmd.Wait())
}

// hang leaves the service's ports open, with nobody to answer on them.
func (d deployment) hang(t *testing.T) {
	require.NoError(t, d.service.Cmd.Process.Signal(syscall.SIGSTOP))
	var state syscall.WaitStatus
	_, err := syscall.Wait4(d.service.Cmd.Process.Pid, &state, syscall.WUNTRACED, nil)
	require.NoError(t, err)
}

// await asks for the path that siteRules refuse until the answer has that status. It does not wait for a request that hangs.
func (d deployment) await(t *testing.T, status int) {
	t.Helper()
	client := http.Client{Transport: servicetest.Transport, Timeout: 500 * time.Millisecond}
	require.True(t, servicetest.Eventually(func() bool {
		response, err := client.Get(d.url + "/paid")
		return err == nil && response.Body.Close() == nil && response.StatusCode == status
	}), "no answer was %d", status)
}

func TestByDefaultProxiesFailWithoutTheService(t *testing.T) {
	for name, proxy := range map[string]struct {
		setUp func(*testing.T) setUp
		step  string
	}{
		"nginx":   {nginx, "500 GET /"},
		"Caddy":   {caddy, "502 GET /"},
		"Traefik": {traefik, "500 GET /"},
		"HAProxy": {haproxy, "503 GET /"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := proxy.setUp(t).start(t, siteRules)
			d.kill(t)
			servicetest.Expect(t, d.url, proxy.step)
		})
	}
}

func TestProxiesKeepTheSiteUp(t *testing.T) {
	for name, proxy := range map[string]struct {
		setUp func(*testing.T) setUp
		// Whether requests are lost until a health check has failed.
		gapIfKilled, gapIfHanging bool
	}{
		"nginx":   {setUp: nginxKeptUp},
		"Caddy":   {setUp: caddyKeptUp},
		"Traefik": {setUp: traefikKeptUp, gapIfKilled: true, gapIfHanging: true},
		"HAProxy": {setUp: haproxyKeptUp, gapIfHanging: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := proxy.setUp(t).start(t, siteRules)
			isUp := func(afterGap bool) {
				if afterGap {
					d.await(t, http.StatusOK)
				}
				reachesBackend(t, d.url)
				servicetest.Expect(t, d.url, "200 GET /paid", "403 GET /private")
			}
			servicetest.Expect(t, d.url, "429 GET /paid")

			d.hang(t)
			isUp(proxy.gapIfHanging)

			require.NoError(t, d.service.Cmd.Process.Signal(syscall.SIGCONT))
			d.await(t, http.StatusTooManyRequests)

			d.kill(t)
			isUp(proxy.gapIfKilled)
		})
	}
}

// A proxy that takes a failed question for an outage must not let a request cause one.
func TestOddRequestsAreNotTakenForAnOutage(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T) setUp{"nginx": nginxKeptUp, "Caddy": caddyKeptUp} {
		t.Run(name, func(t *testing.T) {
			url := setUp(t).start(t, siteRules).url
			for _, size := range []int{7_000, 30_000, 70_000} {
				// The service hangs up on too large a header, and a proxy only sometimes notices that before the answer.
				for range 500 {
					reply, _ := servicetest.Try("GET", url+"/paid", "", "X-Padding: "+strings.Repeat("a", size)) // the proxy may hang up too
					require.NotEqual(t, http.StatusOK, reply.Status, size)
				}
			}
			assert.Equal(t, http.StatusTooManyRequests, servicetest.Ask(t, "POST", url+"/paid", "hello", "Expect: 100-continue").Status)
			for _, rest := range []string{
				"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
				"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
				"Content-Length: 0\r\nX-Name: \xff\r\n\r\n",
			} {
				assert.Equal(t, http.StatusTooManyRequests, status(t, connect(t, url), "POST /paid HTTP/1.1\r\nHost: a\r\n"+rest), rest)
			}
		})
	}
}
