package service

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

type metrics struct {
	registry                             *prometheus.Registry
	decisions                            *decisionCounts
	reloads                              *prometheus.CounterVec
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
		decisions:     &decisionCounts{byRule: map[string]*outcomeCounts{}},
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
	registry.MustRegister(m.decisions)
	// An alert on an increase needs the zero before it.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	return m
}

// watchFile adds a gauge for usage that is meant to reach a file.
func (m *metrics) watchFile(unsaved func() bool) {
	gauge := prometheus.GaugeOpts{Name: "ratelimiter_storage_unsaved", Help: "1 while usage cannot be written to its file, so that a restart would forget it."}
	promauto.With(m.registry).NewGaugeFunc(gauge, func() float64 {
		if unsaved() {
			return 1
		}
		return 0
	})
}

// An outcome is that of a request under one rule.
type outcome int

const (
	allowed outcome = iota
	denied
	blocked
	shadowDenied
	undecided
)

var outcomeLabels = [...]string{"allowed", "denied", "blocked", "shadow_denied", "error"}

func outcomeOf(r *ratelimiter.Result, err error, shadow bool) outcome {
	switch {
	case err != nil && !errors.Is(err, context.Canceled): // a client that left while it was held was over the limit
		return undecided
	case r.Allowed:
		return allowed
	case shadow:
		return shadowDenied
	case r.Blocked:
		return blocked
	}
	return denied
}

type outcomeCounts [len(outcomeLabels)]atomic.Uint64

// decisionCounts has every series of every rule from the start. A CounterVec would take
// ten times the memory for that, and a file may have 100,000 rules.
type decisionCounts struct {
	mu     sync.Mutex
	byRule map[string]*outcomeCounts
}

func (d *decisionCounts) of(rule string) *outcomeCounts {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byRule[rule] == nil {
		d.byRule[rule] = new(outcomeCounts)
	}
	return d.byRule[rule]
}

func (m *metrics) forget(rule string) {
	m.decisions.mu.Lock()
	defer m.decisions.mu.Unlock()
	delete(m.decisions.byRule, rule)
}

var decisionsTotal = prometheus.NewDesc("ratelimiter_decisions_total", "Decisions by rule and outcome.", []string{"rule", "outcome"}, nil)

func (d *decisionCounts) Describe(out chan<- *prometheus.Desc) { out <- decisionsTotal }

func (d *decisionCounts) Collect(out chan<- prometheus.Metric) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for rule, counts := range d.byRule {
		for i, label := range outcomeLabels {
			out <- prometheus.MustNewConstMetric(decisionsTotal, prometheus.CounterValue, float64(counts[i].Load()), rule, label)
		}
	}
}
