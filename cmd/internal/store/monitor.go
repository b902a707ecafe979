package store

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

const (
	checkInterval = time.Second
	checkTimeout  = 10 * time.Second // but the storage counts as down once a check has taken an interval
)

// A Monitor follows the health of a service's storage, and logs its trouble and its recovery.
type Monitor struct {
	// AfterCheck, unless nil, is called by Run after each check.
	AfterCheck func()

	store       Store
	log         *slog.Logger
	everySecond rate.Sometimes
	answer      chan error // of the check that is under way, or nil

	down      atomic.Bool
	metOutage atomic.Bool // a limiter has, since the last check
	lostUsage atomic.Bool
}

// Monitor reports a wrong address or password now, and not at the first request. A
// service starts anyway: riding out an outage is the failure policy's job. But it does
// not start on a storage that can never work.
func (s Store) Monitor(ctx context.Context, log *slog.Logger) (*Monitor, error) {
	m := &Monitor{store: s, log: log, everySecond: rate.Sometimes{Interval: time.Second}}
	if err := m.check(ctx); errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return m, nil
}

// Run checks the storage every second until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for ticks := time.Tick(checkInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = m.check(ctx) // which has logged it
		}
		if m.AfterCheck != nil {
			m.AfterCheck()
		}
	}
}

func (m *Monitor) check(ctx context.Context) error {
	switch err := m.awaitAnswer(ctx); {
	case ctx.Err() != nil:
	case err != nil:
		m.markDown(err)
		return err
	case !m.metOutage.Swap(false) && m.down.Swap(false):
		m.log.Info("the storage is back", "storage", m.store.Kind)
	}
	return nil
}

// markDown logs an outage once, whether a check or a limiter meets it first.
func (m *Monitor) markDown(err error) {
	if !m.down.Swap(true) && !errors.Is(err, errors.ErrUnsupported) { // which fails the start, or else every call
		m.log.Warn("the storage is down; the failure policy decides until it is back", "storage", m.store.Kind, "error", err)
	}
}

var errSilent = errors.New("it has not answered for a second")

// awaitAnswer leaves a slow check running, since a distant server may take longer to connect to.
func (m *Monitor) awaitAnswer(ctx context.Context) error {
	if m.answer == nil {
		answer := make(chan error, 1)
		m.answer = answer
		go func() {
			ctx, stop := context.WithTimeout(ctx, checkTimeout)
			defer stop()
			answer <- ratelimiter.CheckStorage(ctx, m.store.Storage)
		}()
	}
	select {
	case err := <-m.answer:
		m.answer = nil
		return err
	case <-time.After(checkInterval):
		return errSilent
	}
}

// IsUp is false from when a check or a limiter meets an outage until a second has passed without one.
func (m *Monitor) IsUp() bool { return !m.down.Load() }

// Register adds the gauges about the storage.
func (m *Monitor) Register(registry *prometheus.Registry, unwrittenKeys func() int) {
	daemon.AddBoolGauge(registry, "ratelimiter_storage_up", "0 while the storage does not answer, or cannot be written.", m.IsUp)
	unwritten := prometheus.GaugeOpts{Name: "ratelimiter_unwritten_keys", Help: "Keys whose usage this process has yet to write to a shared storage."}
	registry.MustRegister(prometheus.NewGaugeFunc(unwritten, func() float64 { return float64(unwrittenKeys()) }))
	if m.store.Unsaved != nil {
		daemon.AddBoolGauge(registry, "ratelimiter_storage_unsaved", "1 while usage cannot be written to its file, so that a restart would forget it.", m.store.Unsaved)
	}
}

// OnError is for the limiters' options. It logs one error a second at most, and every loss at a Close.
func (m *Monitor) OnError(err error) {
	if errors.Is(err, ratelimiter.ErrUnwritten) {
		m.lostUsage.Store(true)
		m.log.Error("usage could not be written, and is lost", "error", err)
		return
	}
	if errors.Is(err, ratelimiter.ErrStorage) {
		m.metOutage.Store(true)
		m.markDown(err)
	}
	m.everySecond.Do(func() { m.log.Error("storage trouble", "error", err) })
}

// Lost is for when the limiters have been closed. It fails if one could not write all its usage.
func (m *Monitor) Lost() error {
	if m.lostUsage.Load() {
		return errors.New("some usage was not written, because the storage is down")
	}
	return nil
}
