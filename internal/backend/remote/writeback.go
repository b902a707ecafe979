package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// writeBack returns once the storage has all that this process did to the key in an outage.
func (r *remote) writeBack(ctx context.Context, key string) error {
	if r.unwrittenKeys.Load() == 0 {
		return nil
	}
	s := r.shard(hashOf(key))
	s.mu.Lock()
	u := s.unwritten[key]
	if u == nil {
		s.mu.Unlock()
		return nil
	}
	if u.writing == nil {
		u.writing = make(chan struct{})
		go r.write(s, key, u, r.takeUnwrittenLocked(key, u))
	}
	writing := u.writing
	s.mu.Unlock()

	select {
	case <-writing:
	case <-backend.WhenDue(ctx):
		return backend.ErrLate
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return u.failure
}

// A backlog is an unwritten on its way to the storage.
type backlog struct {
	periods      []unwrittenUsage
	remaining    []int64 // of each, in this process
	blockedUntil int64
}

func (r *remote) takeUnwrittenLocked(key string, u *unwritten) *backlog {
	var e backend.Entry
	r.cache.Recall(key, &e)
	b := &backlog{periods: u.periods}
	if u.blocked {
		b.blockedUntil = e.BlockedUntil
	}
	u.periods, u.blocked, e.BlockedUntil = nil, false, 0
	for i := range b.periods {
		use := &b.periods[i]
		var here backend.Outcome
		e.Apply(r.ns.Algorithm, &backend.Op{Verb: backend.Peek, Quota: use.quota, Anchor: use.anchor}, r.clock.now(), &here)
		b.remaining = append(b.remaining, here.Remaining)
	}
	return b
}

// write sends a backlog, and puts back whatever the storage may not have got.
func (r *remote) write(s *shard, key string, u *unwritten, b *backlog) {
	var err error
	for i := 0; i < len(b.periods) && err == nil; i++ {
		err = r.writeUsage(key, &b.periods[i], b.remaining[i])
	}
	if left := b.blockedUntil - r.clock.now(); err == nil && left > 0 { // last, as a block hides how much remains
		err = r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: r.ns.Quota, Verb: backend.Block, Cost: left}).run().Err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	u.failure = nil
	if errors.Is(err, backend.ErrStorage) || errors.Is(err, backend.ErrContended) {
		u.failure, u.blocked = err, u.blocked || b.blockedUntil != 0
		for _, old := range b.periods {
			use := u.period(old.quota, old.anchor)
			use.charges = append(old.charges, use.charges...)
			use.refunds = append(old.refunds, use.refunds...)
			use.unanswered = append(old.unanswered, use.unanswered...)
			use.debt, use.unconfirmed = backend.SaturatingAdd(use.debt, old.debt), backend.SaturatingAdd(use.unconfirmed, old.unconfirmed)
		}
	}
	close(u.writing)
	u.writing = nil
	r.dropIfWrittenLocked(s, key, u)
}

// writeUsage takes out of use whatever has been written.
func (r *remote) writeUsage(key string, use *unwrittenUsage, remainingHere int64) error {
	r.readLateAnswers(key, use)
	if len(use.charges) > 0 {
		// This also shows the storage's time. A date beyond that would stop the key's clock.
		if err := r.peekStorage(key, use).Err; err != nil {
			return err
		}
		use.keepLatest(r.stillCounts(key, use, remainingHere))
	}
	if err := r.writeCharges(key, use); err != nil {
		return err
	}
	if err := r.writeRefunds(key, use); err != nil {
		return err
	}
	return r.writeUnconfirmed(key, use, remainingHere)
}

// stillCounts returns how much of the latest charges has a bearing on the key now.
func (r *remote) stillCounts(key string, use *unwrittenUsage, remainingHere int64) (total int64) {
	// A sliding counter fades the previous window by itself, so that is written whole if it still can be.
	if _, fades := r.ns.Algorithm.(algorithms.SlidingWindowCounter); fades {
		now, per := r.clock.now(), int64(use.quota.Per)
		if start := now - now%per; r.lastChargedInStorage(key) < start {
			for _, c := range use.charges {
				if c.last >= start-per {
					total = backend.SaturatingAdd(total, c.cost)
				}
			}
			return total
		}
	}
	capacity := backend.Capacity(r.ns.Algorithm, use.quota.Plain())
	total = int64(capacity) - remainingHere
	if remainingHere == 0 {
		total = backend.SaturatingAdd(total, use.debt)
	}
	// The refund of a take that this process never saw has come off its own charges here.
	for _, f := range use.refunds {
		if r.clock.now()-f.takenAt < int64(backend.Refill(r.ns.Algorithm, use.quota.Plain(), capacity)) {
			total = backend.SaturatingAdd(total, f.cost)
		}
	}
	return max(total, 0)
}

func (r *remote) lastChargedInStorage(key string) int64 {
	s := r.shard(hashOf(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.unwritten[key]; u != nil && u.latest != nil {
		return u.latest.LastCharged()
	}
	return 0
}

// readLateAnswers leaves unanswered only the charges of which nothing has been heard.
func (r *remote) readLateAnswers(key string, use *unwrittenUsage) {
	use.unanswered = slices.DeleteFunc(use.unanswered, func(c unansweredCharge) bool {
		charged, known := c.call.lateCharge()
		switch {
		case charged != nil:
			r.noteDateChange(key, use.quota, c.charge, charged.At)
			if refund := c.call.Op.Refund(charged); c.cost < c.call.Op.Cost { // it has been settled for less
				refund.Cost += c.cost
				r.newCall(r.life, &refund).run()
			}
		case known:
			use.charges = append(use.charges, c.charge)
		}
		return known
	})
	slices.SortStableFunc(use.charges, func(a, b charge) int { return cmp.Compare(a.last, b.last) })
}

// newCharge is dated to asOf, or if that is 0 to when it arrives.
func (r *remote) newCharge(key string, use *unwrittenUsage, cost, asOf int64) *Call {
	c := r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: use.quota, Anchor: use.anchor, Verb: backend.Settle, Cost: cost, Receipt: backend.NoTake, Degraded: true})
	if asOf != 0 {
		c.AsOf, c.Op.Receipt.At = asOf, asOf
	}
	return c
}

func (r *remote) peekStorage(key string, use *unwrittenUsage) backend.Outcome {
	return r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: use.quota, Anchor: use.anchor, Verb: backend.Peek}).run()
}

// writeCharges dates each charge to when it was made, so that it stops counting on time.
func (r *remote) writeCharges(key string, use *unwrittenUsage) (err error) {
	if len(use.charges) == 0 {
		return nil
	}
	var calls []*Call
	for _, c := range use.charges {
		calls = append(calls, r.newCharge(key, use, c.cost, min(c.last, r.clock.now())))
	}
	if _, ok := r.transport.(*updater); ok {
		join(calls) // two transactions could change places, and no charge is dated before the latest
	}
	exchange(context.Background(), calls)
	var unsent []charge
	for i, c := range calls {
		switch {
		case c.out.Err == nil:
			r.noteDateChange(key, use.quota, use.charges[i], c.out.At)
		case c.out.Uncertain:
			err, use.unanswered = c.out.Err, append(use.unanswered, unansweredCharge{use.charges[i], c})
		default:
			err, unsent = c.out.Err, append(unsent, use.charges[i])
		}
	}
	use.charges = unsent
	return err
}

// writeRefunds never sends a refund twice, so it gives up on one that the storage may have got.
func (r *remote) writeRefunds(key string, use *unwrittenUsage) (err error) {
	if len(use.refunds) == 0 {
		return nil
	}
	// While the server is still down this fails, and puts no refund in doubt.
	if err := r.peekStorage(key, use).Err; err != nil {
		return err
	}
	var calls []*Call
	for _, f := range use.refunds {
		c := r.newCharge(key, use, -f.cost, 0)
		c.Op.Receipt.At = f.takenAt
		if f.degraded {
			c.Op.Receipt.At = r.chargedAt(&c.Op)
		}
		calls = append(calls, c)
	}
	exchange(context.Background(), calls)
	var unsent []refund
	for i, c := range calls {
		err = cmp.Or(err, c.out.Err)
		if c.out.Err != nil && !c.out.Uncertain {
			unsent = append(unsent, use.refunds[i])
		}
	}
	use.refunds = unsent
	return err
}

// writeUnconfirmed treats what is still unanswered as unconfirmed too.
func (r *remote) writeUnconfirmed(key string, use *unwrittenUsage, remainingHere int64) error {
	unconfirmed := use.unconfirmed
	for _, c := range use.unanswered {
		unconfirmed = backend.SaturatingAdd(unconfirmed, c.cost)
	}
	if unconfirmed == 0 {
		return nil
	}
	out := r.peekStorage(key, use)
	missing := min(unconfirmed, out.Remaining-remainingHere)
	if out.Err == nil && missing > 0 {
		out = r.newCharge(key, use, missing, 0).run()
	}
	if out.Err != nil {
		return out.Err
	}
	for _, c := range use.unanswered {
		switch {
		case missing == unconfirmed: // so none had arrived, and one that still does is one too many
			c.call.withdraw()
			r.noteDateChange(key, use.quota, c.charge, out.At)
		case missing <= 0: // it seems to have arrived, but the storage may have denied it
			op := backend.Op{Key: key, Verb: backend.Take, Quota: use.quota, Anchor: use.anchor, Cost: c.cost}
			c.call.whenDeniedLate(func() { r.noteUnwritten(&op, c.last) })
		}
	}
	use.unconfirmed, use.unanswered = 0, nil
	return nil
}

// So many keys are written back at once, so that they share round trips.
const writers = 64

// writeAllBack leaves out the servers that are still down; their probes will call it again.
func (r *remote) writeAllBack() (again time.Duration) {
	r.writeKeysBack(r.life, func(c *Call) bool { return r.outage(c) == nil })
	if keys := r.unwrittenKeys.Load(); keys > 0 {
		return probeInterval + time.Duration(keys)*10*time.Microsecond // a pass costs about a twentieth of that
	}
	return 0
}

// writeBackAtClose asks even a server that was down, since no probe will.
func (r *remote) writeBackAtClose() {
	const timeouts = 20
	if r.unwrittenKeys.Load() == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(r.ns.Timeout, time.Hour)*timeouts)
	defer cancel()
	r.writeKeysBack(ctx, func(*Call) bool { return true })
	if keys := r.unwrittenKeys.Load(); keys > 0 {
		r.ns.Report(fmt.Errorf("%w: closed before what %d keys were charged in the outage could be written back", backend.ErrStorage, keys))
	}
}

func (r *remote) writeKeysBack(ctx context.Context, shouldTry func(*Call) bool) {
	var failed sync.Map // the servers, each of which is then tried no further
	var wg sync.WaitGroup
	slots := make(chan struct{}, writers)
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		keys := slices.Collect(maps.Keys(s.unwritten))
		s.mu.Unlock()
		for _, key := range keys {
			c := r.newCall(r.life, &backend.Op{Key: key})
			if _, skip := failed.Load(c.Server); skip || ctx.Err() != nil || !shouldTry(c) {
				continue
			}
			slots <- struct{}{}
			wg.Go(func() {
				if r.writeBack(ctx, key) != nil {
					failed.Store(c.Server, true)
				}
				<-slots
			})
		}
	}
	wg.Wait()
}
