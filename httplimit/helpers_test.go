package httplimit_test

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

var (
	ok = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })

	behindProxy = httplimit.Client{Trusted: ranges("10.0.0.0/8", "127.0.0.1/32", "::1/128")}
)

func ranges(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

func limiterOf(tb testing.TB, template ratelimiter.Limiter, opts ratelimiter.Options) *ratelimiter.BucketLimiter {
	l, err := ratelimiter.New(template, opts)
	require.NoError(tb, err)
	tb.Cleanup(func() { l.Close() })
	return l
}

func window(tb testing.TB, limit int, per time.Duration) *ratelimiter.BucketLimiter {
	return limiterOf(tb, algorithms.NewFixedWindow(limit, per), ratelimiter.Options{})
}

func perMinute(tb testing.TB, limit int) *ratelimiter.BucketLimiter {
	return window(tb, limit, time.Minute)
}

// An edit changes a request before it is sent.
type edit = func(*http.Request)

func header(name string, lines ...string) edit {
	return func(r *http.Request) { r.Header[http.CanonicalHeaderKey(name)] = lines }
}

func forwardedFor(lines ...string) edit { return header("X-Forwarded-For", lines...) }
func method(m string) edit              { return func(r *http.Request) { r.Method = m } }
func host(h string) edit                { return func(r *http.Request) { r.Host = h } }
func user(name string) edit             { return func(r *http.Request) { r.SetBasicAuth(name, "guess") } }
func peer(addr string) edit             { return func(r *http.Request) { r.RemoteAddr = addr } }

// target is sent exactly as it is written.
func target(path string) edit { return func(r *http.Request) { r.URL.Opaque = path } }

type reply struct {
	status int
	header http.Header
	body   string
}

// A site is a real server. Each request to it comes from a new source port.
type site struct {
	t *testing.T
	*httptest.Server
}

func serve(t *testing.T, h http.Handler) site {
	s := httptest.NewServer(h)
	s.Config.SetKeepAlivesEnabled(false)
	t.Cleanup(s.Close)
	return site{t, s}
}

func limited(t *testing.T, limit int, opts httplimit.Options) site {
	return serve(t, httplimit.New(perMinute(t, limit), opts).Handler(ok))
}

func (s site) send(edits ...edit) reply {
	r, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL, nil)
	require.NoError(s.t, err)
	for _, edit := range edits {
		edit(r)
	}
	resp, err := s.Client().Do(r)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

// statuses sends one request for each edit, which may be nil.
func (s site) statuses(edits ...edit) (statuses []int) {
	for _, e := range edits {
		if e == nil {
			e = func(*http.Request) {}
		}
		statuses = append(statuses, s.send(e).status)
	}
	return statuses
}

func all(edits ...edit) edit {
	return func(r *http.Request) {
		for _, edit := range edits {
			edit(r)
		}
	}
}

func request(edits ...edit) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	all(edits...)(r)
	return r
}

// record needs no socket, so it works in virtual time and from any address.
func record(h http.Handler, edits ...edit) reply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, request(edits...))
	return reply{w.Code, w.Result().Header, w.Body.String()}
}

// logged returns what f sends to the default logger.
func logged(f func()) string {
	var out bytes.Buffer
	log.SetOutput(&out)
	defer log.SetOutput(os.Stderr)
	f()
	return out.String()
}

// An outcome is a status, and how long it took to come.
type outcome struct {
	status int
	after  time.Duration
}

// together sends n requests at one instant of virtual time.
func together(h http.Handler, n int) map[outcome]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	outcomes := map[outcome]int{}
	for range n {
		wg.Go(func() {
			got := timed(h)
			mu.Lock()
			defer mu.Unlock()
			outcomes[got]++
		})
	}
	wg.Wait()
	return outcomes
}

func timed(h http.Handler, edits ...edit) outcome {
	start := time.Now()
	status := record(h, edits...).status
	return outcome{status, time.Since(start)}
}
