package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/proxy"
)

func serve(t *testing.T, h http.Handler) *url.URL {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
}

// shield serves backend behind a proxy, and returns the proxy's address.
func shield(t *testing.T, rate float64, backend http.HandlerFunc) string {
	p := proxy.NewRateLimitedSingleRP(rate, serve(t, backend))
	p.Server.ErrorLog = log.New(t.Output(), "", 0)
	return serve(t, p).String()
}

type reply struct {
	status int
	header http.Header
	body   string
}

func get(t *testing.T, address string) reply {
	resp, err := http.Get(address)
	if !assert.NoError(t, err) {
		return reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

// A busy machine can only delay an arrival, so only the lower bounds are checked.
func TestRateIsHeldOverSockets(t *testing.T) {
	book := &guestBook{start: time.Now()}
	front := shield(t, 100, book.ServeHTTP)
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { assert.Equal(t, http.StatusOK, get(t, front).status) })
	}
	wg.Wait()
	assert.Len(t, book.read(), 20)
	for i, v := range book.read() {
		assert.GreaterOrEqual(t, v.at, time.Duration(i)*10*time.Millisecond)
	}
}

func TestHangingUpEndsTheWait(t *testing.T) {
	for name, request := range map[string]string{
		"no body":      "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
		"body":         "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi",
		"chunked body": "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
		"half a body":  "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nhi",
	} {
		t.Run(name, func(t *testing.T) {
			book := new(guestBook)
			p := proxy.NewRateLimitedSingleRP(0.05, serve(t, book))
			call(t.Context(), p, "/")
			came, left := make(chan struct{}), make(chan struct{})
			front := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				close(came)
				defer close(left)
				p.ServeHTTP(w, r)
			}))
			conn, err := net.Dial("tcp", front.Host)
			require.NoError(t, err)
			fmt.Fprint(conn, request)
			<-came
			require.NoError(t, conn.Close())
			select {
			case <-left:
			case <-time.After(10 * time.Second):
				assert.Fail(t, "the request is still waiting")
			}
			assert.Len(t, book.read(), 1)
		})
	}
}

func TestBodiesSurviveTheWait(t *testing.T) {
	front := shield(t, 20, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	for _, size := range []int{0, 1, 64<<10 - 1, 64 << 10, 64<<10 + 1, 1 << 20} {
		sent := strings.Repeat("0123456789", size)[:size]
		for _, body := range []io.Reader{strings.NewReader(sent), io.MultiReader(strings.NewReader(sent))} { // the second is sent in chunks
			resp, err := http.Post(front, "text/plain", body)
			require.NoError(t, err)
			got, err := io.ReadAll(resp.Body)
			assert.NoError(t, err)
			assert.NoError(t, resp.Body.Close())
			assert.Zero(t, strings.Compare(sent, string(got)), "%d bytes came back as %d", size, len(got))
		}
	}
}

func TestAnUploadIsForwardedBeforeItEnds(t *testing.T) {
	source, upload := io.Pipe()
	front := shield(t, 5, func(w http.ResponseWriter, r *http.Request) {
		if line, err := bufio.NewReader(r.Body).ReadString('\n'); err == nil {
			_ = upload.Close()
			fmt.Fprint(w, line)
		}
	})
	get(t, front) // so that the upload has to wait
	go fmt.Fprintln(upload, "first")
	defer time.AfterFunc(10*time.Second, func() { upload.CloseWithError(io.ErrNoProgress) }).Stop()
	resp, err := http.Post(front, "text/plain", source)
	require.NoError(t, err)
	defer resp.Body.Close()
	got, _ := io.ReadAll(resp.Body)
	assert.Equal(t, "first\n", string(got))
}

func TestStreamsPassThrough(t *testing.T) {
	for _, length := range []string{"", "100"} {
		front := shield(t, 100, func(w http.ResponseWriter, r *http.Request) {
			if length != "" {
				w.Header().Set("Content-Length", length)
			}
			fmt.Fprintln(w, "first")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		resp, err := (&http.Client{Timeout: 10 * time.Second}).Get(front)
		require.NoError(t, err)
		line, _ := bufio.NewReader(resp.Body).ReadString('\n')
		assert.Equal(t, "first\n", line)
		assert.NoError(t, resp.Body.Close())
	}
}

// perClient puts a limit of 10 a minute, with headers, in front of next.
func perClient(next http.Handler) http.Handler {
	limiter := ratelimiter.NewBucketLimiter(algorithms.NewFixedWindow(10, time.Minute), 0, ratelimiter.NewInMemoryStorage())
	return httplimit.New(limiter, httplimit.Options{}).Handler(next)
}

func TestWebSocketUpgradesPassThrough(t *testing.T) {
	target := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, buffered, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\nRateLimit-Remaining: 2\r\n\r\n", r.Header.Get("Upgrade"))
			_, _ = io.Copy(conn, buffered)
		}
	}))
	single := proxy.NewRateLimitedSingleRP(10, target)
	for _, h := range []http.Handler{single, perClient(single), proxy.NewRateLimitedMultipleRP(10, target)} {
		req, err := http.NewRequest(http.MethodGet, serve(t, h).JoinPath(target.Host).String(), nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		assert.Equal(t, []string{"2"}, resp.Header.Values("RateLimit-Remaining"))
		fmt.Fprintln(resp.Body.(io.Writer), "ping")
		line, _ := bufio.NewReader(resp.Body).ReadString('\n')
		assert.Equal(t, "ping\n", line)
		assert.NoError(t, resp.Body.Close())
	}
}

func TestDeadBackendIsABadGateway(t *testing.T) {
	front := shield(t, 100, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	assert.Equal(t, http.StatusBadGateway, get(t, front).status)
}

func TestConnectionsAreReusedUnderLoad(t *testing.T) {
	const callers, waves = 32, 10
	var mu sync.Mutex
	var wave sync.WaitGroup
	connections := map[string]bool{}
	front := shield(t, math.Inf(1), func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		connections[r.RemoteAddr] = true
		mu.Unlock()
		wave.Done()
		wave.Wait() // so that a wave needs a connection for each caller
	})
	for range waves {
		wave.Add(callers)
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() { get(t, front) })
		}
		wg.Wait()
	}
	assert.LessOrEqual(t, len(connections), 2*callers)
}

func TestLimitHeadersAppearOnce(t *testing.T) {
	target := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("RateLimit-Remaining", r.URL.RawQuery) }))
	for _, p := range []http.Handler{proxy.NewRateLimitedSingleRP(100, target), proxy.NewRateLimitedMultipleRP(100, target)} {
		remaining := func(h http.Handler, backends string) []string {
			return get(t, serve(t, h).JoinPath(target.Host).String()+"?"+backends).header.Values("RateLimit-Remaining")
		}
		assert.Equal(t, []string{"50"}, remaining(p, "50"))
		assert.Equal(t, []string{"2"}, remaining(perClient(p), "2"))
		assert.Equal(t, []string{"9"}, remaining(perClient(p), "50"))
	}
}

func TestAReplacedServerIsLimited(t *testing.T) {
	p := proxy.NewRateLimitedSingleRP(1e-4, serve(t, echo("old")))
	p.Server = httputil.NewSingleHostReverseProxy(serve(t, echo("new")))
	assert.Equal(t, "new /", call(t.Context(), p, "/").Body.String())
	assert.Equal(t, http.StatusTooManyRequests, call(t.Context(), p, "/").Code)
}
