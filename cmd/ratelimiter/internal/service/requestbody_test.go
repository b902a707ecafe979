package service_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// hasty sends its status before it reads the body, which it then echoes if it is asked to.
func hasty(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	if r.URL.Path != "/echo" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_ = control.Flush()
	_, _ = io.Copy(w, r.Body)
}

func TestAnAnswerDoesNotWaitForTheBody(t *testing.T) {
	s := start(t, closedRoute, "-upstream", serveHTTP(t, http.HandlerFunc(hasty)))
	dead := start(t, "{}", "-upstream", "http://"+testserver.FreeAddr(t))
	var clients []client
	for _, announcement := range []string{"Content-Length: 10", "Transfer-Encoding: chunked", "Content-Length: 10\r\nExpect: 100-continue"} {
		for status, to := range map[int]struct{ url, path string }{429: {s.URL, "/closed"}, 401: {s.URL, "/"}, 502: {dead.URL, "/"}} {
			c := dial(t, to.url).send(head("POST", to.path, announcement))
			got := c.receive("POST")
			assert.Equal(t, status, got.status, announcement)
			assert.True(t, got.closes, "or the body could be taken for the next request")
			clients = append(clients, c)
		}
	}
	for _, c := range clients {
		c.awaitClose()
	}
}

func TestABodyThatHasComeKeepsTheConnection(t *testing.T) {
	s := start(t, closedRoute, "-upstream", serveHTTP(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	})))
	c := dial(t, s.URL)
	for range 2 {
		for path, status := range map[string]int{"/closed": 429, "/": 200} {
			got := c.send(head("POST", path, "Content-Length: 2") + "hi").receive("POST")
			assert.Equal(t, status, got.status)
			require.False(t, got.closes)
		}
	}
}

func TestARefusedClientMayFinishSending(t *testing.T) {
	c := dial(t, start(t, closedRoute, "-upstream", "http://"+testserver.FreeAddr(t)).URL)
	assert.Equal(t, http.StatusTooManyRequests, c.send(head("POST", "/closed", "Content-Length: 100000")).receive("POST").status)
	for range 100 {
		c.send(strings.Repeat("b", 1000))
	}
	c.awaitClose()
}

func TestABackendMayReadTheBodyAfterItBeginsToAnswer(t *testing.T) {
	c := dial(t, start(t, "{}", "-upstream", serveHTTP(t, http.HandlerFunc(hasty))).URL)
	r, err := http.ReadResponse(c.send(head("POST", "/echo", "Content-Length: 2")).in, nil)
	require.NoError(t, err)
	defer r.Body.Close()
	c.send("hi")
	body, err := io.ReadAll(r.Body)
	assert.NoError(t, err)
	assert.Equal(t, "hi", string(body))
}

func TestALoginThatTheClientAbandonsStaysCharged(t *testing.T) {
	arrived := make(chan struct{}, 1)
	backend := serveHTTP(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "slow" {
			arrived <- struct{}{}
			<-r.Context().Done()
		}
	}))
	s := start(t, routes(`"route": "/login", "limit": 1, "countStatus": [401]`), "-upstream", backend)
	c := dial(t, s.URL).send(head("POST", "/login?slow"))
	<-arrived
	require.NoError(t, c.Conn.(*net.TCPConn).CloseWrite())
	_, err := io.ReadAll(c.in)
	require.NoError(t, err)
	expect(t, s.URL, "429 POST /login")
}

func TestARequestWhoseBodyTurnsOutMalformedStaysCharged(t *testing.T) {
	arrived := make(chan struct{}, 1)
	backend := serveHTTP(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "slow" {
			arrived <- struct{}{}
			_, _ = io.Copy(io.Discard, r.Body)
		}
	}))
	s := start(t, routes(`"route": "/sms", "limit": 1, "countStatus": [200]`), "-upstream", backend)
	c := dial(t, s.URL).send("POST /sms?slow HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n")
	<-arrived
	c.send("not a size\r\n")
	_, _ = c.in.ReadByte() // the answer, or the end of the connection
	expect(t, s.URL, "429 POST /sms")
}
