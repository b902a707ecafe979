package memcached

import (
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
	"github.com/ratelimiter/ratelimiter/internal/core/weaktimer"
)

const usualConnections = 64

// A server has its own connections, so that one that is frozen holds up no other's keys.
type server struct {
	shared.Server
	storage *Storage
	busy    chan struct{} // holds a token for each connection in use

	mu      sync.Mutex
	getters int     // gets under way
	reads   []*read // that wait to share the next
}

// selectorOf digs out the client's selector, since the client has no way to tell which
// server has a key. If a later gomemcache has none, all its servers are judged as one.
func selectorOf(client *memcache.Client) memcache.ServerSelector {
	for _, field := range reflect.ValueOf(client).Elem().Fields() {
		if field.Type() == reflect.TypeFor[memcache.ServerSelector]() {
			return *(*memcache.ServerSelector)(field.Addr().UnsafePointer())
		}
	}
	return nil
}

func (s *Storage) serverOf(key string) *server {
	var address string
	if s.selector != nil {
		if addr, err := s.selector.PickServer(key); err == nil { // the call itself will meet any error
			address = addr.String()
		}
	}
	sv, ok := s.servers.Load(address)
	if !ok {
		created := &server{storage: s, busy: make(chan struct{}, max(s.client.MaxIdleConns, usualConnections))}
		created.Storage, created.BeginsWrites = s, true
		created.IsSingle, created.Inline = s.selector != nil, s.selector != nil
		sv, _ = s.servers.LoadOrStore(address, created)
	}
	return sv.(*server)
}

// call bounds the connections, which the client does not: a burst would use up the server's.
func (sv *server) call(ctx context.Context, f func(*memcache.Client) error) error {
	return shared.Within(ctx, func() error {
		select {
		case sv.busy <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		defer func() { <-sv.busy }()
		sv.storage.idle.noteInUse(len(sv.busy))
		err := f(sv.storage.clientFor(ctx))
		if wasClosed(err) { // then so are the others in the pool, and each would fail a call
			sv.storage.emptyPools()
		}
		return err
	})
}

// wasClosed reports whether the server had closed a connection.
func wasClosed(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op != "dial" && !op.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// clientFor returns the user's client, unless the call must keep to the limiter's timeout by itself.
func (s *Storage) clientFor(ctx context.Context) *memcache.Client {
	timeout := shared.InlineTimeout(ctx)
	if timeout == 0 || s.selector == nil {
		return s.client
	}
	client, ok := s.impatient.Load(timeout)
	if !ok {
		own := memcache.NewFromSelector(s.selector)
		own.Timeout, own.DialContext = timeout, s.client.DialContext
		client, _ = s.impatient.LoadOrStore(timeout, own)
	}
	return client.(*memcache.Client)
}

// emptyPools closes the connections that are idle. The clients stay usable.
func (s *Storage) emptyPools() {
	_ = s.client.Close()
	for _, client := range s.impatient.Range {
		_ = client.(*memcache.Client).Close()
	}
}

// idleConnections empties the client's pool when far fewer are needed than were opened,
// and from time to time anyway, so that a name that has moved is looked up again.
type idleConnections struct {
	closer *weaktimer.Timer

	recent atomic.Int64 // the most in use at once, since the last look
	opened atomic.Int64 // likewise, since the pool was last emptied
	looks  atomic.Int64 // since then
}

const (
	lookEvery     = time.Second
	looksPerEmpty = 30
)

func (c *idleConnections) noteInUse(n int) {
	if int64(n) > c.recent.Load() && c.recent.Swap(int64(n)) == 0 {
		c.closer.Schedule(lookEvery)
	}
}

func (s *Storage) closeIdleConnections() (again time.Duration) {
	c := &s.idle
	recent := c.recent.Swap(0)
	opened := max(c.opened.Load(), recent)
	if c.looks.Add(1) >= looksPerEmpty || opened > 2*recent+memcache.DefaultMaxIdleConns {
		s.emptyPools()
		c.looks.Store(0)
		opened = 0
	}
	c.opened.Store(opened)
	if opened > 0 {
		return lookEvery
	}
	return 0
}
