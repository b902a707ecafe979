package shared

import (
	"errors"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/storage"
)

var errNotCalled = errors.New("the storage's Update succeeded without calling its function")

// update is the driver for an Updater: the whole batch is one transaction.
func (b *batch) update(u storage.Updater) error {
	keys := make([]string, len(b.items))
	for i := range b.items {
		keys[i] = b.items[i].key.name
	}
	slices.Sort(keys)
	called := false
	err := u.Update(b.attempt, keys, func(now time.Time, values [][]byte) ([]storage.Write, error) {
		called = true
		b.attempt.writeFailed() // if this is not the first call
		Heard(b.attempt)
		for i, name := range keys {
			b.items[b.itemOf[name]].load(values[i], now.UnixNano())
		}
		for rest := b.requests; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].joined {
				n++
			}
			b.applyTogether(rest[:n])
			rest = rest[n:]
		}
		writes := b.writes()
		if len(writes) > 0 && !BeginWrite(b.attempt) {
			return nil, errTimeout
		}
		return writes, nil
	})
	if err == nil && !called {
		return errNotCalled
	}
	return err
}

// applyTogether charges several takes only if each fits.
func (b *batch) applyTogether(requests []request) {
	fit := true
	for i := 0; i < len(requests) && len(requests) > 1; i++ {
		r := &requests[i]
		peek := request{item: r.item, op: entry.JournalOp{Op: r.op.AsPeek()}}
		b.apply(&peek)
		r.out = peek.out
		r.out.Uncharged = true
		fit = fit && r.out.Allowed
	}
	for i := 0; i < len(requests) && fit; i++ {
		b.apply(&requests[i])
	}
}

func (b *batch) writes() []storage.Write {
	writes := make([]storage.Write, 0, len(b.items))
	for i := range b.items {
		it := &b.items[i]
		value, life := it.encode()
		if value == nil {
			continue
		}
		if life == 0 { // as after a Reset
			value, it.valueSize = nil, 0
		}
		writes = append(writes, storage.Write{Key: it.key.name, Value: value, TTL: backend.TTL(life)})
	}
	return writes
}
