package service

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// The outcomes of a request under one rule.
const (
	allowed      = "allowed"
	denied       = "denied"
	blocked      = "blocked"
	shadowDenied = "shadow_denied"
	undecided    = "error"
)

type metrics struct {
	registry                             *prometheus.Registry
	decisions, reloads                   *prometheus.CounterVec
	degraded, storageErrors, badRequests prometheus.Counter
	latency                              prometheus.Histogram
	rules                                prometheus.Gauge
}

// newMetrics tells of keys too, unless keys is nil.
func newMetrics(keys func() memory.Stats) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(prometheus.WrapRegistererWithPrefix("ratelimiter_", registry))
	type counter = prometheus.CounterOpts
	type gauge = prometheus.GaugeOpts

	if keys != nil {
		add.NewGaugeFunc(gauge{Name: "keys", Help: "Keys held in this process."},
			func() float64 { return float64(keys().Keys) })
		add.NewCounterFunc(counter{Name: "keys_evicted_total", Help: "Keys dropped for room before they had recovered."},
			func() float64 { return float64(keys().Evicted) })
		add.NewCounterFunc(counter{Name: "keys_refused_total", Help: "Requests of new keys for which there was no room."},
			func() float64 { return float64(keys().Refused) })
	}
	m := &metrics{
		registry:      registry,
		decisions:     add.NewCounterVec(counter{Name: "decisions_total", Help: "Decisions by rule and outcome."}, []string{"rule", "outcome"}),
		reloads:       add.NewCounterVec(counter{Name: "reloads_total", Help: "Reloads of the rule file, by result."}, []string{"result"}),
		degraded:      add.NewCounter(counter{Name: "degraded_decisions_total", Help: "Decisions that the failure policy made."}),
		storageErrors: add.NewCounter(counter{Name: "storage_errors_total", Help: "Failures of the storage."}),
		badRequests:   add.NewCounter(counter{Name: "bad_requests_total", Help: "Requests that lacked a header that the mode needs."}),
		rules:         add.NewGauge(gauge{Name: "rules", Help: "Rules in force."}),
		latency: add.NewHistogram(prometheus.HistogramOpts{
			Name: "decision_duration_seconds", Help: "Time to decide on a request, over all of its rules.",
			Buckets: []float64{5e-6, 25e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.05, 0.25, 1},
		}),
	}
	// An alert on an increase needs the zero before it.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	return m
}

func (m *metrics) count(d *engine.Decision) (outcome string) {
	switch {
	case d.Err != nil:
		outcome = undecided
	case d.Result.Allowed:
		outcome = allowed
	case d.Shadow:
		outcome = shadowDenied
	case d.Result.Blocked:
		outcome = blocked
	default:
		outcome = denied
	}
	m.decisions.WithLabelValues(d.Rule, outcome).Inc()
	if d.Result.Degraded {
		m.degraded.Inc()
	}
	return outcome
}

func (m *metrics) forget(rule string) {
	for _, outcome := range [...]string{allowed, denied, blocked, shadowDenied, undecided} {
		m.decisions.DeleteLabelValues(rule, outcome)
	}
}
