package shared

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

const (
	// tombstoneLease is how much longer than the timeout a Delete may take to land.
	// It is also how long a key is refused if its janitor dies in between.
	tombstoneLease = 30 * time.Second

	// So many keys are deleted at once, since each takes three round trips.
	deleters = 16

	// maxTracked bounds the keys that wait to be deleted, at about 80 bytes each.
	maxTracked = 1_000_000
)

// idleKeys deletes the keys that this process wrote, once they are as good as
// new, from a storage that has only the three methods.
//
// Delete compares nothing, so it could remove a write that came just before it.
// Therefore the record is first swapped for a tombstone, which no writer replaces.
type idleKeys struct {
	ns        *backend.Namespace
	algorithm algorithms.Algorithm
	sweeping  chan struct{} // holds a token during a sweep

	mu         sync.Mutex
	expires    map[string]int64 // by stored key, on the wall clock
	overflowed bool
}

var errUntracked = fmt.Errorf("over %d keys are in use, and the janitor will not delete the others; give the storage a Sweep method", maxTracked)

// track notes that a key has so long to live. A nil idleKeys tracks nothing.
func (k *idleKeys) track(key string, now int64, life time.Duration) {
	if k == nil || backend.TTL(life) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.expires == nil {
		k.expires = map[string]int64{}
	}
	if _, known := k.expires[key]; known || len(k.expires) < maxTracked {
		k.expires[key] = now + int64(life)
	} else {
		k.overflowed = true
	}
}

// takeDue stops tracking the keys whose time is up, and returns them.
func (k *idleKeys) takeDue(now int64) (due []string, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	seen := 0
	for key, expires := range k.expires {
		if expires <= now {
			due = append(due, key)
			delete(k.expires, key)
		}
		seen++
		if seen%1024 == 0 { // lets writers in; a map may change while it is ranged over
			k.mu.Unlock()
			runtime.Gosched()
			k.mu.Lock()
		}
	}
	if len(due) > len(k.expires) { // a map never shrinks by itself
		k.expires = maps.Collect(maps.All(k.expires))
	}
	if k.overflowed {
		k.overflowed, err = false, errUntracked
	}
	return due, err
}

// sweep stops at the first failure. What it has not deleted stays due.
func (k *idleKeys) sweep(ctx context.Context) error {
	k.sweeping <- struct{}{}
	defer func() { <-k.sweeping }()
	now := time.Now().UnixNano()
	due, overflow := k.takeDue(now)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var taken atomic.Int64
	var wg sync.WaitGroup
	for range min(deleters, len(due)) {
		wg.Go(func() {
			for i := taken.Add(1); i <= int64(len(due)); i = taken.Add(1) {
				err := ctx.Err()
				if err == nil {
					err = k.deleteIfIdle(context.WithoutCancel(ctx), due[i-1]) // not to leave a tombstone behind
				}
				if err != nil {
					fail(err)
					k.track(due[i-1], now, 0)
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(context.Cause(ctx), overflow)
}

// awaitDeletes lets those under way end, since the storage may be closed next and
// each would leave a tombstone behind.
func (k *idleKeys) awaitDeletes() {
	select {
	case k.sweeping <- struct{}{}:
		<-k.sweeping
	case <-time.After(3 * k.ns.Timeout):
	}
}

func (k *idleKeys) deleteIfIdle(ctx context.Context, key string) error {
	s, tombstoned := k.ns.Storage, false
	deadline := time.Now().Add(2 * k.ns.Timeout)
	tombstone := entry.Tombstone(arithmetic.SaturatingAdd(deadline.UnixNano(), tombstoneLease))
	err := guardUntil(ctx, deadline, func(ctx context.Context) error {
		// An expired record loads as absent, and may still take up room.
		prev, err := s.Load(ctx, key)
		if err != nil {
			return err
		}
		now := time.Now().UnixNano()
		life, err := k.life(prev.Value, now)
		if errors.Is(err, entry.ErrCorrupt) { // not ours to judge
			return nil
		}
		if err == nil && life == 0 {
			tombstoned, err = s.Store(ctx, key, prev, tombstone, backend.TTL(time.Until(deadline)+tombstoneLease))
			if tombstoned || err != nil {
				return err
			}
			// A full storage declines the tombstone of a key that it no longer has.
			if current, err := s.Load(ctx, key); err != nil || len(current.Value) == 0 {
				return err
			}
		}
		k.track(key, now, life) // another process has written it, and may not live to delete it
		return nil
	})
	if err != nil || !tombstoned {
		return err
	}

	err = guardUntil(ctx, deadline.Add(k.ns.Timeout), func(ctx context.Context) error {
		if err := ctx.Err(); err != nil { // after a long pause, the tombstone no longer protects anybody
			return err
		}
		return s.Delete(ctx, key)
	})
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(err, k.endLease(ctx, key, tombstone))
	}
	return err
}

// endLease frees a key whose Delete the storage has refused.
func (k *idleKeys) endLease(ctx context.Context, key string, tombstone []byte) error {
	return guardUntil(ctx, time.Now().Add(k.ns.Timeout), func(ctx context.Context) error {
		prev, err := k.ns.Storage.Load(ctx, key)
		if err == nil && string(prev.Value) == string(tombstone) {
			_, err = k.ns.Storage.Store(ctx, key, prev, entry.Tombstone(0), time.Millisecond)
		}
		return err
	})
}

// life is how long a value differs from a new key's.
func (k *idleKeys) life(value []byte, now int64) (time.Duration, error) {
	value, err := entry.SkipTombstone(value, now)
	if err != nil {
		return 0, err
	}
	e, err := entry.Decode(k.algorithm, value)
	return e.Life(k.algorithm, now), err
}
