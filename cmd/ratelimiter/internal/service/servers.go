package service

import (
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/internal/web/upstream"
)

const (
	maxHeaderSize = daemon.MaxHeaderSize
	maxBodySize   = 1 << 20 // of an auth request, whose body is ignored
	writeTimeout  = 30 * time.Second
)

// open returns the main server, then the others that were asked for. Each is named after its flag.
func (s *service) open() ([]daemon.Server, error) {
	main, err := s.mainServer()
	if err != nil {
		return nil, err
	}
	main.Name, main.Network, main.Address = "-p", "tcp", s.listen
	servers := []daemon.Server{main}
	if s.probes != "" {
		servers = append(servers, s.secondaryServer("-probes", s.probes, s.probeHandler()))
	}
	if s.Admin != "" {
		servers = append(servers, s.secondaryServer("-admin", s.Admin, s.adminHandler()))
	}
	return servers, daemon.Listen(servers, s.log)
}

func (s *service) secondaryServer(flag, address string, handler http.Handler) daemon.Server {
	h := daemon.NewHTTP(handler, s.log)
	h.ReadTimeout, h.WriteTimeout = daemon.ReadTimeout, writeTimeout
	return daemon.Server{Name: flag, Network: "tcp", Address: address, Serve: h.Serve, Shutdown: h.Shutdown}
}

func (s *service) mainServer() (daemon.Server, error) {
	if s.upstream == "" {
		return fastServer(s.authHandler(), s.log), nil
	}
	proxy, err := s.reverseProxy()
	if err != nil {
		return daemon.Server{}, cli.Usage(fmt.Errorf("-upstream %w", err))
	}
	// Bodies and responses have no limit on their total time, or streams would be cut.
	h := daemon.NewHTTP(s.proxied.count(answerEarly(s.limit(upstream.MergeLimits(proxy)))), s.log)
	h.DisableGeneralOptionsHandler = true // which would answer OPTIONS * itself, past the rules and answerEarly
	proxy.ErrorLog = h.ErrorLog
	return daemon.Server{Serve: h.Serve, Shutdown: h.Shutdown}, nil
}
