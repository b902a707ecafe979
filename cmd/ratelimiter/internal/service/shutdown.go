package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrTerminated is the cause with which to cancel the context of [Run]
// on SIGTERM. The service then observes -shutdown-delay and waits for WebSockets,
// neither of which a person who presses Ctrl-C wants.
var ErrTerminated = errors.New("terminated")

const (
	maxShutdownDelay = 20 * time.Second
	drainTimeout     = 20 * time.Second
	shutdownTimeout  = 25 * time.Second // for the delay and the drain; Kubernetes allows 30, and the storage needs some
)

// shutdown stops the servers, and waits for the requests under way.
func (s *service) shutdown(servers []server, terminated bool) error {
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
	var wg sync.WaitGroup
	errs := make([]error, len(servers))
	for i, server := range servers {
		wg.Go(func() {
			errs[i] = server.shutdown(ctx)
			server.listener.Close() // in case serve has yet to begin
		})
	}
	wg.Wait()
	if terminated {
		errs = append(errs, s.proxied.wait(ctx))
	}
	if ctx.Err() != nil {
		return fmt.Errorf("some requests were still under way after %v", timeout)
	}
	return errors.Join(errs...)
}
