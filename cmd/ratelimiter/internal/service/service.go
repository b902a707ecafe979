// Package service is the server that the ratelimiter command runs: its listeners, reloads and admin API.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/top"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
)

// A Process is what the service needs from the operating system.
type Process struct {
	Getenv         func(string) string
	Stdout, Stderr io.Writer
	Reload         <-chan os.Signal
}

type service struct {
	Process
	Config
	log     *slog.Logger
	engine  *engine.Engine
	metrics *metrics
	top     *top.Tracker

	refusals, blocks *sampler       // of their lines in the log
	badCosts         rate.Sometimes // spaces the warnings about them

	stopping atomic.Bool
	proxied  inFlight // requests, since Server.Shutdown does not wait for one that became a WebSocket

	seen fs.FileInfo // of the file, when it was last read
}

// Run serves until ctx ends, and then until the requests under way are answered.
func Run(ctx context.Context, cfg Config, p Process) error {
	// The environment is not the flags' default, which -h would print. A secret
	// that came from a file often ends in a newline.
	cfg.storage = strings.TrimSpace(cmp.Or(cfg.storage, p.Getenv(storageEnv)))
	cfg.Token = strings.TrimSpace(cmp.Or(cfg.Token, p.Getenv(TokenEnv)))
	if err := cfg.validate(); err != nil {
		return cli.Usage(err)
	}
	s := &service{Process: p, Config: cfg, log: daemon.NewLogger(p.Stderr, slog.LevelInfo, cfg.logJSON)}
	slog.SetDefault(s.log) // for the warnings of the packages below
	return s.run(ctx)
}

func (s *service) run(ctx context.Context) (err error) {
	file, sampled, err := s.firstRules()
	if err != nil {
		return err
	}
	opened, err := s.chooseStore(ctx, sampled)
	if errors.Is(err, context.Canceled) { // told to stop while it waited for the state file
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.closeStore(opened)) }()
	if opened.Path != "" {
		s.log.Info("usage is saved", "path", opened.Path, "keys", opened.Stats().Keys)
	}
	monitor, err := opened.Monitor(ctx, s.log)
	if err != nil {
		return err
	}
	s.metrics, s.top = newMetrics(opened.Storage, monitor.OnError), top.NewTracker()
	s.refusals, s.blocks = newSampler(), newSampler()
	defer s.logLeftOut()
	opts := ratelimiter.Options{Storage: opened.Storage, Name: s.name, Timeout: s.timeout, OnError: s.metrics.limits.OnError}
	s.engine, err = engine.New(file, opts, engine.Hooks{OnDecision: s.observe, OnBlock: s.blocked})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.engine.Close(), monitor.Lost()) }()
	reloader := &daemon.Reloader{Signals: s.Reload, Changed: s.changed, Load: s.reload, Log: s.log}
	reloader.Register(s.metrics.registry)
	monitor.Register(s.metrics.registry, s.engine.UnwrittenKeys)
	s.track(file)

	servers, err := s.open()
	if err != nil {
		return err
	}
	s.announce(servers, opened.Kind, len(file.Rules), sampled)
	shutdown := func() error { return s.shutdown(servers, errors.Is(context.Cause(ctx), daemon.ErrTerminated)) }
	return daemon.Run(ctx, servers, shutdown, reloader.Run, s.logLeftOutRegularly, monitor.Run)
}

// closeStore fails only for a file, since no other storage has anything waiting to be written.
func (s *service) closeStore(store store.Store) error {
	if err := store.Close(); err != nil && store.Path != "" {
		s.log.Error("the last write failed", "error", err)
		return errors.New("some usage was not saved")
	}
	return nil
}

func (s *service) announce(servers []daemon.Server, storage string, rules int, sampled bool) {
	address := servers[0].Listener.Addr().(*net.TCPAddr)
	attrs := []slog.Attr{slog.String("address", address.String()), slog.String("storage", storage), slog.Int("rules", rules)}
	for _, server := range servers[1:] {
		attrs = append(attrs, slog.String(strings.TrimPrefix(server.Name, "-"), server.Listener.Addr().String()))
	}
	if s.shadow {
		s.log.Warn("every rule is a shadow rule, so nobody is refused")
	}
	if sampled {
		fmt.Fprintf(s.Stdout, "There is no %s, so sample rules apply; -f names a file of your own.\n", DefaultFile)
		if address.IP.IsUnspecified() {
			address = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: address.Port}
		}
		fmt.Fprintf(s.Stdout, "Try this four times:\n\n  curl -i -H '%s: alice' http://%s/hello\n\n", keyHeader, address)
	}
	s.log.LogAttrs(context.Background(), slog.LevelInfo, "listening", attrs...)
}
