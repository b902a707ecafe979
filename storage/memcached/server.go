package memcached

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
	"github.com/ratelimiter/ratelimiter/internal/backend/weaktimer"
)

const usualConnections = 64

// A server has its own connections and shared gets, so that one that is frozen holds
// up no other's keys.
type server struct {
	remote.Server
	storage *Storage
	busy    chan struct{} // holds a token for each connection in use

	reads   *remote.Batcher[*read]
	readers atomic.Int32 // one alone has nobody to share a get with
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
		created.reads = remote.NewBatcher(created.getMany, cap(created.busy))
		sv, _ = s.servers.LoadOrStore(address, created)
	}
	return sv.(*server)
}

// call bounds the connections, which the client does not: a burst would use up the server's.
func (sv *server) call(ctx context.Context, f func() error) error {
	return remote.Within(ctx, func() error {
		select {
		case sv.busy <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		defer func() { <-sv.busy }()
		sv.storage.idle.noteInUse(len(sv.busy))
		err := f()
		if wasClosed(err) { // then so are the others in the pool, and each would fail a call
			_ = sv.storage.client.Close() // the client stays usable
		}
		return err
	})
}

// wasClosed reports whether the server had closed a connection.
func wasClosed(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op != "dial" && !op.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// read is call for a get, which can be made again: a pooled connection may have been
// dead, or the client's own timeout may have passed while this process was paused.
func (sv *server) read(ctx context.Context, f func() error) error {
	err := sv.call(ctx, f)
	if wasClosed(err) || errors.Is(err, os.ErrDeadlineExceeded) {
		err = sv.call(ctx, f)
	}
	return err
}

type read struct {
	key  string
	done chan struct{}
	item *memcache.Item // nil for a miss
	err  error
}

func (sv *server) getMany(reads []*read) {
	keys := make([]string, len(reads))
	for i, r := range reads {
		keys[i] = r.key
	}
	var items map[string]*memcache.Item
	err := sv.read(context.Background(), func() (err error) { items, err = sv.storage.client.GetMulti(keys); return err })
	for _, r := range reads {
		r.item = items[r.key]
		if r.item == nil {
			r.err = err
		}
		close(r.done)
	}
}

func (sv *server) get(ctx context.Context, key string) (*memcache.Item, error) {
	defer sv.readers.Add(-1)
	if sv.readers.Add(1) > 1 {
		r := &read{key: key, done: make(chan struct{})}
		sv.reads.Add(r)
		select {
		case <-r.done:
			return r.item, r.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	var item *memcache.Item
	switch err := sv.read(ctx, func() (err error) { item, err = sv.storage.client.Get(key); return err }); {
	case err == nil:
		return item, nil
	case errors.Is(err, memcache.ErrCacheMiss):
		return nil, nil
	default:
		return nil, err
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
		_ = s.client.Close() // closes only those that are idle
		c.looks.Store(0)
		opened = 0
	}
	c.opened.Store(opened)
	if opened > 0 {
		return lookEvery
	}
	return 0
}
