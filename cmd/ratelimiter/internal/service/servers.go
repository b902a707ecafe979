package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

const (
	maxHeaderSize = 64 << 10
	maxBodySize   = 1 << 20 // of an auth request, whose body is ignored
	readTimeout   = 10 * time.Second
	writeTimeout  = 30 * time.Second
	idleTimeout   = 150 * time.Second // longer than the proxies', so that it is they who close
)

type server struct {
	flag, address string // where it is to listen, and which flag said so
	listener      net.Listener
	serve         func(net.Listener) error
	shutdown      func(context.Context) error
}

// open returns the main server, then the others that were asked for.
func (s *service) open() ([]server, error) {
	main, err := s.mainServer()
	if err != nil {
		return nil, err
	}
	main.flag, main.address = "p", s.listen
	servers := []server{main}
	if s.probes != "" {
		servers = append(servers, s.secondaryServer("probes", s.probes, s.probeHandler()))
	}
	if s.Admin != "" {
		servers = append(servers, s.secondaryServer("admin", s.Admin, s.adminHandler()))
	}
	for i, server := range servers {
		if servers[i].listener, err = listen(server.address, s.log); err != nil {
			for _, opened := range servers[:i] {
				opened.listener.Close()
			}
			return nil, fmt.Errorf("-%s: %w", server.flag, err)
		}
	}
	return servers, nil
}

func (s *service) secondaryServer(flag, address string, handler http.Handler) server {
	h := s.httpServer(handler)
	h.ReadTimeout, h.WriteTimeout = readTimeout, writeTimeout
	return server{flag: flag, address: address, serve: h.Serve, shutdown: h.Shutdown}
}

func (s *service) mainServer() (server, error) {
	if s.upstream == "" {
		f := newFastServer(s.authHandler(), slog.NewLogLogger(s.log.Handler(), slog.LevelDebug))
		return server{serve: f.serve, shutdown: f.shutdown}, nil
	}
	proxy, err := s.reverseProxy()
	if err != nil {
		return server{}, cli.Usage(fmt.Errorf("-upstream %w", err))
	}
	// Bodies and responses have no limit on their total time, or streams would be cut.
	h := s.httpServer(s.proxied.count(answerEarly(s.limit(upstream.MergeLimits(proxy)))))
	h.DisableGeneralOptionsHandler = true // which would answer OPTIONS * itself, past the rules and answerEarly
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
