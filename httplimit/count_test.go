package httplimit_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

func failedLogin(status int) bool { return status == http.StatusUnauthorized }

func counted(t *testing.T, limit int, next http.HandlerFunc) http.Handler {
	return httplimit.New(perMinute(t, limit), httplimit.Options{Count: failedLogin}).Handler(next)
}

func TestOnlyFailuresCount(t *testing.T) {
	m := httplimit.New(perMinute(t, 2), httplimit.Options{Count: failedLogin, Also: []httplimit.Limit{{Limiter: perMinute(t, 2)}}})
	s := serve(t, m.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.Header.Get("Want")); err == nil {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(status)
		}
	})))
	right, wrong := header("Want", "204"), header("Want", "401")
	assert.Equal(t, []int{204, 200, 200, 401, 204, 204, 401, 429}, s.statuses(right, nil, nil, wrong, right, right, wrong, right))
}

func TestParallelGuessesCannotSlipThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := counted(t, 3, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			w.WriteHeader(http.StatusUnauthorized)
		})
		assert.Equal(t, map[outcome]int{{401, time.Second}: 3, {429, 0}: 47}, together(h, 50))
	})
}

func TestWithoutAStatusTheChargeStays(t *testing.T) {
	h := counted(t, 1, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	assert.Panics(t, func() { record(h) })
	assert.Equal(t, 429, record(h).status)

	ctx, hangUp := context.WithCancel(t.Context())
	h = counted(t, 1, func(http.ResponseWriter, *http.Request) { hangUp() })
	h.ServeHTTP(httptest.NewRecorder(), request().WithContext(ctx))
	assert.Equal(t, 429, record(h).status)
}

func TestCountKeepsStreaming(t *testing.T) {
	s := serve(t, counted(t, 1, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		_, _ = io.WriteString(w, "<html>\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	for range 2 { // the first is refunded while it is still open
		resp, err := s.Client().Get(s.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "<html>\n", line)
		assert.Contains(t, resp.Header.Get("Content-Type"), "text/html")
	}
}

func TestCountKeepsHijacking(t *testing.T) {
	s := serve(t, counted(t, 1, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 202 Accepted\r\nConnection: close\r\n\r\n")
			conn.Close()
		}
	}))
	assert.Equal(t, []int{202, 202}, s.statuses(nil, nil))
}

func TestCountKeepsTheWritersOtherMethods(t *testing.T) {
	began, left := make(chan struct{}), make(chan struct{})
	s := serve(t, counted(t, 1, func(w http.ResponseWriter, _ *http.Request) {
		assert.ErrorIs(t, w.(http.Pusher).Push("/style.css", nil), http.ErrNotSupported)
		_, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader("hello"))
		assert.NoError(t, err)
		close(began)
		<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
		close(left)
	}))
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	require.NoError(t, err)
	<-began
	require.NoError(t, conn.Close())
	<-left
}
