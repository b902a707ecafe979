package table

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/storage"
)

// A record is a value as Store was given it.
type record struct {
	expiry
	bytes     []byte
	algorithm algorithms.Algorithm // nil unless the key names a built-in one
}

func (r *record) entry(a algorithms.Algorithm, now int64) (backend.Entry, error) {
	if r.life(now) == 0 {
		return backend.Entry{}, nil
	}
	e, _, err := backend.Decode(a, r.bytes)
	return e, err
}

func (r *record) standing(now int64) standing {
	if r.algorithm != nil {
		if e, err := r.entry(r.algorithm, now); err == nil {
			return (&largeEntry{e, r.algorithm}).standing(now)
		}
	}
	return r.expiry.standing(now)
}

// unreported stands where there is no limiter to tell.
func unreported(error) {}

// storedDigest is the counterpart of Keys.digest.
func (t *Table) storedDigest(key string) digest {
	split := strings.IndexByte(key, ':') + 1
	return t.digest(key[split:]).within(t.space(key[:split]))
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
func (t *Table) Load(ctx context.Context, key string) (r storage.Record, err error) {
	if err := ctx.Err(); err != nil {
		return r, err
	}
	err = t.put(t.storedDigest(key), unreported, func(s *shard, sl *slot, _ int64) value {
		r.Value = t.encoded(s, sl)
		return nil
	})
	return r, err
}

// Store implements storage.Storage.
func (t *Table) Store(ctx context.Context, key string, prev storage.Record, b []byte, ttl time.Duration) (wrote bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if ttl <= 0 {
		ttl = algorithms.Never
	}
	err = t.put(t.storedDigest(key), unreported, func(s *shard, sl *slot, now int64) value {
		if wrote = bytes.Equal(t.encoded(s, sl), prev.Value); !wrote {
			return nil
		}
		return &record{expiry(backend.Later(now, ttl)), bytes.Clone(b), backend.BuiltIn(key)}
	})
	if wrote = wrote && err == nil; wrote {
		t.sweepBy(backend.Later(t.now(), ttl))
	}
	return wrote, err
}

// Delete implements storage.Storage.
func (t *Table) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return t.put(t.storedDigest(key), unreported, func(s *shard, sl *slot, now int64) value {
		if sl != nil {
			t.removeLocked(s, sl, now)
		}
		return nil
	})
}
