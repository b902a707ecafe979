package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

const (
	maxHeaderSize = 64 << 10
	maxBodySize   = 1 << 20 // of a question, whose body is ignored
	readTimeout   = 10 * time.Second
	writeTimeout  = 30 * time.Second
	idleTimeout   = 150 * time.Second // longer than the proxies', so that it is they who close
)

type server struct {
	listener net.Listener
	serve    func(net.Listener) error
	shutdown func(context.Context) error
}

// open returns the main server, then the admin's if there is one.
func (s *service) open() ([]server, error) {
	main, err := s.mainServer()
	if err != nil {
		return nil, err
	}
	if main.listener, err = net.Listen("tcp", s.listen); err != nil {
		return nil, fmt.Errorf("-p: %w", err)
	}
	if s.admin == "" {
		return []server{main}, nil
	}
	h := s.httpServer(s.adminHandler())
	h.ReadTimeout, h.WriteTimeout = readTimeout, writeTimeout
	listener, err := net.Listen("tcp", s.admin)
	if err != nil {
		main.listener.Close()
		return nil, fmt.Errorf("-admin: %w", err)
	}
	return []server{main, {listener, h.Serve, h.Shutdown}}, nil
}

func (s *service) mainServer() (server, error) {
	if s.upstream == "" {
		f := newFastServer(s.answerer(), slog.NewLogLogger(s.log.Handler(), slog.LevelDebug))
		return server{serve: f.serve, shutdown: f.shutdown}, nil
	}
	proxy, err := s.reverseProxy()
	if err != nil {
		return server{}, misuse{fmt.Errorf("-upstream %w", err)}
	}
	// Bodies and responses have no time limit here, or streams would be cut.
	h := s.httpServer(s.limit(upstream.MergeLimits(proxy)))
	proxy.ErrorLog = h.ErrorLog
	return server{serve: h.Serve, shutdown: h.Shutdown}, nil
}

func (s *service) httpServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeaderSize,
		ReadHeaderTimeout: readTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
}
