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
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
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
	busy   chan struct{} // holds a token for each connection in use

	reads   *remote.Batcher[*read]
	readers atomic.Int32 // one alone has nobody to share a get with
}

type provider = backend.Provider

// New returns a Storage on the caller's client, of one server or several. It
// does not connect, and panics on a bad argument.
//
// If the client's MaxIdleConns is unset, New sets it to 64, so call it before the
// client is in use. The default of 2 would open a connection for most decisions.
// At most 128 calls, or MaxIdleConns if that is more, are under way at once.
func New(client *memcache.Client, opts Options) *Storage {
	if client == nil {
		panic("memcached: client must not be nil")
	}
	if len(opts.Prefix) > 50 || strings.ContainsFunc(opts.Prefix, func(r rune) bool { return r < '!' || r > '~' }) {
		panic(fmt.Sprintf("memcached: Prefix must be at most 50 printable ASCII bytes without spaces, got %q", opts.Prefix))
	}
	if client.MaxIdleConns == 0 {
		client.MaxIdleConns = 64
	}
	s := &Storage{client: client, prefix: cmp.Or(opts.Prefix, "rl:"), busy: make(chan struct{}, max(client.MaxIdleConns, 128))}
	s.provider = backend.NewProvider(remote.OpenExpiring)
	s.reads = remote.NewBatcher(s.getMany)
	return s
}

// call bounds the connections, which the client does not: a burst would use up the server's.
func (s *Storage) call(ctx context.Context, f func() error) error {
	return remote.Within(ctx, func() error {
		select {
		case s.busy <- struct{}{}:
			defer func() { <-s.busy }()
			return f()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

type read struct {
	key  string
	done chan *memcache.Item // gets nil for a miss; closed if there is no telling
}

func (s *Storage) getMany(reads []*read) {
	keys := make([]string, len(reads))
	for i, r := range reads {
		keys[i] = r.key
	}
	var items map[string]*memcache.Item
	err := s.call(context.Background(), func() (err error) { items, err = s.client.GetMulti(keys); return err })
	for _, r := range reads {
		if item := items[r.key]; item != nil || err == nil {
			r.done <- item
		}
		close(r.done)
	}
}

// A shared get waits for the slowest server and fails with any. A caller whom
// it keeps this long, or fails, asks its own server alone.
const sharedGetPatience = 25 * time.Millisecond

func (s *Storage) getShared(ctx context.Context, key string) (item *memcache.Item, known bool) {
	r := &read{key, make(chan *memcache.Item, 1)}
	s.reads.Add(r)
	timer := time.NewTimer(sharedGetPatience)
	defer timer.Stop()
	select {
	case item, known = <-r.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return item, known
}

func (s *Storage) get(ctx context.Context, key string) (*memcache.Item, error) {
	defer s.readers.Add(-1)
	if s.readers.Add(1) > 1 {
		if item, known := s.getShared(ctx, key); known {
			return item, nil
		}
	}
	var item *memcache.Item
	switch err := s.call(ctx, func() (err error) { item, err = s.client.Get(key); return err }); {
	case err == nil:
		return item, nil
	case errors.Is(err, memcache.ErrCacheMiss):
		return nil, nil
	default:
		return nil, err
	}
}

// Load implements [storage.Storage].
func (s *Storage) Load(ctx context.Context, key string) (storage.Record, error) {
	item, err := s.get(ctx, s.prefix+key)
	switch {
	case item == nil:
		return storage.Record{}, err
	case item.CasID == 0:
		return storage.Record{}, errors.New("memcached: the server has compare-and-swap turned off; start it without -C")
	case len(item.Value) == 0:
		return storage.Record{}, backend.ErrDamaged
	}
	// Another reader of the same key may have been given the same item.
	return storage.Record{Value: bytes.Clone(item.Value), Version: item.CasID}, nil
}

// Store implements [storage.Storage].
func (s *Storage) Store(ctx context.Context, key string, prev storage.Record, value []byte, ttl time.Duration) (bool, error) {
	item := &memcache.Item{Key: s.prefix + key, Value: bytes.Clone(value), CasID: prev.Version, Expiration: expiration(ttl)}
	err := s.call(ctx, func() error {
		if prev.Version == 0 {
			return s.client.Add(item)
		}
		return s.client.CompareAndSwap(item)
	})
	if errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrCacheMiss) {
		return false, nil
	}
	return err == nil, err
}

// Delete implements [storage.Storage].
func (s *Storage) Delete(ctx context.Context, key string) error {
	if err := s.call(ctx, func() error { return s.client.Delete(s.prefix + key) }); !errors.Is(err, memcache.ErrCacheMiss) {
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
