// Package limitmetrics is the Prometheus metrics that the service and package promlimit have in common.
package limitmetrics

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

var (
	decisionsTotal     = prometheus.NewDesc("ratelimiter_decisions_total", "Decisions by rule and outcome.", []string{"rule", "outcome"}, nil)
	degradedTotal      = prometheus.NewDesc("ratelimiter_degraded_decisions_total", "Decisions that the failure policy made.", nil, nil)
	storageErrorsTotal = prometheus.NewDesc("ratelimiter_storage_errors_total", "Failures of the storage.", nil, nil)
	keysHeld           = prometheus.NewDesc("ratelimiter_keys", "Keys held in this process.", nil, nil)
	keysEvictedTotal   = prometheus.NewDesc("ratelimiter_keys_evicted_total", "Keys dropped for room before they had recovered.", nil, nil)
	keysRefusedTotal   = prometheus.NewDesc("ratelimiter_keys_refused_total", "Requests of new keys for which there was no room.", nil, nil)
)

// A Collector has every series of every rule from the start. A CounterVec would take
// ten times the memory for that, and a file may have 100,000 rules.
type Collector struct {
	degraded, storageErrors atomic.Uint64

	mu       sync.RWMutex
	rules    map[string]*Rule
	storages []func() memory.Stats
}

// NewCollector returns a Collector that has no rules yet.
func NewCollector() *Collector { return &Collector{rules: map[string]*Rule{}} }

// A Rule counts the decisions under one name.
type Rule struct {
	outcomes [len(outcomeLabels)]atomic.Uint64
	degraded *atomic.Uint64 // its collector's
}

// Rule returns the counts of a name, which start at 0 if it is new. The name must be valid UTF-8.
func (c *Collector) Rule(name string) *Rule {
	c.mu.RLock()
	r := c.rules[name]
	c.mu.RUnlock()
	if r != nil {
		return r
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rules[name] == nil {
		c.rules[name] = &Rule{degraded: &c.degraded}
	}
	return c.rules[name]
}

// Count adds one decision, and returns what it was counted as.
func (r *Rule) Count(result *ratelimiter.Result, err error, shadow bool) Outcome {
	outcome := outcomeOf(result, err, shadow)
	r.outcomes[outcome].Add(1)
	if result.Degraded {
		r.degraded.Add(1)
	}
	return outcome
}

// Forget drops the series of a rule.
func (c *Collector) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.rules, name)
}

// CountStorageError adds one failure of a storage.
func (c *Collector) CountStorageError() { c.storageErrors.Add(1) }

// WatchKeys adds a storage to the series about keys, which are absent until there is one.
func (c *Collector) WatchKeys(stats func() memory.Stats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.storages = append(c.storages, stats)
}

// Describe implements prometheus.Collector.
func (*Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{decisionsTotal, degradedTotal, storageErrorsTotal, keysHeld, keysEvictedTotal, keysRefusedTotal} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.RLock()
	rules, storages := maps.Clone(c.rules), c.storages // so that a slow scrape holds up no decision
	c.mu.RUnlock()

	counter := func(desc *prometheus.Desc, n uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
	}
	for name, rule := range rules {
		for i, label := range outcomeLabels {
			counter(decisionsTotal, rule.outcomes[i].Load(), name, label)
		}
	}
	counter(degradedTotal, c.degraded.Load())
	counter(storageErrorsTotal, c.storageErrors.Load())
	if len(storages) == 0 {
		return
	}
	var sum memory.Stats
	for _, stats := range storages {
		s := stats()
		sum.Keys, sum.Evicted, sum.Refused = sum.Keys+s.Keys, sum.Evicted+s.Evicted, sum.Refused+s.Refused
	}
	out <- prometheus.MustNewConstMetric(keysHeld, prometheus.GaugeValue, float64(sum.Keys))
	counter(keysEvictedTotal, uint64(sum.Evicted))
	counter(keysRefusedTotal, uint64(sum.Refused))
}
