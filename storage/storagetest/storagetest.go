// Package storagetest proves that a [storage.Storage] keeps the rules on which
// a limiter relies.
package storagetest

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/storage"
)

// Run checks each rule in a subtest, on a storage from newStorage, and a failure
// states the rule that was broken. The storages may share one server: keys are
// random. It takes a few seconds of real time, to see records expire. The rules
// whose names start with Update are skipped unless the storage is a [storage.Updater].
//
//	func TestStorage(t *testing.T) {
//		storagetest.Run(t, func(t *testing.T) ratelimiter.Storage { return newMyStorage(t) })
//	}
func Run(t *testing.T, newStorage func(*testing.T) storage.Storage) {
	t.Helper()
	for _, r := range slices.Concat(rules, updaterRules) {
		t.Run(r.name, func(t *testing.T) {
			r.check(&probe{t: t, s: newStorage(t), rule: r.text, key: "storagetest." + rand.Text() + ":"})
		})
	}
}

type rule struct {
	name, text string
	check      func(*probe)
}

// A probe works on a storage, and ends the test at the first thing that is wrong.
type probe struct {
	t    *testing.T
	s    storage.Storage
	rule string
	key  string // unused so far; so is anything that starts with it
}

func (p *probe) require(ok bool, format string, args ...any) {
	p.t.Helper()
	if !ok {
		p.t.Fatalf("broken rule: %s\n%s", p.rule, fmt.Sprintf(format, args...))
	}
}

func (p *probe) load(key string) storage.Record {
	p.t.Helper()
	r, err := p.s.Load(p.t.Context(), key)
	p.require(err == nil, "Load failed: %v", err)
	return r
}

func (p *probe) store(key string, prev storage.Record, value string, ttl time.Duration) bool {
	p.t.Helper()
	wrote, err := p.s.Store(p.t.Context(), key, prev, []byte(value), ttl)
	p.require(err == nil, "Store failed: %v", err)
	return wrote
}

const didNotWrite = "Store did not write, although prev was what Load had just returned"

// set replaces whatever the key holds, and returns the new record.
func (p *probe) set(key, value string) storage.Record {
	p.t.Helper()
	p.require(p.store(key, p.load(key), value, time.Hour), didNotWrite)
	return p.load(key)
}

func (p *probe) delete(key string) {
	p.t.Helper()
	err := p.s.Delete(p.t.Context(), key)
	p.require(err == nil, "Delete failed: %v", err)
}

func (p *probe) holds(key, want string) {
	p.t.Helper()
	got := p.load(key).Value
	p.require(string(got) == want, "Load returned %d bytes, %.40q, and not %d bytes, %.40q", len(got), got, len(want), want)
}

func (p *probe) absent(key string) {
	p.t.Helper()
	r := p.load(key)
	p.require(len(r.Value) == 0 && r.Version == 0, "Load returned value %.40q, version %d", r.Value, r.Version)
}

func (p *probe) sweep() {
	p.t.Helper()
	if s, ok := p.s.(storage.Sweeper); ok {
		err := s.Sweep(p.t.Context())
		p.require(err == nil, "Sweep failed: %v", err)
	}
}
