package table

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/storage"
)

// A record is a value as Store was given it.
type record struct {
	expiry
	bytes     []byte
	algorithm algorithms.Algorithm // nil unless the key names a built-in one
}

// entry returns the record as a limiter with the given algorithm reads it.
func (r *record) entry(a algorithms.Algorithm, at moment) (entry.Entry, error) {
	if r.life(at) == 0 {
		return entry.Entry{}, nil
	}
	value, err := entry.SkipTombstone(r.bytes, at.system)
	if err != nil { // it is about to go, and nothing here can wait
		return entry.Entry{}, backend.ErrContended
	}
	return entry.Decode(a, value)
}

func (r *record) status(at moment) status {
	if r.algorithm != nil {
		if e, err := r.entry(r.algorithm, at); err == nil {
			return (&largeEntry{e, r.algorithm}).status(at)
		}
	}
	return r.expiry.status(at)
}

func splitStoredKey(stored string) (prefix, rest string) {
	split := strings.IndexByte(stored, ':') + 1
	return stored[:split], stored[split:]
}

// storedKey is the counterpart of View.locate.
func (t *Table) storedKey(stored string) *key {
	prefix, rest := splitStoredKey(stored)
	d := t.digest(rest).salted(t.salt(prefix))
	return &key{t: t, name: stored, digest: d, shard: t.shard(d)}
}

// encoded returns what a slot holds in its stored form.
func (t *Table) encoded(s *shard, sl *slot) []byte {
	if sl == nil {
		return nil
	}
	switch v := s.value(sl).(type) {
	case nil:
		e := t.unpack(sl)
		return e.Encode()
	case *largeEntry:
		return v.Encode()
	case *record:
		return bytes.Clone(v.bytes)
	}
	return nil
}

// Load implements storage.Storage.
func (t *Table) Load(ctx context.Context, stored string) (r storage.Record, err error) {
	if err := ctx.Err(); err != nil {
		return r, err
	}
	k := t.storedKey(stored)
	err = k.put(t.clock.read(), func(sl *slot) value {
		r.Value = t.encoded(k.shard, sl)
		return nil
	})
	return r, err
}

// Store implements storage.Storage.
func (t *Table) Store(ctx context.Context, stored string, prev storage.Record, b []byte, ttl time.Duration) (wrote bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if ttl <= 0 {
		ttl = algorithms.Never
	}
	k, at := t.storedKey(stored), t.clock.read()
	tombstone := entry.IsTombstone(b)
	err = k.put(at, func(sl *slot) value {
		// An absent key needs no deleting, so its tombstone must not cost another key its place.
		needless := tombstone && sl == nil && t.isNearlyFull(t.keys.Load())
		wrote = !needless && bytes.Equal(t.encoded(k.shard, sl), prev.Value)
		if !wrote {
			return nil
		}
		return &record{expiry(arithmetic.SaturatingAdd(at.table, ttl)), bytes.Clone(b), backend.BuiltIn(stored)}
	})
	wrote = wrote && err == nil
	if wrote && ttl != algorithms.Never {
		t.sweeper.Schedule(max(ttl, time.Minute))
	}
	return wrote, err
}

// Delete implements storage.Storage.
func (t *Table) Delete(ctx context.Context, stored string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	k, at := t.storedKey(stored), t.clock.read()
	return k.put(at, func(sl *slot) value {
		if sl != nil {
			t.removeLocked(k.shard, sl, at.now)
		}
		return nil
	})
}
