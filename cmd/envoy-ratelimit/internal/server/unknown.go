package server

import (
	"log/slog"
	"regexp"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// maxUnknownDomains bounds the metrics and the warnings that callers can cause. Later domains share one of each.
const maxUnknownDomains = 100

// unknownDomains leaves a trace of the calls that no file has a domain for.
type unknownDomains struct {
	mu       sync.Mutex
	counters map[string]prometheus.Counter // by the part of the name that stands for the domain
	registry prometheus.Registerer
}

var notInMetricNames = regexp.MustCompile(`[^a-zA-Z0-9_]`)

// count has the domain in the metric's name, and adds one for each descriptor, as the original does.
func (u *unknownDomains) count(log *slog.Logger, domain string, descriptors int) {
	domain = domain[:min(len(domain), 128)]
	part := notInMetricNames.ReplaceAllString(domain, "_") + "_"
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.counters[part] == nil && len(u.counters) >= maxUnknownDomains {
		part = ""
	}
	if u.counters[part] == nil {
		u.counters[part] = promauto.With(u.registry).NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_service_rate_limit_" + part + "domain_not_found", Help: "Descriptors of calls to a domain that no file has.",
		})
		log.Warn("no file has this domain, so its calls are not limited", "domain", domain)
	}
	u.counters[part].Add(float64(descriptors))
}
