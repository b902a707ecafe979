package memcached

import (
	"context"
	"errors"
	"os"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// A server has so many gets under way. The keys that come meanwhile share the next.
const maxGetters = 4

type read struct {
	key  string
	done chan struct{}
	item *memcache.Item // nil for a miss
	err  error
}

// get returns nil for a miss.
func (sv *server) get(ctx context.Context, key string) (*memcache.Item, error) {
	r := &read{key: key}
	sv.mu.Lock()
	if sv.getters < maxGetters {
		sv.getters++
		sv.mu.Unlock()
		sv.getAll(ctx, []*read{r})
		if waiting := sv.nextReads(); waiting != nil {
			go sv.serve(waiting)
		}
		return r.item, r.err
	}
	r.done = make(chan struct{})
	sv.reads = append(sv.reads, r)
	sv.mu.Unlock()
	select {
	case <-r.done:
		return r.item, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// nextReads is for a getter that has finished. If nothing waits, it is a getter no longer.
func (sv *server) nextReads() (reads []*read) {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	reads, sv.reads = sv.reads, nil
	if reads == nil {
		sv.getters--
	}
	return reads
}

func (sv *server) serve(reads []*read) {
	for ; reads != nil; reads = sv.nextReads() {
		sv.getAll(context.Background(), reads)
		for _, r := range reads {
			close(r.done)
		}
	}
}

// getAll may ask twice: a pooled connection may have been dead, or the
// client's own timeout may have passed while this process was paused.
func (sv *server) getAll(ctx context.Context, reads []*read) {
	var items map[string]*memcache.Item
	keys := make([]string, len(reads))
	for i, r := range reads {
		keys[i] = r.key
	}
	get := func(client *memcache.Client) (err error) {
		if len(keys) > 1 {
			items, err = client.GetMulti(keys)
			return err
		}
		item, err := client.Get(keys[0]) // which needs no goroutine
		items = map[string]*memcache.Item{keys[0]: item}
		return err
	}
	err := sv.call(ctx, get)
	if wasClosed(err) || errors.Is(err, os.ErrDeadlineExceeded) && shared.InlineTimeout(ctx) == 0 {
		err = sv.call(ctx, get)
	}
	for _, r := range reads {
		switch {
		case err == nil:
			r.item = items[r.key]
		case !errors.Is(err, memcache.ErrCacheMiss):
			r.err = err
		}
	}
}
