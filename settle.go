package ratelimiter

import (
	"context"
	"fmt"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// Settle corrects a take to its actual cost: 0 refunds it, and more than was
// taken is charged now, even into debt. A result that was not charged settles
// nothing, and a refund for use that no longer counts changes nothing.
//
// Settle each take once. A limiter ignores a repeat of any of its last 32,768
// settlements, but cannot know of another process's. After an error the
// settlement may or may not have been made.
func (b Bucket) Settle(ctx context.Context, taken Result, actual int) error {
	if err := b.usable(ctx); err != nil {
		return err
	}
	if actual < 0 || taken.Cost < 0 {
		return fmt.Errorf("%w, got %d", ErrInvalidCost, min(actual, taken.Cost))
	}
	if !taken.Allowed || taken.At <= 0 {
		return nil
	}
	id := receipt{taken.At, taken.ID}
	if !b.l.settled.add(id) {
		return nil
	}
	err := b.settle(ctx, &taken, actual)
	if err != nil {
		b.l.settled.remove(id)
	}
	return err
}

func (b *Bucket) settle(ctx context.Context, taken *Result, actual int) error {
	op := backend.Op{Verb: backend.Settle, Cost: int64(actual - taken.Cost), Quota: b.quota(), At: taken.At}
	switch {
	case op.Cost == 0 || b.quota() == unlimited:
		return nil
	case !taken.Degraded:
		return b.order(ctx, op)
	case b.l.remote == nil:
		return nil
	}
	// The storage never saw this take, so it must not hear of the refund.
	defer b.l.waiters.wake(b.key)
	return b.l.remote.degrade(b.key, &op, new(backend.Outcome))
}

type receipt struct {
	at int64
	id uint32
}

// receipts is a bounded set: when recent is full it takes the place of older.
type receipts struct {
	mu            sync.Mutex
	recent, older map[receipt]bool
}

const receiptsKept = 1 << 15

// add reports whether r is new.
func (s *receipts) add(r receipt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recent[r] || s.older[r] {
		return false
	}
	if s.recent == nil || len(s.recent) == receiptsKept {
		s.recent, s.older = map[receipt]bool{}, s.recent
	}
	s.recent[r] = true
	return true
}

func (s *receipts) remove(r receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.recent, r)
	delete(s.older, r)
}
