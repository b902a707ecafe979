package server

import (
	"context"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

const (
	maxRequestSize = 4 << 20 // gRPC's default

	// Workers keep their stacks, which a new goroutine would have to grow for each call.
	// While all of them wait for the storage, a call still gets a goroutine.
	streamWorkers = 256

	// With a fixed flow-control window, gRPC sends no pings to size one.
	flowControlWindow = 1 << 20
)

func (s *server) grpcServer() daemon.Server {
	opts := []grpc.ServerOption{
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: s.GRPC.MaxAge, MaxConnectionAgeGrace: s.GRPC.MaxAgeGrace}),
		grpc.MaxRecvMsgSize(maxRequestSize), grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticConnWindowSize(flowControlWindow), grpc.StaticStreamWindowSize(flowControlWindow),
	}
	if s.grpcTLS != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(s.grpcTLS)))
	}
	g := grpc.NewServer(opts...)
	rls.RegisterRateLimitServiceServer(g, s)
	healthpb.RegisterHealthServer(g, s.health)
	shutdown := func(ctx context.Context) error {
		defer context.AfterFunc(ctx, g.Stop)()
		g.GracefulStop()
		return nil
	}
	network, address := "tcp", s.GRPC.TCP.address()
	if s.GRPC.Socket != "" {
		network, address = "unix", s.GRPC.Socket
	}
	return daemon.Server{Name: "gRPC", Network: network, Address: address, Serve: g.Serve, Shutdown: shutdown}
}

// ShouldRateLimit implements Envoy's RateLimitService. Its errors have the code Unknown, as the original's do.
func (s *server) ShouldRateLimit(ctx context.Context, req *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	began := time.Now()
	response, err := s.answer(ctx, req)
	s.metrics.calls.Inc()
	s.metrics.latency.Observe(time.Since(began).Seconds())
	return response, err
}
