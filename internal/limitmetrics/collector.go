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
	groups   int            // that have this name; guarded by the collector's mu
}

// Rule returns the counts of a name, which start at 0 if it is new. The name must be valid UTF-8.
// The counts are exported only while a [Group] has the name, so a decision that comes after
// its rule was removed does not bring the series back.
func (c *Collector) Rule(name string) *Rule {
	c.mu.RLock()
	r := c.rules[name]
	c.mu.RUnlock()
	if r != nil {
		return r
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ruleLocked(name)
}

func (c *Collector) ruleLocked(name string) *Rule {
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

// A Group is the names that one limiter or rule file has now. Several groups may have the same name.
type Group struct {
	collector *Collector
	names     []string // guarded by the collector's mu
}

// NewGroup returns a Group that has no names yet.
func (c *Collector) NewGroup() *Group { return &Group{collector: c} }

// SetNames replaces the group's names, and drops the series of those that no group has any more.
func (g *Group) SetNames(names []string) {
	c := g.collector
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.ruleLocked(name).groups++
	}
	for _, name := range g.names {
		c.rules[name].groups--
		if c.rules[name].groups == 0 {
			delete(c.rules, name)
		}
	}
	g.names = names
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
	maps.DeleteFunc(rules, func(_ string, r *Rule) bool { return r.groups == 0 })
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
