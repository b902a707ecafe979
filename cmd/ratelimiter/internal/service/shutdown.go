package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

const (
	maxShutdownDelay = 20 * time.Second
	drainTimeout     = 20 * time.Second
	shutdownTimeout  = 25 * time.Second // for the delay and the drain; Kubernetes allows 30, and the storage needs some
)

// shutdown stops the servers, and waits for the requests under way. After SIGTERM it also observes
// -shutdown-delay and waits for WebSockets, neither of which a person who presses Ctrl-C wants.
func (s *service) shutdown(servers []daemon.Server, terminated bool) error {
	s.stopping.Store(true)
	timeout := drainTimeout
	if terminated && s.shutdownDelay > 0 {
		s.log.Info("no longer ready, but still serving", "for", s.shutdownDelay)
		time.Sleep(s.shutdownDelay)
		timeout = min(timeout, shutdownTimeout-s.shutdownDelay)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	s.log.Info("draining")
	err := daemon.Shutdown(ctx, servers)
	if terminated {
		err = errors.Join(err, s.proxied.wait(ctx))
	}
	if ctx.Err() != nil {
		return fmt.Errorf("some requests were still under way after %v", timeout)
	}
	return err
}
