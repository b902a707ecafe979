package server

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

type listener struct {
	net.Listener
	name, network, address string
	serve                  func(net.Listener) error
	shutDown               func(context.Context)
}

func (s *server) listen() ([]listener, error) {
	listeners := []listener{s.grpcListener(), s.httpListener("HTTP", s.httpAddress, s.mainHandler()), s.httpListener("debug", s.debugAddress, s.debugHandler())}
	if s.metricsAddress != "" {
		listeners = append(listeners, s.httpListener("Prometheus", s.metricsAddress, s.metrics.handler(s.metricsPath)))
	}
	for i, l := range listeners {
		if l.network == "unix" {
			removeStaleSocket(l.address)
		}
		var err error
		if listeners[i].Listener, err = net.Listen(l.network, l.address); err != nil {
			for _, opened := range listeners[:i] {
				opened.Close()
			}
			return nil, fmt.Errorf("the %s listener: %w", l.name, err)
		}
	}
	return listeners, nil
}

// removeStaleSocket removes one that a killed process has left.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else {
		_ = os.Remove(path) // if it stays, listening fails and says so
	}
}

func (s *server) httpListener(name, address string, handler http.Handler) listener {
	h := &http.Server{
		Handler: handler, MaxHeaderBytes: 64 << 10, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 150 * time.Second,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	return listener{name: name, network: "tcp", address: address, serve: h.Serve, shutDown: func(ctx context.Context) {
		if h.Shutdown(ctx) != nil {
			h.Close()
		}
	}}
}

// shutDown gives the calls under way some time. A health Watch never ends by itself.
func shutDown(listeners []listener) {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
	defer stop()
	var all sync.WaitGroup
	for _, l := range listeners {
		all.Go(func() { l.shutDown(ctx) })
	}
	all.Wait()
}
