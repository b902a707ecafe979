// Package remote holds the backends for storages that may be slow, or never
// answer. Their work is done on other goroutines, so a caller can always leave
// on time, and a failure policy answers while they are out.
package remote

import (
	"context"
	"encoding"
	"fmt"
	"math/rand/v2"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Open returns the backend of a storage that applies ops in its own way. submit
// must not block, and sees to it that each call is finished, unless abandoned.
func Open(ns *backend.Namespace, submit func(*Call)) (backend.Backend, error) {
	return open(ns, submit, nil)
}

// OpenExpiring returns a backend that uses the storage's three methods, and
// trusts it to remove expired records.
func OpenExpiring(ns *backend.Namespace) (backend.Backend, error) {
	return open(ns, newSwapper(ns, nil).submit, nil)
}

// OpenAny is OpenExpiring for a user's storage. Unless that has a Sweep method,
// the backend's own Sweep deletes the idle keys.
func OpenAny(ns *backend.Namespace) (backend.Backend, error) {
	if _, ok := ns.Storage.(storage.Sweeper); ok {
		return OpenExpiring(ns)
	}
	idle := &idleKeys{ns: ns, sweeping: make(chan struct{}, 1)}
	return open(ns, newSwapper(ns, idle).submit, idle)
}

// A remote is a breaker, and what else a limiter has for as long as it is open.
type remote struct {
	*breaker
	idle *idleKeys // may be nil
}

func open(ns *backend.Namespace, submit func(*Call), idle *idleKeys) (backend.Backend, error) {
	if ns.Cloner != nil {
		if _, err := newStorableClone(ns); err != nil {
			return nil, err
		}
	}
	if err := unnamed.add(ns); err != nil {
		return nil, err
	}
	ns.ID = rand.Uint64()
	return &remote{newBreaker(ns, &client{ns: ns, submit: submit}), idle}, nil
}

// Atomic implements backend.Backend.
func (*remote) Atomic() bool { return false }

// Owner implements backend.Backend.
func (r *remote) Owner(key string) uint32 { return r.ns.SharedOwner(key) }

// Close implements backend.Backend.
func (r *remote) Close() {
	r.stop()
	unnamed.remove(r.ns)
	if r.idle != nil {
		r.idle.awaitDeletes()
	}
}

// Sweep is called by the limiter's janitor.
func (r *remote) Sweep(ctx context.Context) error {
	if t := r.fallbackTable.Load(); t != nil {
		if err := t.Sweep(ctx); err != nil {
			return err
		}
	}
	if r.idle == nil {
		return nil
	}
	return redact(r.idle.sweep(ctx))
}

// A storableClone is a clone whose state can leave this process.
type storableClone interface {
	backend.Clone
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func newStorableClone(ns *backend.Namespace) (storableClone, error) {
	clone, err := ns.Cloner.Clone()
	if err != nil {
		return nil, err
	}
	storable, ok := clone.(storableClone)
	if !ok {
		return nil, fmt.Errorf("ratelimiter: a clone of type %T cannot be kept in a storage of type %T; have it implement encoding.BinaryMarshaler and encoding.BinaryUnmarshaler, or use memory or ristretto", clone, ns.Storage)
	}
	return storable, nil
}
