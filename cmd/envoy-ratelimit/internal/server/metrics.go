package server

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// metrics are those of the service as a whole, under the original's names. The decider has those of each limit.
type metrics struct {
	registry                       *prometheus.Registry
	calls, badCalls, storageErrors prometheus.Counter
	loads, loadErrors              prometheus.Counter
	latency                        prometheus.Histogram
	unknownDomains                 unknownDomains
}

func newMetrics() *metrics {
	registry := daemon.NewRegistry()
	add := promauto.With(prometheus.WrapRegistererWithPrefix("ratelimit_service_", registry))
	type counter = prometheus.CounterOpts

	method := prometheus.Labels{"grpc_method": "ShouldRateLimit"}
	failures := add.NewCounterVec(counter{Name: "should_rate_limit_error", Help: "Bad calls, and failures of the storage."}, []string{"err_type"})
	return &metrics{
		registry:       registry,
		unknownDomains: unknownDomains{counters: map[string]prometheus.Counter{}, registry: registry},
		calls:          add.NewCounter(counter{Name: "total_requests", Help: "gRPC calls.", ConstLabels: method}),
		badCalls:       failures.WithLabelValues("service_error"),
		storageErrors:  failures.WithLabelValues("redis_error"),
		loads:          add.NewCounter(counter{Name: "config_load_success", Help: "Loads of the files."}),
		loadErrors:     add.NewCounter(counter{Name: "config_load_error", Help: "Loads of the files that failed."}),
		latency: add.NewHistogram(prometheus.HistogramOpts{
			Name: "response_time_seconds", Help: "Time to answer a gRPC call.", ConstLabels: method,
			Buckets: append([]float64{0.0005, 0.001, 0.0025}, prometheus.DefBuckets...),
		}),
	}
}

func (m *metrics) handler(path string) http.Handler {
	metrics := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/"+strings.TrimPrefix(path, "/") {
			http.NotFound(w, r)
			return
		}
		metrics.ServeHTTP(w, r)
	})
}
