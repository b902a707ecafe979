// Package memcached keeps limiter state in memcached, so that one limit holds
// across processes whose clocks agree.
//
// A decision is a get and a compare-and-swap. Concurrent callers of one key share
// both, and those of different keys share the get. memcached evicts items when
// its memory is full, and an evicted key starts afresh; run it with -M to have
// an outage instead.
package memcached

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
	"github.com/ratelimiter/ratelimiter/storage"
)

// Options configure a [Storage]. The zero value works.
type Options struct {
	// Prefix starts every memcached key; "" means "rl:". It is at most 50
	// printable ASCII bytes without spaces.
	Prefix string
}

// A Storage can serve any number of limiters, and needs no closing.
type Storage struct {
	provider
	client *memcache.Client
	prefix string

	selector  memcache.ServerSelector // the client's; nil if it could not be found
	servers   sync.Map                // from an address to its *server
	impatient sync.Map                // from a timeout to a client of our own that keeps to it
	idle      idleConnections
}

type provider = backend.Provider

// New returns a Storage on the caller's client, of one server or several. It
// does not connect, and panics on a bad argument.
//
// If the client's MaxIdleConns is unset, New sets it to 64, so call it before the
// client is in use. The default of 2 would open a connection for most decisions.
// At most 64 calls to a server, or MaxIdleConns if that is more, are under way at
// once, and the connections that a burst opened are closed soon after it.
func New(client *memcache.Client, opts Options) *Storage {
	if client == nil {
		panic("memcached: client must not be nil")
	}
	if len(opts.Prefix) > 50 || strings.ContainsFunc(opts.Prefix, func(r rune) bool { return r < '!' || r > '~' }) {
		panic(fmt.Sprintf("memcached: Prefix must be at most 50 printable ASCII bytes without spaces, got %q", opts.Prefix))
	}
	if client.MaxIdleConns == 0 {
		client.MaxIdleConns = usualConnections
	}
	s := &Storage{client: client, prefix: cmp.Or(opts.Prefix, "rl:"), selector: selectorOf(client)}
	s.idle.closer = weaktimer.New(s, (*Storage).closeIdleConnections)
	engine := shared.New(func(key string) *shared.Server { return &s.serverOf(s.prefix + key).Server })
	s.provider = backend.NewProvider(engine.Open, s.check)
	return s
}

func (s *Storage) check(ctx context.Context) error {
	key := "check." + rand.Text()
	_, err := s.Store(ctx, key, storage.Record{}, []byte("x"), time.Second)
	if err == nil {
		_, err = s.Load(ctx, key)
	}
	return err
}

var errNoCAS = fmt.Errorf("memcached: %w: the server has compare-and-swap turned off; start it without -C", errors.ErrUnsupported)

// Load implements [storage.Storage].
func (s *Storage) Load(ctx context.Context, key string) (storage.Record, error) {
	key = s.prefix + key
	item, err := s.serverOf(key).get(ctx, key)
	switch {
	case item == nil:
		return storage.Record{}, err
	case item.CasID == 0:
		return storage.Record{}, errNoCAS
	case len(item.Value) == 0:
		return storage.Record{}, entry.ErrDamaged
	}
	// Another reader of the same key may have been given the same item.
	return storage.Record{Value: bytes.Clone(item.Value), Version: item.CasID}, nil
}

// Store implements [storage.Storage].
func (s *Storage) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	item := &memcache.Item{Key: s.prefix + key, Value: bytes.Clone(value), CasID: prev.Version, Expiration: expiration(ttl)}
	err := s.serverOf(item.Key).call(ctx, func(client *memcache.Client) error {
		if !shared.BeginWrite(ctx) {
			return context.DeadlineExceeded
		}
		if prev.Version == 0 {
			return client.Add(item)
		}
		return client.CompareAndSwap(item)
	})
	if errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrCacheMiss) {
		return false, nil
	}
	if err != nil && strings.Contains(err.Error(), "SERVER_ERROR out of memory") { // which has no type
		return false, shared.Refused(err)
	}
	return err == nil, err
}

// Delete implements [storage.Storage].
func (s *Storage) Delete(ctx context.Context, key string) error {
	key = s.prefix + key
	if err := s.serverOf(key).call(ctx, func(client *memcache.Client) error { return client.Delete(key) }); !errors.Is(err, memcache.ErrCacheMiss) {
		return err
	}
	return nil
}

func expiration(ttl time.Duration) int32 {
	const longestRelative = 30 * 24 * 60 * 60
	if ttl <= 0 {
		return 0
	}
	// One second rounds up, and two allow for a server clock that ticks by the second and can skip.
	seconds := int64(ttl/time.Second) + 3
	if seconds <= longestRelative {
		return int32(seconds)
	}
	// Longer is a Unix time, by the server's clock. Past 2038 it can only be for ever.
	if at := time.Now().Add(time.Hour).Unix() + seconds; at <= math.MaxInt32 {
		return int32(at)
	}
	return 0
}
