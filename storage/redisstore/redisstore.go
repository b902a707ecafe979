// Package redisstore keeps limiter state in Redis 6.2 or later, or Valkey, so that one limit
// holds across processes, with any algorithm.
//
// A key's value is a journal: a snapshot, then the requests since. A decision
// appends its request and reads what is new in one step, then replays it in Go.
// Redis only orders and stamps the requests, so every process comes to the same
// answers in one round trip, with no retry and whatever its own clock says.
// Concurrent callers share a round trip.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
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
	slotsLoaded   atomic.Bool
	hasServed     atomic.Bool

	misconfiguration atomic.Pointer[error] // the last refusal of the login or the database
	wholeRing        redis.ConsistentHash  // nil unless the client is a Ring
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
	engine := shared.New(func(key string) *shared.Server { return &s.serverOf(key).Server })
	s.provider = backend.NewProvider(engine.Open, s.check)
	connections := 0
	if single, ok := client.(*redis.Client); ok {
		connections = single.Options().PoolSize
	}
	if ring, ok := client.(*redis.Ring); ok {
		s.wholeRing = hashOfWholeRing(ring)
	}
	s.defaultServer = s.newServer(connections)
	return s
}

// check tries every command that the storage needs.
func (s *Storage) check(ctx context.Context) error {
	key := s.prefix + "check." + rand.Text()
	err := s.explain(s.client.Eval(ctx, checkScript.source, []string{key}).Err())
	if err == nil {
		err = s.explain(s.client.EvalSha(ctx, checkScript.hash, []string{key}).Err())
	}
	return err
}

// Load implements [storage.Storage].
func (s *Storage) Load(ctx context.Context, key string) (storage.Record, error) {
	value, err := s.serverOf(key).client(ctx).Get(ctx, s.prefix+key).Bytes()
	switch {
	case errors.Is(err, redis.Nil):
		return storage.Record{}, s.explain(nil)
	case err == nil && len(value) == 0, redis.HasErrorPrefix(err, "WRONGTYPE"):
		return storage.Record{}, entry.ErrDamaged
	}
	return storage.Record{Value: value}, s.explain(err)
}

// Store implements [storage.Storage].
func (s *Storage) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	if ttl > 0 {
		ttl = backend.TTL(ttl)
	}
	swap := onKey(swapScript, s.prefix+key, prev.Value, value, ttl.Milliseconds())
	s.send(ctx, s.serverOf(key).client(ctx), swap)
	return swap.reply.Bool()
}

// Delete implements [storage.Storage].
func (s *Storage) Delete(ctx context.Context, key string) error {
	return s.explain(s.serverOf(key).client(ctx).Process(ctx, once{redis.NewCmd(ctx, "del", s.prefix+key)}))
}
