// Package middleware times what the HTTP middleware adds to a request, beside
// that of other Go limiters, all in memory and with their limit headers on.
package middleware

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

type keying int

const (
	byPeer keying = iota
	byForwardedFor
	byPeerAndPath
	byToken
	byNothing
)

const (
	forwardedFor = "X-Forwarded-For"
	tokenHeader  = "X-Api-Key"

	generous = 5_000 // an hour
	spent    = 1
	forAll   = 100_000_000

	clients  = 10_000
	requests = 100_000 // in one sample
)

type workload struct {
	name    string
	perHour int
	key     keying
	client  func(i int) string // the peer's address, or the header that key reads

	newcomers bool // every request is from a client not seen before
	freshMap  bool // every response has a new header map, as under net/http
	cores     int  // 0 means 1
	twoLimits bool // a limit for all clients together applies too
}

func ipv4(i int) string     { return fmt.Sprintf("198.%d.%d.%d", 18+i>>16, i>>8&255, i&255) }
func ipv4Peer(i int) string { return ipv4(i) + ":54321" }
func ipv6Peer(i int) string { return fmt.Sprintf("[2001:db8:85a3:%x:1319:8a2e:370:7348]:54321", i) }
func token(i int) string    { return fmt.Sprintf("%0200d", i) }

var workloads = []workload{
	{name: "allowing", perHour: generous, client: ipv4Peer},
	{name: "refusing", perHour: spent, client: ipv4Peer},
	{name: "allowing, 2 cores", perHour: generous, client: ipv4Peer, cores: 2},
	{name: "allowing, with the header map's growth", perHour: generous, client: ipv4Peer, freshMap: true},
	{name: "a limit of a million", perHour: 1_000_000, client: ipv4Peer},
	{name: "behind a trusted proxy", perHour: generous, key: byForwardedFor, client: ipv4},
	{name: "IPv6", perHour: generous, client: ipv6Peer},
	{name: "address and path", perHour: generous, key: byPeerAndPath, client: ipv4Peer},
	{name: "200-byte API key", perHour: generous, key: byToken, client: token},
	{name: "a new client every time", perHour: generous, client: ipv4Peer, newcomers: true},
	{name: "two limits", perHour: generous, client: ipv4Peer, twoLimits: true},
}

// Run returns the time and the allocations that each library adds to a request.
func Run() []measure.Table {
	times := measure.Table{Title: "ns added to a request, 10,000 clients", Better: measure.Lower}
	allocations := measure.Table{Title: "allocations added to a request"}
	for _, w := range workloads {
		stream := w.stream()
		var contenders []measure.Contender
		counts := measure.Row{Cell: w.name}
		for i, lib := range libraries {
			counts.Figures = append(counts.Figures, measure.Figure{Name: lib.name})
			contenders = append(contenders, measure.Contender{Name: lib.name, Sample: func() (ns float64) {
				ns, counts.Figures[i].Value = w.added(lib, stream)
				return ns
			}})
		}
		measure.OnCores(max(w.cores, 1), func() { times.Rows = append(times.Rows, measure.Compare(w.name, contenders...)) })
		allocations.Rows = append(allocations.Rows, counts)
	}
	return []measure.Table{times, allocations}
}

// stream lays the clients out in the order of their requests. A real address has
// just been read from a connection, so fetching it should not miss the cache.
func (w workload) stream() []string {
	random := rand.New(rand.NewPCG(1, 2))
	names := make([]string, requests)
	for i := range names {
		if !w.newcomers {
			names[i] = w.client(random.IntN(clients))
		} else {
			names[i] = w.client(clients + i)
		}
	}
	return strings.Split(strings.Join(names, "\n"), "\n")
}

// added is the cost of a request through lib, less that of one to the bare handler.
func (w workload) added(lib library, stream []string) (ns, allocations float64) {
	bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	limited, stop := lib.wrap(w, bare)
	defer stop()
	if w.twoLimits && !lib.combines {
		limited, stop = lib.wrap(workload{perHour: forAll, key: byNothing}, limited)
		defer stop()
	}
	want := http.StatusOK
	for c, i := w.newCaller(), 0; i < clients; i++ {
		c.send(limited, w.client(i), want)
	}
	if w.perHour == spent {
		want = http.StatusTooManyRequests
	}
	bareNs, bareAllocations := w.cost(bare, stream, http.StatusOK)
	ns, allocations = w.cost(limited, stream, want)
	return ns - bareNs, allocations - bareAllocations
}

func (w workload) cost(h http.Handler, stream []string, want int) (ns, allocations float64) {
	callers := make([]*caller, max(w.cores, 1))
	for i := range callers {
		callers[i] = w.newCaller()
	}
	runtime.GC()
	each := len(stream) / len(callers)
	ns = measure.NsPerOp(len(callers), each, func(c, i int) { callers[c].send(h, stream[c*each+i], want) })

	next := 0
	if w.newcomers {
		stream = make([]string, 101)
		for i := range stream {
			stream[i] = w.client(clients + requests + i)
		}
	}
	return ns, testing.AllocsPerRun(100, func() { callers[0].send(h, stream[next], want); next++ })
}

// A caller is one request that it sends again and again, and the response writer.
type caller struct {
	request  *http.Request
	client   *string // where in request the client's name goes
	header   http.Header
	freshMap bool
	status   int
	_        [64]byte // keeps two callers off one cache line
}

func (w workload) newCaller() *caller {
	r := httptest.NewRequest(http.MethodGet, "/api/v1/orders", nil)
	r.Header = http.Header{"Accept": {"*/*"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"bench"}}
	c := &caller{request: r, client: &r.RemoteAddr, header: http.Header{}, freshMap: w.freshMap}
	if name, ok := map[keying]string{byForwardedFor: forwardedFor, byToken: tokenHeader}[w.key]; ok {
		r.RemoteAddr, r.Header[name] = "10.0.0.2:54321", make([]string, 1, 8)
		c.client = &r.Header[name][0]
	}
	return c
}

func (c *caller) send(h http.Handler, client string, want int) {
	if *c.client = client; c.freshMap {
		c.header = http.Header{}
	} else {
		clear(c.header)
	}
	if h.ServeHTTP(c, c.request); c.status != want {
		panic(fmt.Sprintf("got status %d, want %d", c.status, want))
	}
}

func (c *caller) Header() http.Header               { return c.header }
func (c *caller) WriteHeader(status int)            { c.status = status }
func (c *caller) Write(p []byte) (int, error)       { return len(p), nil }
func (c *caller) WriteString(s string) (int, error) { return len(s), nil }
