package service

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// pipes is a listener whose connections obey synctest's clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestSlowAndIdleConnectionsAreClosed(t *testing.T) {
	const request = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"
	s := &service{mode: defaultMode, log: slog.New(slog.DiscardHandler), metrics: newMetrics(nil, nil)}
	new(fasthttp.ResponseHeader).Header() // starts the clock of the Date header, which never stops, outside the bubble
	for name, c := range map[string]struct {
		answered int    // requests, a few seconds apart
		then     string // is sent, and nothing more
		closed   time.Duration
	}{
		"silent":         {0, "", daemon.ReadTimeout},
		"idle":           {50, "", daemon.IdleTimeout},
		"half a request": {2, "GET / HT", daemon.ReadTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			server, err := s.mainServer()
			require.NoError(t, err)
			listener := make(pipes)
			var wg sync.WaitGroup
			wg.Go(func() { assert.NoError(t, server.Serve(listener)) })
			client, accepted := net.Pipe()
			listener <- accepted

			for range c.answered {
				time.Sleep(4 * time.Second)
				_, err = io.WriteString(client, request)
				require.NoError(t, err)
				_, err = client.Read(make([]byte, 1024))
				require.NoError(t, err)
			}
			_, err = io.Copy(client, strings.NewReader(c.then))
			require.NoError(t, err)
			began := time.Now()
			_, err = io.ReadAll(client)
			require.NoError(t, err)
			assert.InDelta(t, c.closed, time.Since(began), float64(time.Second), name)

			close(listener)
			wg.Wait()
			time.Sleep(time.Minute) // in which fasthttp's cleaner sees that it has stopped
		})
	}
}

func TestAPanicIsA500(t *testing.T) {
	var log strings.Builder
	var c fasthttp.RequestCtx
	recovering(func(*fasthttp.RequestCtx) { panic("a bug") }, slog.New(slog.NewTextHandler(&log, nil)))(&c)
	assert.Equal(t, http.StatusInternalServerError, c.Response.StatusCode())
	assert.Contains(t, log.String(), "a bug")
}

func TestATakeThatIsHeldForLongStillGetsItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, err := rulefile.Read("test", strings.NewReader(`{"routes": [{"name": "a", "route": "/", "limit": "1/33s", "wait": "60s"}]}`))
		require.NoError(t, err)
		s := &service{log: slog.New(slog.DiscardHandler), metrics: newMetrics(nil, nil)}
		s.engine, err = engine.New(file, ratelimiter.Options{}, engine.Hooks{})
		require.NoError(t, err)
		defer s.engine.Close()
		server, listener := s.secondaryServer("-admin", "", s.adminHandler()), make(pipes)
		go func() { assert.ErrorIs(t, server.Serve(listener), net.ErrClosed) }()
		defer close(listener)
		transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			client, accepted := net.Pipe()
			listener <- accepted
			return client, nil
		}}

		began := time.Now()
		for range 2 {
			resp, err := (&http.Client{Transport: transport}).Post("http://localhost/v1/take", "application/json", strings.NewReader(`{"rule": "a", "key": "k"}`))
			require.NoError(t, err)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, errors.Join(err, resp.Body.Close()))
			assert.Contains(t, string(body), `"allowed":true`)
		}
		assert.Equal(t, 33*time.Second, time.Since(began))
	})
}

func TestABodyMayStallOnlyOnceTheBackendHasAnswered(t *testing.T) {
	for path, pausesAllowed := range map[string]bool{"/upload": false, "/duplex": true} {
		synctest.Test(t, func(t *testing.T) {
			var received int64
			var readErr error
			var wg sync.WaitGroup
			wg.Add(1)
			server := &http.Server{Handler: answerEarly(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer wg.Done()
				if r.URL.Path == "/duplex" {
					w.WriteHeader(http.StatusOK)
				}
				received, readErr = io.Copy(io.Discard, r.Body)
			}))}
			listener := make(pipes)
			go func() { assert.ErrorIs(t, server.Serve(listener), net.ErrClosed) }()
			defer close(listener)
			defer time.Sleep(time.Second) // in which net/http lingers on a connection that it closes
			client, accepted := net.Pipe()
			defer client.Close()
			listener <- accepted
			send := func(text string) {
				_, err := io.WriteString(client, text)
				require.NoError(t, err)
			}

			send("POST " + path + " HTTP/1.1\r\nHost: h\r\nContent-Length: 6\r\n\r\n")
			for range 5 {
				time.Sleep(bodyStallTimeout - time.Second)
				send("b")
			}
			if pausesAllowed {
				time.Sleep(time.Hour)
				send("b")
				wg.Wait()
				assert.NoError(t, readErr)
				return
			}
			began := time.Now()
			wg.Wait()
			assert.Equal(t, bodyStallTimeout, time.Since(began))
			assert.EqualValues(t, 5, received)
			assert.Error(t, readErr)
		})
	}
}
