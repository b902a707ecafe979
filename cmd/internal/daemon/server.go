package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// The bounds of every HTTP server.
const (
	MaxHeaderSize = 64 << 10
	ReadTimeout   = 10 * time.Second
	IdleTimeout   = 150 * time.Second // longer than the proxies', so that it is they who close
)

// A Server serves one address.
type Server struct {
	Name             string // as the errors of [Listen] begin
	Network, Address string
	Serve            func(net.Listener) error
	Shutdown         func(context.Context) error // waits for the requests under way

	Listener net.Listener // set by Listen
}

// NewHTTP returns a server with no limit on the total time of a body or a response.
func NewHTTP(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    MaxHeaderSize,
		ReadHeaderTimeout: ReadTimeout,
		IdleTimeout:       IdleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// Listen opens the listeners of all the servers, or of none.
func Listen(servers []Server, log *slog.Logger) (err error) {
	for i, s := range servers {
		if servers[i].Listener, err = listen(s.Network, s.Address, log); err != nil {
			for _, opened := range servers[:i] {
				opened.Listener.Close()
			}
			return fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	return nil
}

// Run runs the servers and the background tasks until ctx ends or a server fails.
// It then calls shutdown, which must stop the servers, and waits for the tasks.
func Run(ctx context.Context, servers []Server, shutdown func() error, tasks ...func(context.Context)) (err error) {
	failed := make(chan error, len(servers))
	for _, s := range servers {
		go func() { failed <- s.Serve(s.Listener) }()
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, shutdown())
}

// Shutdown stops the servers together, and waits for the requests under way until ctx ends.
func Shutdown(ctx context.Context, servers []Server) error {
	var wg sync.WaitGroup
	errs := make([]error, len(servers))
	for i, s := range servers {
		wg.Go(func() {
			errs[i] = s.Shutdown(ctx)
			s.Listener.Close() // in case Serve has yet to begin
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
