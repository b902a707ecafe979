package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimiter/ratelimiter/httplimit"
)

// A sink is a response writer that allocates nothing itself.
type sink http.Header

func (s sink) Header() http.Header             { return http.Header(s) }
func (sink) WriteHeader(int)                   {}
func (sink) Write(p []byte) (int, error)       { return len(p), nil }
func (sink) WriteString(s string) (int, error) { return len(s), nil }

const plenty = 5_000

var hotPaths = []struct {
	name, peer, forwardedFor string
	limit                    int
	opts                     httplimit.Options
}{
	{name: "allowing", limit: plenty, peer: "198.18.%d.%d:54321"},
	{name: "refusing", limit: 1, peer: "198.18.%d.%d:54321"},
	{name: "large numbers", limit: 1e9, peer: "198.18.%d.%d:54321"},
	{name: "IPv6", limit: plenty, peer: "[2001:db8:%x:%x:1319:8a2e:370:7348]:54321"},
	{name: "address and path", limit: plenty, peer: "198.18.%d.%d:54321", opts: httplimit.Options{Key: httplimit.Combine(httplimit.ClientIP(), httplimit.Path)}},
	{name: "trusted proxy", limit: 1e9, peer: "10.0.%d.%d:54321", forwardedFor: "203.0.113.7", opts: httplimit.Options{Client: behindProxy}},
	{name: "1 MB header", limit: 1e9, peer: "10.0.%d.%d:54321", forwardedFor: strings.Repeat("10.0.0.1, ", 100_000) + "203.0.113.7", opts: httplimit.Options{Client: behindProxy}},
	{name: "able to wait", limit: plenty, peer: "198.18.%d.%d:54321", opts: httplimit.Options{MaxWait: time.Second}},
}

// sender returns a function that sends hotPaths[i] a request from each of 10,000 peers in turn.
func sender(tb testing.TB, i int) func() {
	path := hotPaths[i]
	h := httplimit.New(perMinute(tb, path.limit), path.opts).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	peers := make([]string, 10_000)
	for i := range peers {
		peers[i] = fmt.Sprintf(path.peer, i>>8, i&255)
	}
	w, r, next := sink{}, httptest.NewRequest(http.MethodGet, "/api/v1/orders", nil), 0
	if r.Header.Set("Accept", "*/*"); path.forwardedFor != "" {
		r.Header.Set("X-Forwarded-For", path.forwardedFor)
	}
	send := func() {
		clear(w)
		r.RemoteAddr, next = peers[next], (next+1)%len(peers)
		h.ServeHTTP(w, r)
	}
	for range peers {
		send()
	}
	return send
}

func TestAtMostThreeAllocations(t *testing.T) {
	for i, path := range hotPaths {
		assert.LessOrEqual(t, testing.AllocsPerRun(200, sender(t, i)), 3.0, path.name)
	}
}

func BenchmarkSeveralLimits(b *testing.B) {
	for name, opts := range map[string]httplimit.Options{
		"two limits": {Also: []httplimit.Limit{{Limiter: perMinute(b, 1e9), Key: httplimit.Global}}},
		"refunded":   {Count: failedLogin},
	} {
		b.Run(name, func(b *testing.B) {
			h, w, r := httplimit.New(perMinute(b, 1e9), opts).Handler(ok), sink{}, request()
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				h.ServeHTTP(w, r)
			}
		})
	}
}

func BenchmarkHandler(b *testing.B) {
	for i, path := range hotPaths {
		b.Run(path.name, func(b *testing.B) {
			send := sender(b, i)
			b.ReportAllocs()
			for b.Loop() {
				send()
			}
		})
	}
}
