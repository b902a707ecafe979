package remote

import (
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

// An unwritten is what this process did to a key while the storage could not hear
// of it. Its shard's lock guards it.
type unwritten struct {
	periods []unwrittenUse
	blocked bool

	writing chan struct{}  // closed when the write under way ends; nil if there is none
	failure error          // of the last write
	shown   *backend.Entry // the storage's latest state, for the mirror once all is written
}

type unwrittenUse struct {
	quota   backend.Quota
	charges []charge // oldest first
	hasDebt bool     // some are settlements, which can go beyond the capacity

	// doubtful was admitted, but the storage may have got it too, or it may no longer
	// count. It is written only as far as the storage proves to have more room than
	// this process has. So nothing is charged twice, and no exhausted key is let off.
	doubtful int64
}

type charge struct{ first, last, cost int64 }

// Charges within this part of a period are written as one, as of the last of them.
const chargesPerPeriod = 16

var errTooManyUnwritten = fmt.Errorf("%w: over %d keys were charged during the outage, and the others will not be written back", backend.ErrStorage, rememberedKeys)

func (r *remote) noteUnwrittenLocked(s *shard, op *backend.Op, at int64, uncertain bool) {
	u := s.unwritten[op.Key]
	if u == nil {
		if r.unwrittenKeys.Load() >= rememberedKeys {
			go r.ns.Report(errTooManyUnwritten) // not under the lock
			return
		}
		if s.unwritten == nil {
			s.unwritten = map[string]*unwritten{}
		}
		u = new(unwritten)
		s.unwritten[op.Key] = u
		r.unwrittenKeys.Add(1)
		r.writer.Schedule(probeInterval)
	}
	if op.Verb == backend.Block {
		u.blocked = true
		return
	}
	use := u.period(op.Quota)
	switch {
	case op.Cost < 0:
		use.refund(-op.Cost, op.Receipt.At)
	case uncertain:
		use.doubtful = backend.SaturatingAdd(use.doubtful, op.Cost)
	default:
		use.add(charge{at, at, op.Cost})
	}
	use.hasDebt = use.hasDebt || op.Verb == backend.Settle && op.Cost > 0
}

func (u *unwritten) period(q backend.Quota) *unwrittenUse {
	i := slices.IndexFunc(u.periods, func(use unwrittenUse) bool { return use.quota.Per == q.Per })
	if i < 0 {
		i, u.periods = len(u.periods), append(u.periods, unwrittenUse{})
	}
	u.periods[i].quota = q
	return &u.periods[i]
}

func (use *unwrittenUse) add(c charge) {
	if n := len(use.charges); n > 0 && c.last-use.charges[n-1].first <= int64(use.quota.Per)/chargesPerPeriod {
		latest := &use.charges[n-1]
		latest.last, latest.cost = max(latest.last, c.last), backend.SaturatingAdd(latest.cost, c.cost)
		return
	}
	if use.charges = append(use.charges, c); len(use.charges) > 2*chargesPerPeriod {
		use.doubtful = backend.SaturatingAdd(use.doubtful, use.charges[0].cost)
		use.charges = slices.Delete(use.charges, 0, 1)
	}
}

func (use *unwrittenUse) refund(cost, takenAt int64) {
	for i := range use.charges {
		if c := &use.charges[i]; c.first <= takenAt && takenAt <= c.last {
			refunded := min(cost, c.cost)
			c.cost, cost = c.cost-refunded, cost-refunded
		}
	}
	use.doubtful = max(use.doubtful-cost, 0)
}

// keepWhatCounts leaves only the latest charges certain, as many as explain what
// remains here. Earlier ones could open a window at another time than they did.
func (use *unwrittenUse) keepWhatCounts(a algorithms.Algorithm, remaining, now int64) {
	for from := len(use.charges); from > 0 && !use.hasDebt; from-- {
		var e backend.Entry
		var out backend.Outcome
		for _, c := range use.charges[from:] {
			e.Apply(a, &backend.Op{Verb: backend.Settle, Quota: use.quota, Cost: c.cost, Receipt: backend.Receipt{At: c.last}}, c.last, &out)
		}
		if e.Apply(a, &backend.Op{Verb: backend.Peek, Quota: use.quota}, now, &out); out.Remaining <= remaining {
			for _, c := range use.charges[:from] {
				use.doubtful = backend.SaturatingAdd(use.doubtful, c.cost)
			}
			use.charges = use.charges[from:]
			break
		}
	}
	use.charges = slices.DeleteFunc(use.charges, func(c charge) bool { return c.cost == 0 })
}

// settleUnwritten settles a degraded take here, unless that has been written back.
func (r *remote) settleUnwritten(op *backend.Op) bool {
	s := r.shard(hashOf(op.Key))
	s.mu.Lock()
	u := s.unwritten[op.Key]
	if u == nil || u.writing != nil {
		s.mu.Unlock()
		return false
	}
	defer s.mu.Unlock()
	var out [1]backend.Outcome
	r.mirror.Apply(context.Background(), r.clock.now(), []backend.Op{*op}, out[:])
	r.noteUnwrittenLocked(s, op, out[0].At, false)
	return true
}

func (r *remote) dropIfWrittenLocked(s *shard, key string, u *unwritten) {
	if len(u.periods) > 0 || u.blocked || u.writing != nil {
		return
	}
	if u.shown != nil {
		r.mirror.Remember(key, u.shown)
	}
	if delete(s.unwritten, key); len(s.unwritten) == 0 {
		s.unwritten = nil // which gives back the memory of a long outage
	}
	r.unwrittenKeys.Add(-1)
}

// dropRecoveredUnwritten keeps a long outage from filling up with keys that no longer matter.
func (r *remote) dropRecoveredUnwritten() {
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for key, u := range s.unwritten {
			var e backend.Entry
			if r.mirror.Recall(key, &e); e.Quota.Per+time.Duration(e.BlockedUntil) == 0 && u.writing == nil {
				*u = unwritten{}
				r.dropIfWrittenLocked(s, key, u)
			}
		}
		s.mu.Unlock()
	}
}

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
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return u.failure
}

// A backlog is an unwritten on its way to the storage.
type backlog struct {
	periods      []unwrittenUse
	remaining    []int64 // of each, in this process
	blockedUntil int64
}

func (r *remote) takeUnwrittenLocked(key string, u *unwritten) *backlog {
	var e backend.Entry
	r.mirror.Recall(key, &e)
	b := &backlog{periods: u.periods}
	if u.blocked {
		b.blockedUntil = e.BlockedUntil
	}
	u.periods, u.blocked, e.BlockedUntil = nil, false, 0
	for i := range b.periods {
		use := &b.periods[i]
		var here backend.Outcome
		e.Apply(r.ns.Algorithm, &backend.Op{Verb: backend.Peek, Quota: use.quota}, r.clock.now(), &here)
		use.keepWhatCounts(r.ns.Algorithm, here.Remaining, here.At)
		b.remaining = append(b.remaining, here.Remaining)
	}
	return b
}

// write sends a backlog, and puts back whatever the storage may not have got.
func (r *remote) write(s *shard, key string, u *unwritten, b *backlog) {
	var err error
	for i := 0; i < len(b.periods) && err == nil; i++ {
		err = r.writeUse(key, &b.periods[i], b.remaining[i])
	}
	if left := b.blockedUntil - r.clock.now(); err == nil && left > 0 { // last, as a block hides how much remains
		c := r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: r.ns.Quota, Verb: backend.Block, Cost: left})
		r.exchange(context.Background(), c)
		err = c.out.Err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if u.failure = nil; errors.Is(err, backend.ErrStorage) || errors.Is(err, backend.ErrContended) {
		u.failure, u.blocked = err, u.blocked || b.blockedUntil != 0
		for _, old := range b.periods {
			use := u.period(old.quota)
			use.charges = append(old.charges, use.charges...)
			use.hasDebt, use.doubtful = use.hasDebt || old.hasDebt, backend.SaturatingAdd(use.doubtful, old.doubtful)
		}
	}
	close(u.writing)
	u.writing = nil
	r.dropIfWrittenLocked(s, key, u)
}

// writeUse dates each charge to when it was made, so that it stops counting on time.
// It takes out of use whatever has been written.
func (r *remote) writeUse(key string, use *unwrittenUse, remainingHere int64) error {
	settle := func(cost, asOf int64) *Call {
		c := r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: use.quota, Verb: backend.Settle, Cost: cost, Receipt: backend.Receipt{At: max(asOf, 1)}, Degraded: true})
		c.AsOf = asOf
		return c
	}
	var calls []*Call
	for _, c := range use.charges {
		calls = append(calls, settle(c.cost, c.last))
	}
	var err error
	if len(calls) > 0 {
		r.exchange(context.Background(), calls...)
		var unsent []charge
		for i, c := range calls {
			if c.out.Err == nil {
				continue
			}
			if err = c.out.Err; c.out.Uncertain {
				use.doubtful = backend.SaturatingAdd(use.doubtful, c.Op.Cost)
			} else {
				unsent = append(unsent, use.charges[i])
			}
		}
		use.charges = unsent
	}
	if err != nil || use.doubtful == 0 {
		return err
	}

	c := r.newCall(r.life, &backend.Op{Namespace: r.ns, Key: key, Quota: use.quota, Verb: backend.Peek})
	r.exchange(context.Background(), c)
	if missing := min(use.doubtful, c.out.Remaining-remainingHere); c.out.Err == nil && missing > 0 {
		c = settle(missing, 0)
		r.exchange(context.Background(), c)
	}
	if c.out.Err == nil {
		use.doubtful = 0
	}
	return c.out.Err
}

// So many keys are written back at once, so that they share round trips.
const writers = 64

// writeAllBack leaves out the servers that are still out; their probes will call it again.
func (r *remote) writeAllBack() (again time.Duration) {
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
			if _, skip := failed.Load(c.Server); skip || r.outage(c) != nil || r.life.Err() != nil {
				continue
			}
			slots <- struct{}{}
			wg.Go(func() {
				if r.writeBack(r.life, key) != nil {
					failed.Store(c.Server, true)
				}
				<-slots
			})
		}
	}
	wg.Wait()
	if keys := r.unwrittenKeys.Load(); keys > 0 {
		return probeInterval + time.Duration(keys)*10*time.Microsecond // a pass costs about a twentieth of that
	}
	return 0
}
