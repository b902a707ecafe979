package grpclimit_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

const (
	ok        = codes.OK
	exhausted = codes.ResourceExhausted

	alice = "203.0.113.7:4711"
	bob   = "203.0.113.8:4711"

	sayMethod    = "/test.Echo/Say"
	shoutMethod  = "/test.Echo/Shout"
	chatMethod   = "/test.Echo/Chat"
	listenMethod = "/test.Echo/Listen"
)

type text = wrapperspb.StringValue

// run is a subtest on a fake clock.
func run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func newLimiter(t *testing.T, template ratelimiter.Limiter) *ratelimiter.BucketLimiter {
	return newLimiterWith(t, template, ratelimiter.Options{})
}

func newLimiterWith(t *testing.T, template ratelimiter.Limiter, opts ratelimiter.Options) *ratelimiter.BucketLimiter {
	limiter, err := ratelimiter.New(template, opts)
	require.NoError(t, err)
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

func aMinute(t *testing.T, n int) *ratelimiter.BucketLimiter {
	return newLimiter(t, algorithms.NewSlidingWindowLog(n, time.Minute))
}

func oneASecond(t *testing.T) *ratelimiter.BucketLimiter {
	return newLimiter(t, algorithms.NewTokenBucket(1, time.Second, 1))
}

func atOnce(t *testing.T, n int) *ratelimiter.BucketLimiter {
	return newLimiter(t, algorithms.NewInFlight(n, time.Minute))
}

func remaining(t *testing.T, limiter *ratelimiter.BucketLimiter, key string) int {
	r, err := limiter.GetOrAdd(key).Peek(t.Context())
	require.NoError(t, err)
	return r.Remaining
}

func lengthOfRequest(c *grpclimit.Call) int {
	request, _ := c.Request.(*text)
	return len(request.GetValue())
}

// An echo is a server that sends back each message for which its handle returns nil.
type echo struct {
	*grpc.Server
	t      *testing.T
	handle func(ctx context.Context, message string) error
	stream grpc.StreamHandler // unless nil, serves the streams instead
}

func serve(t *testing.T, limiter *ratelimiter.BucketLimiter, opts grpclimit.Options) *echo {
	limit := grpclimit.New(limiter, opts)
	return newEcho(t, grpc.ChainUnaryInterceptor(recoverUnary, limit.Unary), grpc.ChainStreamInterceptor(recoverStream, limit.Stream))
}

func newEcho(t *testing.T, opts ...grpc.ServerOption) *echo {
	e := &echo{Server: grpc.NewServer(opts...), t: t, handle: obey}
	e.RegisterService(&grpc.ServiceDesc{
		ServiceName: "test.Echo",
		Methods:     []grpc.MethodDesc{{MethodName: "Say", Handler: e.unary(sayMethod)}, {MethodName: "Shout", Handler: e.unary(shoutMethod)}},
		Streams: []grpc.StreamDesc{
			{StreamName: "Chat", Handler: e.chat, ClientStreams: true, ServerStreams: true},
			{StreamName: "Listen", Handler: e.chat, ServerStreams: true},
		},
	}, nil)
	grpc_health_v1.RegisterHealthServer(e, health.NewServer())
	t.Cleanup(e.GracefulStop)
	return e
}

func obey(ctx context.Context, message string) error {
	switch message {
	case "wrong":
		return status.Error(codes.Unauthenticated, "wrong password")
	case "panic":
		panic("as asked")
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	case "slow": // and deaf to its context
		time.Sleep(10 * time.Second)
	}
	return nil
}

func (e *echo) unary(method string) grpc.MethodHandler {
	return func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		request := new(text)
		if err := decode(request); err != nil {
			return nil, err
		}
		handler := func(ctx context.Context, _ any) (any, error) { return request, e.handle(ctx, request.Value) }
		if intercept == nil {
			return handler(ctx, request)
		}
		return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: method}, handler)
	}
}

func (e *echo) chat(srv any, stream grpc.ServerStream) error {
	if e.stream != nil {
		return e.stream(srv, stream)
	}
	for {
		message := new(text)
		if err := stream.RecvMsg(message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := e.handle(stream.Context(), message.Value); err != nil {
			return err
		}
		if err := stream.SendMsg(message); err != nil {
			return err
		}
	}
}

func recoverUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer recoverInto(&err)
	return handler(ctx, req)
}

func recoverStream(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer recoverInto(&err)
	return handler(srv, ss)
}

func recoverInto(err *error) {
	if p := recover(); p != nil {
		*err = status.Errorf(codes.Internal, "panic: %v", p)
	}
}

// from connects in memory, as if from addr.
func (e *echo) from(addr string, opts ...grpc.DialOption) client {
	listener := bufconn.Listen(1 << 16)
	e.listen(listenerFrom{listener, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))})
	return dial(e.t, "passthrough:///"+addr, append(opts, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))...)
}

func (e *echo) listen(listener net.Listener) {
	go func() { _ = e.Serve(listener) }() // a server that fails shows in its calls
}

func (e *echo) onLoopback() (target string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(e.t, err)
	e.listen(listener)
	return listener.Addr().String()
}

type listenerFrom struct {
	net.Listener
	addr net.Addr
}

func (l listenerFrom) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return connFrom{conn, l.addr}, err
}

type connFrom struct {
	net.Conn
	addr net.Addr
}

func (c connFrom) RemoteAddr() net.Addr { return c.addr }

type client struct {
	*grpc.ClientConn
	t   *testing.T
	ctx context.Context
}

func dial(t *testing.T, target string, opts ...grpc.DialOption) client {
	conn, err := grpc.NewClient(target, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return client{conn, t, t.Context()}
}

func (c client) with(pairs ...string) client {
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, pairs...)
	return c
}

func (c client) within(d time.Duration) client {
	ctx, cancel := context.WithTimeout(c.ctx, d)
	c.t.Cleanup(cancel)
	c.ctx = ctx
	return c
}

func (c client) cancellable() (client, context.CancelFunc) {
	ctx, cancel := context.WithCancel(c.ctx)
	c.ctx = ctx
	return c, cancel
}

func (c client) call(method, message string) error {
	return c.Invoke(c.ctx, method, wrapperspb.String(message), new(text))
}

func (c client) say(message string) error { return c.call(sayMethod, message) }

// says makes a call for each word of messages.
func (c client) says(messages string) (answers []codes.Code) {
	for message := range strings.FieldsSeq(messages) {
		answers = append(answers, status.Code(c.say(message)))
	}
	return answers
}

// burst makes n calls at once, and counts their codes.
func burst(n int, call func(i int) error) map[codes.Code]int {
	answers := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { answers[i] = call(i) })
	}
	wg.Wait()
	counts := map[codes.Code]int{}
	for _, err := range answers {
		counts[status.Code(err)]++
	}
	return counts
}

type stream struct{ grpc.ClientStream }

func (c client) tryOpen(method string) (stream, error) {
	s, err := c.NewStream(c.ctx, &grpc.StreamDesc{ClientStreams: method == chatMethod, ServerStreams: true}, method)
	return stream{s}, err
}

func (c client) open(method string) stream {
	s, err := c.tryOpen(method)
	require.NoError(c.t, err)
	return s
}

// chat is a whole stream, with a message for each word.
func (c client) chat(messages string) error {
	s, err := c.tryOpen(chatMethod)
	for message := range strings.FieldsSeq(messages) {
		if err == nil {
			err = s.say(message)
		}
	}
	if err != nil {
		return err
	}
	return s.end()
}

func (s stream) say(message string) error {
	_ = s.SendMsg(wrapperspb.String(message)) // RecvMsg tells why a stream has ended
	return s.RecvMsg(new(text))
}

func (s stream) end() error {
	_ = s.CloseSend() // it never fails
	if err := s.RecvMsg(new(text)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// A refusal is what a client can learn from an error.
type refusal struct {
	code  codes.Code
	retry time.Duration // 0 if there is no RetryInfo
}

func refusalIn(err error) refusal {
	r := refusal{code: status.Code(err)}
	for _, detail := range status.Convert(err).Details() {
		r.retry = detail.(*errdetails.RetryInfo).RetryDelay.AsDuration()
	}
	return r
}

// decisions collects what OnRefused is told.
type decisions chan grpclimit.Decision

func newDecisions() decisions { return make(decisions, 1000) }

func (ds decisions) add(_ *grpclimit.Call, d grpclimit.Decision) { ds <- d }

func timeOf(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
