// Package interceptors times the gRPC server interceptors beside go-grpc-middleware's
// with x/time/rate, in memory.
package interceptors

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

const (
	tokenName = "x-api-key"
	method    = "/shop.Orders/List"

	generous = 1_000_000 // an hour
	spent    = 1

	clients = 10_000
	calls   = 200_000 // in one sample
)

type workload struct {
	name    string
	perHour int

	byToken   bool
	ipv6      bool
	newcomers bool // every call is from a client not seen before
	cores     int  // 0 means 1
}

var workloads = []workload{
	{name: "allowing", perHour: generous},
	{name: "refusing", perHour: spent},
	{name: "allowing, 2 cores", perHour: generous, cores: 2},
	{name: "IPv6", perHour: generous, ipv6: true},
	{name: "API key in metadata", perHour: generous, byToken: true},
	{name: "a new client every time", perHour: generous, newcomers: true},
}

// Run returns the time and the allocations that each library adds to a call, and the time of a whole call.
func Run() []measure.Table {
	times := measure.Table{Title: "ns added to a gRPC call, 10,000 clients", Better: measure.Lower}
	allocations := measure.Table{Title: "allocations added to a gRPC call"}
	for _, w := range workloads {
		var contenders []measure.Contender
		counts := measure.Row{Cell: w.name}
		for i, lib := range libraries {
			counts.Figures = append(counts.Figures, measure.Figure{Name: lib.name})
			contenders = append(contenders, measure.Contender{Name: lib.name, Sample: func() (ns float64) {
				ns, counts.Figures[i].Value = w.added(lib)
				return ns
			}})
		}
		measure.OnCores(max(w.cores, 1), func() { times.Rows = append(times.Rows, measure.Compare(w.name, contenders...)) })
		allocations.Rows = append(allocations.Rows, counts)
	}
	return []measure.Table{times, allocations, throughServer()}
}

// want is the answer to every call but a client's first.
func (w workload) want() codes.Code {
	if w.perHour == spent {
		return codes.ResourceExhausted
	}
	return codes.OK
}

func expect(err error, want codes.Code) {
	if status.Code(err) != want {
		panic(fmt.Sprintf("got %v, want %v", err, want))
	}
}

// added is the cost of a call through lib, less that of one through an interceptor that does nothing.
func (w workload) added(lib library) (ns, allocations float64) {
	limited, stop := lib.open(w)
	defer stop()
	for c, i := w.newCaller(), 0; i < clients; i++ {
		c.send(limited, i, codes.OK)
	}
	bareNs, bareAllocations := w.cost(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return handler(ctx, req)
	}, codes.OK)
	ns, allocations = w.cost(limited, w.want())
	return ns - bareNs, allocations - bareAllocations
}

func (w workload) cost(intercept grpc.UnaryServerInterceptor, want codes.Code) (ns, allocations float64) {
	const counted = 100
	random := rand.New(rand.NewPCG(1, 2))
	order := make([]int, calls+counted+1)
	for i := range order {
		if order[i] = random.IntN(clients); w.newcomers {
			order[i] = clients + i
		}
	}
	callers := make([]*caller, max(w.cores, 1))
	for i := range callers {
		callers[i] = w.newCaller()
	}
	runtime.GC()
	each := calls / len(callers)
	ns = measure.NsPerOp(len(callers), each, func(c, i int) { callers[c].send(intercept, order[c*each+i], want) })

	next := calls
	return ns, testing.AllocsPerRun(counted, func() { callers[0].send(intercept, order[next], want); next++ })
}

// A caller is one context, which it rewrites for each client. A real one has just been
// made from what was read, so fetching its address should not miss the cache.
type caller struct {
	ctx     context.Context
	address []byte   // the three bytes in ctx that tell clients apart
	token   []string // in ctx
	tokens  []string // by client; nil unless they are the keys
	ip      [net.IPv6len]byte
	_       [64]byte // keeps two callers off one cache line
}

func (w workload) newCaller() *caller {
	c := &caller{token: make([]string, 1, 8)}
	addr := &net.TCPAddr{IP: c.ip[:net.IPv4len], Port: 54321}
	c.ip[0], c.address = 198, c.ip[1:4]
	if w.ipv6 {
		copy(c.ip[:], net.ParseIP("2001:db8:8500:0:1319:8a2e:370:7348"))
		addr.IP, c.address = c.ip[:], c.ip[5:8]
	}
	for i := 0; w.byToken && i < clients; i++ {
		c.tokens = append(c.tokens, fmt.Sprintf("%040d", i))
	}
	md := metadata.MD{":authority": {"shop"}, "content-type": {"application/grpc"}, "user-agent": {"bench"}, tokenName: c.token}
	c.ctx = metadata.NewIncomingContext(peer.NewContext(context.Background(), &peer.Peer{Addr: addr}), md)
	return c
}

var info = &grpc.UnaryServerInfo{FullMethod: method}

func reply(_ context.Context, req any) (any, error) { return req, nil }

func (c *caller) send(intercept grpc.UnaryServerInterceptor, client int, want codes.Code) {
	c.address[0], c.address[1], c.address[2] = byte(18+client>>16), byte(client>>8), byte(client)
	if c.tokens != nil {
		c.token[0] = c.tokens[client]
	}
	_, err := intercept(c.ctx, nil, info, reply)
	expect(err, want)
}
