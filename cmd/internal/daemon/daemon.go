// Package daemon is what the two commands have in common as servers: signals, logs, metrics, listeners and reloads.
package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
)

// ErrTerminated is the cause of a context that SIGTERM has ended.
var ErrTerminated = errors.New("terminated")

// Signals returns a context that ends on SIGINT or SIGTERM, and a channel that gets each SIGHUP.
func Signals() (ctx context.Context, reload <-chan os.Signal) {
	hangups, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		var cause error
		if <-stops == syscall.SIGTERM {
			cause = ErrTerminated
		}
		signal.Stop(stops) // a second signal does not wait for the requests under way
		cancel(cause)
	}()
	return ctx, hangups
}

// NewLogger returns a logger that writes text or JSON to w.
func NewLogger(w io.Writer, level slog.Level, asJSON bool) *slog.Logger {
	opts := &slog.HandlerOptions{Level: level}
	if asJSON {
		return slog.New(slog.NewJSONHandler(visibleJSON{w}, opts))
	}
	return slog.New(slog.NewTextHandler(w, opts))
}

// visibleJSON keeps a client's text from steering the terminal. slog writes a whole line at a time.
type visibleJSON struct{ w io.Writer }

func (v visibleJSON) Write(line []byte) (int, error) {
	if _, err := io.WriteString(v.w, cli.VisibleJSON(line)); err != nil {
		return 0, err
	}
	return len(line), nil
}

// NewRegistry returns one that has the metrics of the process and the Go runtime.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// AddBoolGauge adds a gauge that is 1 or 0.
func AddBoolGauge(registry *prometheus.Registry, name, help string, isTrue func() bool) {
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if isTrue() {
			return 1
		}
		return 0
	}))
}
