// Package promlimit gives limiters and rule sets the Prometheus metrics of the ratelimiter service.
//
//	metrics := promlimit.NewCollector()
//	prometheus.MustRegister(metrics)
//	limiter, err := ratelimiter.New(template, metrics.LimiterOptions("login", ratelimiter.Options{}))
//
// The metrics are described in docs/metrics.md. No label holds a key.
package promlimit

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/errorlog"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/rules"
	"github.com/ratelimiter/ratelimiter/storage/memory"
)

// A Collector is a [prometheus.Collector] for any number of limiters and rule sets, so a
// registry needs only one. It is safe for concurrent use. Make it with [NewCollector].
//
// It keeps every name and in-process storage that it is given, even after their limiter is closed.
type Collector struct {
	degraded, storageErrors atomic.Uint64

	mu       sync.RWMutex
	series   map[string]*series
	storages []keyCounter
}

// A keyCounter is a storage in this process.
type keyCounter interface{ Stats() memory.Stats }

// NewCollector returns a Collector that has yet to be registered.
func NewCollector() *Collector { return &Collector{series: map[string]*series{}} }

// LimiterOptions returns opts with hooks that count a limiter's decisions, under name as the
// label "rule". Limiters with one name are counted together.
//
// The hooks already in opts are still called, and without an OnError trouble is still logged.
// A nil Storage becomes a new memory storage, so that its keys can be counted.
func (c *Collector) LimiterOptions(name string, opts ratelimiter.Options) ratelimiter.Options {
	name = strings.ToValidUTF8(name, "\uFFFD")
	c.replaceNames(nil, []string{name})
	counts, next := c.seriesOf(name), opts.OnDecision
	opts.OnDecision = func(key string, r ratelimiter.Result, err error) {
		c.count(counts, &r, err, false)
		if next != nil {
			next(key, r, err)
		}
	}
	opts.Storage, opts.OnError = c.watch(opts.Storage), c.countErrors(opts.OnError, opts.Name)
	return opts
}

// RulesOptions is [Collector.LimiterOptions] for [rules.New], with each rule under its own name.
// The series follow [rules.Limiter.Update]: those of a new rule start at 0, and those of a removed
// rule are dropped. Call it once for each limiter.
func (c *Collector) RulesOptions(opts rules.Options) rules.Options {
	var names []string // a Limiter makes one update at a time
	nextUpdate := opts.OnUpdate
	opts.OnUpdate = func(set *rules.Set) {
		old := names
		names = set.Names()
		c.replaceNames(old, names)
		if nextUpdate != nil {
			nextUpdate(set)
		}
	}
	next := opts.OnDecision
	opts.OnDecision = func(d rules.Decision) {
		c.count(c.seriesOf(d.Rule), &d.Result, d.Err, d.Shadow)
		if next != nil {
			next(d)
		}
	}
	opts.Storage, opts.OnError = c.watch(opts.Storage), c.countErrors(opts.OnError, engine.LimiterName(opts.Name))
	return opts
}

func (c *Collector) countErrors(next func(error), limiterName string) func(error) {
	if next == nil {
		next = errorlog.New(limiterName, ratelimiter.ErrUnwritten)
	}
	return func(err error) {
		c.storageErrors.Add(1)
		next(err)
	}
}

// watch counts the keys of a storage once, however many limiters share it.
func (c *Collector) watch(storage ratelimiter.Storage) ratelimiter.Storage {
	if storage == nil {
		storage = ratelimiter.NewInMemoryStorage()
	}
	// A nil pointer would panic in a scrape, and a value that cannot be compared would panic here.
	value := reflect.ValueOf(storage)
	if counted, ok := storage.(keyCounter); ok && value.Comparable() && !value.IsZero() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !slices.Contains(c.storages, counted) {
			c.storages = append(c.storages, counted)
		}
	}
	return storage
}
