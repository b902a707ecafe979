package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/config"
	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
)

type server struct {
	Command
	settings
	log     *slog.Logger
	decider *decide.Decider
	metrics *metrics
	grpcTLS *tls.Config // nil for none

	health  *health.Server
	storage *store.Monitor

	loaded, listed []config.File // the files as last read, and as last seen
}

// run serves until ctx ends, and then until the calls under way are answered.
func (s *server) run(ctx context.Context) (err error) {
	opened, err := s.Storage.open(ctx)
	if err != nil {
		return errors.New(err.Error()) // a bad variable is a failure, not a bad command line
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	if s.storage, err = opened.Monitor(ctx, s.log); err != nil {
		return err
	}
	s.metrics, s.health = newMetrics(), health.NewServer()
	onError := func(err error) {
		s.metrics.storageErrors.Inc()
		s.storage.OnError(err)
	}
	s.decider, err = decide.New(ratelimiter.Options{Storage: opened.Storage, Name: s.Storage.KeyPrefix, OnError: onError}, s.Decide)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.decider.Close(), s.storage.Lost()) }()
	s.metrics.registry.MustRegister(s.decider.Metrics)

	reloader := &daemon.Reloader{Signals: s.Reload, Changed: s.changed, Load: s.load, Log: s.log}
	if err := reloader.Now(); err != nil {
		if !s.StartsWithoutConfig {
			return err
		}
		s.log.Error("every call fails until the files are fixed", "error", err)
	}
	reloader.Register(s.metrics.registry)
	s.storage.Register(s.metrics.registry, s.decider.UnwrittenKeys)
	servers := []daemon.Server{
		s.grpcServer(), s.httpServer("HTTP", s.HTTP.address(), s.mainHandler()), s.httpServer("debug", s.Debug.address(), s.debugHandler()),
	}
	if s.UsePrometheus && !s.DisableStats {
		servers = append(servers, s.httpServer("Prometheus", s.MetricsAddress, s.metrics.handler(s.MetricsPath)))
	}
	if err := daemon.Listen(servers, s.log); err != nil {
		return fmt.Errorf("the listener for %w", err)
	}
	for _, server := range servers {
		s.log.Info("listening", "for", server.Name, "address", server.Listener.Addr().String(), "storage", opened.Kind)
	}
	s.storage.AfterCheck = s.updateHealth
	return daemon.Run(ctx, servers, func() error { return s.shutdown(servers) }, reloader.Run, s.storage.Run)
}

// shutdown gives the calls under way some time. To run out of it is no failure, since a health Watch never ends by itself.
func (s *server) shutdown(servers []daemon.Server) error {
	s.health.Shutdown()
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
	defer stop()
	if err := daemon.Shutdown(ctx, servers); ctx.Err() == nil {
		return err
	}
	return nil
}

// healthName is the original's. The empty name is serving until the shutdown.
const healthName = "ratelimit"

func (s *server) updateHealth() {
	status := healthpb.HealthCheckResponse_SERVING
	if c := s.decider.Config(); s.HealthNeedsDomain && (c == nil || len(c.Domains) == 0) || s.HealthNeedsStorage && !s.storage.IsUp() {
		status = healthpb.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus(healthName, status)
}
