package promlimit

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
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

// An outcome is that of a request under one rule.
type outcome int

const (
	allowed outcome = iota
	denied
	blocked
	shadowDenied
	undecided
)

var outcomeLabels = [...]string{allowed: "allowed", denied: "denied", blocked: "blocked", shadowDenied: "shadow_denied", undecided: "error"}

func outcomeOf(r *ratelimiter.Result, err error, shadow bool) outcome {
	switch {
	case !web.Decided(err) && !errors.Is(err, requestlimit.ErrAmbiguous) && !gaveUpWaiting(r, err):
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

// gaveUpWaiting reports whether the caller left or ran out of time while it was over the limit.
// A deadline that passed before the storage had answered comes with no time to retry at.
func gaveUpWaiting(r *ratelimiter.Result, err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) && r.RetryAfter > 0
}

// series are the counts under one name. A CounterVec would take ten times the memory
// to have them all from the start, and a file may have 100,000 rules.
type series struct {
	outcomes [len(outcomeLabels)]atomic.Uint64
	users    int // the limiters and rule sets that have this name; guarded by the collector's mu
}

// replaceNames starts the series of the new names at 0, and drops those of the old that nobody has any more.
func (c *Collector) replaceNames(old, names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if c.series[name] == nil {
			c.series[name] = new(series)
		}
		c.series[name].users++
	}
	for _, name := range old {
		c.series[name].users--
		if c.series[name].users == 0 {
			delete(c.series, name)
		}
	}
}

// seriesOf returns nil for a name that nobody has.
func (c *Collector) seriesOf(name string) *series {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.series[name]
}

// count adds one decision. That of a rule which has just come or gone may have no series.
func (c *Collector) count(s *series, r *ratelimiter.Result, err error, shadow bool) {
	if s != nil {
		s.outcomes[outcomeOf(r, err, shadow)].Add(1)
	}
	if r.Degraded {
		c.degraded.Add(1)
	}
}

// Describe implements [prometheus.Collector].
func (*Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{decisionsTotal, degradedTotal, storageErrorsTotal, keysHeld, keysEvictedTotal, keysRefusedTotal} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.RLock()
	all, storages := maps.Clone(c.series), c.storages // so that a slow scrape holds up no decision
	c.mu.RUnlock()

	counter := func(desc *prometheus.Desc, n uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
	}
	for name, s := range all {
		for i, label := range outcomeLabels {
			counter(decisionsTotal, s.outcomes[i].Load(), name, label)
		}
	}
	counter(degradedTotal, c.degraded.Load())
	counter(storageErrorsTotal, c.storageErrors.Load())
	if len(storages) == 0 {
		return
	}
	var sum memory.Stats
	for _, storage := range storages {
		s := storage.Stats()
		sum.Keys, sum.Evicted, sum.Refused = sum.Keys+s.Keys, sum.Evicted+s.Evicted, sum.Refused+s.Refused
	}
	out <- prometheus.MustNewConstMetric(keysHeld, prometheus.GaugeValue, float64(sum.Keys))
	counter(keysEvictedTotal, uint64(sum.Evicted))
	counter(keysRefusedTotal, uint64(sum.Refused))
}
