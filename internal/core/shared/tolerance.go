package shared

import (
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

// With a tolerance, a charge goes to the outbox early: without the caller waiting for the storage.
// What a key has there, being written or claimed never exceeds its share, so N processes admit at
// most the limit and N shares. Any op that cannot go early takes the usual way.

const (
	// An outbox is sent within a second, or a tenth of the period if that is less.
	longestInterval    = time.Second
	intervalsPerPeriod = 10

	// A shard has at most so many outboxes, and a key so many refunds, before callers wait.
	mostEarlyOutboxes = 1024
	mostEarlyRefunds  = 64

	// A key is near its limit when it has room for fewer than so many times what the other processes
	// charge between two flushes. The view lacks that much, and their outboxes hold as much again.
	nearFactor  = 3
	largestNear = 0.5 // of the capacity
)

func flushInterval(per time.Duration) time.Duration {
	return min(longestInterval, per/intervalsPerPeriod)
}

// applyEarly carries out the ops from the views if each is within its share, and otherwise does nothing.
func (t *transaction) applyEarly() (done bool) {
	for i := range t.parts {
		if l := t.parts[i].limiter; l != nil && (l.Tolerance == 0 || t.parts[i].failure != nil) {
			return false
		}
	}
	if len(t.parts) == 1 { // needs no claim, and so only one lock
		return t.parts[0].limiter.applyEarly(&t.ops[0], t.now, &t.out[0])
	}
	for i := range t.parts {
		if t.parts[i].limiter != nil && !t.claimShare(i) {
			t.releaseClaims()
			return false
		}
	}
	if !t.chargeInProcess() {
		t.releaseClaims()
		return false
	}
	for i := range t.parts {
		if t.parts[i].limiter != nil {
			t.spendShare(i)
		}
	}
	return true
}

func (l *limiter) applyEarly(op *backend.Op, now int64, out *entry.Outcome) (done bool) {
	var f *flush
	defer func() { f.run() }() // once the key is unlocked
	k := l.lockKey(op.Key)
	defer k.unlock()
	share, ok := k.mayGoEarly(l, &op.Op, now, out)
	if ok {
		f = k.goEarly(l, op, share, now, out)
	}
	return ok
}

func (t *transaction) claimShare(i int) (ok bool) {
	p, op := &t.parts[i], &t.ops[i]
	p.key = p.limiter.lockKey(op.Key)
	defer p.key.unlock()
	p.room, ok = p.key.mayGoEarly(p.limiter, &op.Op, t.now, &t.out[i])
	if ok {
		p.claimed = op.Cost
		p.key.addClaim(op.Quota.Per, op.Cost)
	}
	return ok
}

func (t *transaction) spendShare(i int) {
	p, op := &t.parts[i], &t.ops[i]
	var f *flush
	defer func() { f.run() }() // once the key is unlocked
	k := p.key.lock()
	defer k.unlock()
	k.addClaim(op.Quota.Per, -p.claimed)
	p.claimed = 0
	f = k.goEarly(p.limiter, op, p.room, t.now, &t.out[i])
}

// mayGoEarly returns the key's share if the op is within it. It leaves a peek at the view in out.
func (k *key) mayGoEarly(l *limiter, op *entry.Op, now int64, out *entry.Outcome) (share int64, ok bool) {
	if op.Verb == entry.Reserve || op.Cost == 0 || k.isCorrupt || l.closed.Load() || !k.hasRoomInOutbox(l, op, now) {
		return 0, false
	}
	capacity := int64(algorithms.Capacity(k.algorithm, op.Quota.Plain()))
	share = tolerance.Share(l.Tolerance, capacity)
	claimed := k.claimed(op.Quota.Per)
	if max(op.Cost, -op.Cost) > share || op.Cost > 0 && op.Cost > share-claimed-k.unwrittenCost(op.Quota.Per) {
		return 0, false
	}
	if op.Verb == entry.Settle {
		return share, true
	}
	if k.changesRate(op) {
		return 0, false
	}
	if op.Verb == entry.Spend {
		return share, true
	}
	k.peekView(op, 0, k.storageTime(now), out)
	near := max(share, int64(float64(capacity)*min(nearFactor*k.othersShare, largestNear)))
	if out.Remaining == capacity && k.outbox != nil && entry.HasWindows(k.algorithm) {
		k.forgetRecoveredSums(out.At)
	}
	return share, out.Allowed && out.Remaining-op.Reserved-claimed-op.Cost >= near
}

// hasRoomInOutbox is false while the storage fails or falls behind, so that callers wait and nothing is dropped.
func (k *key) hasRoomInOutbox(l *limiter, op *entry.Op, now int64) bool {
	if o := k.outbox; o != nil {
		isOverdue := o.dueAt != 0 && time.Duration(now-o.dueAt) > flushInterval(op.Quota.Per)/2
		return !o.metFailure && !isOverdue && len(o.ops) < mostEarlyRefunds
	}
	s := k.shard
	if k.isUnknown(now) && s.engine.flushes.Load() >= 2*mostFlushes { // it needs one at once, and the flusher may have half
		return false
	}
	return len(s.withOutbox) < mostEarlyOutboxes && s.bytes <= maxBytes/shardCount && !l.queueOf(k).breaker.failing.Load()
}

// unwrittenCost is what has been admitted under a period, and not yet been answered by the storage.
func (k *key) unwrittenCost(per time.Duration) (cost int64) {
	if k.outbox != nil {
		cost = k.outbox.costOf(per)
	}
	if k.flush != nil {
		cost = arithmetic.SaturatingAdd(cost, k.flush.sending.costOf(per))
	}
	return cost
}

// goEarly applies an op that may, and returns a flush if one is to run at once.
func (k *key) goEarly(l *limiter, op *backend.Op, share, now int64, out *entry.Outcome) *flush {
	isNew := k.outbox == nil
	o, at, interval := k.openOutbox(l), k.storageTime(now), flushInterval(op.Quota.Per)
	forced, _ := op.Forced(k.algorithm)
	if op.Verb.HasReceipt() {
		take := op.Op
		take.Reserved, take.Receipt = 0, l.newReceipt(op.Key, now)
		if !o.view.Apply(k.algorithm, &take, at, out) && out.Err == nil { // an answer has come since the share was claimed
			o.view.Apply(k.algorithm, &forced, at, out)
			out.Allowed, out.BlockedFor, out.RetryAfter, out.At = true, 0, 0, at
		}
		l.complete(&take, out)
	} else {
		o.view.Apply(k.algorithm, &op.Op, at, out)
	}
	if out.Err != nil {
		return nil
	}
	o.add(&forced, at)
	o.changes++
	pending := o.sumOf(op.Quota.Per)
	if pending != nil && op.Cost > 0 && !entry.HasWindows(k.algorithm) {
		pending.owed += op.Cost
	}
	if isNew || op.Cost < 0 || o.changes%64 == 0 {
		k.resized()
	}

	// The timer comes a little early, so that a long pass still ends in time.
	if due := now + int64(interval*4/5); o.dueAt == 0 || due < o.dueAt {
		o.dueAt, o.interval = due, interval
		k.shard.engine.scheduleFlush(due, now)
	}
	isUnknown := isNew && k.isUnknown(now)
	if k.flush != nil || !isUnknown && (pending == nil || pending.cost < (share+1)/2) && len(o.ops) < mostEarlyRefunds/2 {
		return nil
	}
	return k.newFlush(l)
}

// isUnknown reports whether the storage has not shown the key lately.
func (k *key) isUnknown(now int64) bool { return time.Duration(now-k.answeredAt) > 2*longestInterval }

// noteOthers takes the used share of the view before a flush's answer was built into it.
func (k *key) noteOthers(before float64, at int64) {
	const memory = 0.9 // a flush that a caller has hurried shows too little
	k.othersShare = max(k.view().UsedShare(k.algorithm, at)-before, k.othersShare*memory)
}
