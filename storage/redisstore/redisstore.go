// Package redisstore keeps limiter state in Redis 6.2 or later, or Valkey, so that one limit
// holds across processes, with any algorithm.
//
// A key's value is a journal: a snapshot, then the requests since. A decision
// appends its request and reads the value in one step, then replays it in Go.
// Redis only orders and stamps the requests, so every process comes to the same
// answers in one round trip, with no retry and whatever its own clock says.
// Concurrent callers share a round trip.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// Prefix starts every Redis key; "" means "rl:".
	Prefix string
}

// A Storage can serve any number of limiters, and needs no closing.
type Storage struct {
	provider
	client redis.UniversalClient
	prefix string

	defaultServer *server
	byAddress     sync.Map // from a node's address to its *server
	byIdentity    sync.Map // from a *remote.Server to the *server that it is part of
	slotsLoaded   atomic.Bool
	wholeRing     redis.ConsistentHash // nil unless the client is a Ring
}

type provider = backend.Provider

// New returns a Storage on the caller's client, which may be for a single
// server, Sentinel, Cluster or Ring. Its timeouts and retries can stay as they
// are: the limiter has its own timeout, and no charge is ever sent twice.
// New does not connect, and panics if client is nil.
func New(client redis.UniversalClient, opts Options) *Storage {
	if client == nil {
		panic("redisstore: client must not be nil")
	}
	s := &Storage{client: client, prefix: cmp.Or(opts.Prefix, "rl:")}
	s.provider = backend.NewProvider(s.open, s.check)
	connections := math.MaxInt
	if single, ok := client.(*redis.Client); ok {
		connections = single.Options().PoolSize
	}
	if ring, ok := client.(*redis.Ring); ok {
		s.wholeRing = hashOfWholeRing(ring)
	}
	s.defaultServer = s.newServer(connections)
	return s
}

func (s *Storage) open(ns *backend.Namespace) (backend.Backend, error) {
	t := (*transport)(s)
	if ns.Cloner != nil { // its Allow need not be pure, so it cannot be replayed
		return remote.OpenSwapping(ns, t.Server)
	}
	return remote.Open(ns, t)
}

// check tries every command that the storage needs.
func (s *Storage) check(ctx context.Context) error {
	key := s.prefix + "check." + rand.Text()
	err := explain(s.client.Eval(ctx, checkScript.source, []string{key}).Err())
	if err == nil {
		err = explain(s.client.EvalSha(ctx, checkScript.hash, []string{key}).Err())
	}
	return err
}

// Load implements [storage.Storage].
func (s *Storage) Load(ctx context.Context, key string) (storage.Record, error) {
	value, err := s.serverOf(key).client().Get(ctx, s.prefix+key).Bytes()
	switch {
	case errors.Is(err, redis.Nil):
		return storage.Record{}, nil
	case err == nil && len(value) == 0, redis.HasErrorPrefix(err, "WRONGTYPE"):
		return storage.Record{}, backend.ErrDamaged
	}
	return storage.Record{Value: value}, explain(err)
}

// Store implements [storage.Storage].
func (s *Storage) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	if ttl > 0 {
		ttl = backend.TTL(ttl)
	}
	swap := onKey(swapScript, s.prefix+key, prev.Value, value, ttl.Milliseconds())
	send(ctx, s.serverOf(key).client(), nil, swap)
	return swap.reply.Bool()
}

// Delete implements [storage.Storage].
func (s *Storage) Delete(ctx context.Context, key string) error {
	return explain(s.serverOf(key).client().Process(ctx, once{redis.NewCmd(ctx, "del", s.prefix+key)}))
}
