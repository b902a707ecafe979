package decide

import (
	"math"
	"regexp"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics counts the hits of each limit, under the original's names. It is a prometheus.Collector.
type Metrics struct {
	nearLimit    float32
	globalShadow prometheus.Counter
	flat, nested [len(statNames)]*prometheus.CounterVec // without key2, and with it

	mu        sync.RWMutex
	series    map[labels]*hits
	requested int // how many series have a label that a request chose
}

// maxRequestedSeries bounds the series whose labels come from requests. Later values count
// under their limit's own name. Unlimited descriptors have no series.
const maxRequestedSeries = 10_000

// labels are the domain and the first two levels. Deeper ones are dropped.
type labels struct{ domain, key1, key2 string }

type hits [len(statNames)]prometheus.Counter

const (
	total = iota
	within
	near
	over
	shadow
	negative
)

var statNames = [...]string{"total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode", "total_negative_hits"}

func newMetrics(nearLimit float32) *Metrics {
	m := &Metrics{nearLimit: nearLimit, series: map[labels]*hits{}, globalShadow: prometheus.NewCounter(prometheus.CounterOpts{
		Name: "ratelimit_service_global_shadow_mode", Help: "Calls that passed only because of SHADOW_MODE.",
	})}
	for stat, name := range statNames {
		opts := prometheus.CounterOpts{Name: "ratelimit_service_rate_limit_" + name, Help: "The cost of the requests to a limit."}
		m.flat[stat] = prometheus.NewCounterVec(opts, []string{"domain", "key1"})
		m.nested[stat] = prometheus.NewCounterVec(opts, []string{"domain", "key1", "key2"})
	}
	return m
}

func labelsOf(domain string, path []string) labels {
	const maxLabelLength = 256
	l := labels{domain: domain}
	for i, label := range []*string{&l.key1, &l.key2} {
		if i < len(path) {
			*label = path[i][:min(len(path[i]), maxLabelLength)]
		}
	}
	return l
}

func (m *Metrics) hitsOf(domain string, path, fallback []string) *hits {
	l := labelsOf(domain, path)
	m.mu.RLock()
	h, full := m.series[l], m.requested >= maxRequestedSeries
	m.mu.RUnlock()
	if h != nil {
		return h
	}
	if full && fallback != nil {
		return m.hitsOf(domain, fallback, nil)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series[l] == nil {
		l = labels{strings.Clone(l.domain), strings.Clone(l.key1), strings.Clone(l.key2)}
		vectors, values := m.nested, []string{sanitizeLabel(l.domain), sanitizeLabel(l.key1), sanitizeLabel(l.key2)}
		if values[2] == "" {
			vectors, values = m.flat, values[:2]
		}
		m.series[l] = new(hits)
		for stat, vector := range vectors {
			m.series[l][stat] = vector.WithLabelValues(values...)
		}
		if fallback != nil {
			m.requested++
		}
	}
	return m.series[l]
}

// count adds costs, not requests. A cost that crosses the limit is over by its excess alone.
func (m *Metrics) count(domain string, items []item) {
	for i := range items {
		it := &items[i]
		if !it.limited() {
			continue
		}
		h, cost := m.hitsOf(domain, it.Path, it.FallbackPath), int64(it.cost)
		add := func(stat int, n int64) {
			if n > 0 {
				h[stat].Add(float64(n))
			}
		}
		if it.isRefund {
			add(negative, cost)
			continue
		}
		limit, before := it.capacity(), it.used-cost
		add(total, cost)
		add(near, min(it.used, limit)-max(before, int64(math.Floor(float64(float32(limit)*m.nearLimit)))))
		if !it.over {
			add(within, cost)
			continue
		}
		excess := it.used - max(before, limit)
		add(over, excess)
		if it.Shadow {
			add(shadow, excess)
		}
	}
}

// Describe sends nothing, since key2 is only on the series that have one.
func (*Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	out <- m.globalShadow
	for stat := range statNames {
		m.flat[stat].Collect(out)
		m.nested[stat].Collect(out)
	}
}

var (
	ipv4       = regexp.MustCompile(`\d{1,3}(\.\d{1,3}){3}`)
	separators = strings.NewReplacer(":", "_", "|", "_")
)

// sanitizeLabel spells a label as the original does, so that dashboards go on matching it.
func sanitizeLabel(label string) string {
	label = ipv4.ReplaceAllStringFunc(label, func(address string) string { return strings.ReplaceAll(address, ".", "_") })
	return strings.ToValidUTF8(separators.Replace(label), "")
}
