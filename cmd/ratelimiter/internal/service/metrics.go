package service

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
	"github.com/ratelimiter/ratelimiter/promlimit"
	"github.com/ratelimiter/ratelimiter/rules"
)

type metrics struct {
	registry    *prometheus.Registry
	limits      rules.Options // whose hooks keep the metrics that the library has too
	reloads     *prometheus.CounterVec
	badRequests prometheus.Counter
	latency     prometheus.Histogram
	rules       prometheus.Gauge
}

// newMetrics passes the storage's errors on to onError.
func newMetrics(storage ratelimiter.Storage, onError func(error)) *metrics {
	registry, collector := daemon.NewRegistry(), promlimit.NewCollector()
	add := promauto.With(prometheus.WrapRegistererWithPrefix("ratelimiter_", registry))
	type counter = prometheus.CounterOpts
	type gauge = prometheus.GaugeOpts

	m := &metrics{
		registry:    registry,
		limits:      collector.RulesOptions(rules.Options{Storage: storage, OnError: onError}),
		reloads:     add.NewCounterVec(counter{Name: "reloads_total", Help: "Reloads of the rule file, by result."}, []string{"result"}),
		badRequests: add.NewCounter(counter{Name: "bad_requests_total", Help: "Requests that lacked a header that the mode needs."}),
		rules:       add.NewGauge(gauge{Name: "rules", Help: "Rules in force."}),
		latency: add.NewHistogram(prometheus.HistogramOpts{
			Name: "decision_duration_seconds", Help: "Time to decide on a request, over all of its rules.",
			Buckets: []float64{5e-6, 25e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.05, 0.25, 1},
		}),
	}
	registry.MustRegister(collector)
	// An alert on an increase needs the zero before it.
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("error")
	return m
}
