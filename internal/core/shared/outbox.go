package shared

import (
	"slices"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// An outbox is what this process has done to a key and not yet written.
type outbox struct {
	limiter    *limiter    // the last to add to it
	view       entry.Entry // the cached entry with all of that applied
	changes    int         // to view, since it was built
	metFailure bool        // the storage has failed it, or a call on its key
	unwritten

	firstSum [1]sum // is where sums starts out, which spares each call a cache miss
}

type unwritten struct {
	sums         []sum
	ops          []entry.Op // those that name a take, and so cannot be added up: refunds and leases
	blockedUntil int64

	// For what went early: when it is to be sent, by clock.Now, and the interval that this follows from.
	dueAt    int64
	interval time.Duration
}

func (u *unwritten) isEmpty() bool { return len(u.sums) == 0 && len(u.ops) == 0 && u.blockedUntil == 0 }

// A sum is the charges of one period. It may hold some that no longer count, until it is capped.
type sum struct {
	quota  entry.Quota
	anchor time.Time
	cost   int64

	since, until int64 // when the first and the last were made

	// owed went early, and is not capped. Each view refills as if its process were alone, so a
	// fleet that wrote only what still counts there could use the rate once in each process.
	owed int64
}

// maxOps bounds those of one key. It is room for every lease to be released and taken again.
const maxOps = 2 * entry.MaxLeases

func (s *sum) op() entry.Op {
	return entry.Op{Verb: entry.Settle, Quota: s.quota, Anchor: s.anchor, Cost: s.cost, Receipt: entry.NoTake}
}

func (o *outbox) size() int {
	const hitSize, mostHits = 32, 2048
	size := int(unsafe.Sizeof(*o)) + cap(o.sums)*int(unsafe.Sizeof(sum{})) + cap(o.ops)*int(unsafe.Sizeof(entry.Op{}))
	if o.view.HasLog() {
		size += hitSize * min(o.changes, mostHits)
	}
	return size
}

func (k *key) openOutbox(l *limiter) *outbox {
	if k.outbox == nil {
		k.outbox = &outbox{view: k.cached.Clone()}
		k.outbox.sums = k.outbox.firstSum[:0]
		s := k.shard
		if s.withOutbox == nil {
			s.withOutbox = map[*key]struct{}{}
		}
		s.withOutbox[k] = struct{}{}
		if s.engine.outboxes.Add(1) == 1 {
			s.engine.flusher.Schedule(probeInterval)
		}
	}
	k.outbox.limiter = l
	return k.outbox
}

func (k *key) dropOutbox() {
	if k.outbox == nil {
		return
	}
	s := k.shard
	k.outbox = nil
	delete(s.withOutbox, k)
	if len(s.withOutbox) == 0 {
		s.withOutbox = nil // which gives back the memory of a long outage
	}
	s.engine.outboxes.Add(-1)
}

// peekView tells how a take would fare beside claims of so much.
func (k *key) peekView(op *entry.Op, claimed, at int64, out *entry.Outcome) {
	peek := op.AsPeek()
	peek.Reserved = arithmetic.SaturatingAdd(peek.Reserved, max(claimed, 0))
	k.view().Apply(k.algorithm, &peek, at, out)
}

// applyHere carries out an op that the storage has not answered, and sees to it that the storage
// gets it once: by the outbox, unless the op was sent and may have arrived. A take must fit.
// It reports whether the op is now in the outbox.
func (k *key) applyHere(l *limiter, op *entry.Op, sent bool, at int64, out *entry.Outcome) (kept bool) {
	forced, needed := op.Forced(k.algorithm)
	if !needed || sent && !isRepeatable(&forced) {
		k.changeCached().Apply(k.algorithm, op, at, out)
		if k.outbox != nil {
			k.outbox.view.Apply(k.algorithm, op, at, out)
		}
		return false
	}

	o := k.openOutbox(l)
	o.metFailure = true
	k.forgetRecoveredSums(at)
	o.view.Apply(k.algorithm, op, at, out)
	o.changes++
	if out.Err == nil {
		kept = o.add(&forced, at)
	}
	k.resized()
	return kept
}

// isRepeatable reports whether a forced op can be applied twice, as a block and a lease's take and release can.
func isRepeatable(op *entry.Op) bool { return op.Verb != entry.Settle && op.Verb != entry.Cancel }

// changesRate reports whether op would change how fast the key refills. A settlement, which
// is how a sum or a Spend is stored, leaves the key's quota as it is.
func (k *key) changesRate(op *entry.Op) bool {
	usage := k.view().Find(op.Quota)
	return usage != nil && usage.Quota != op.Quota && !entry.HasWindows(k.algorithm)
}

// add notes an op that has been applied to the view.
func (o *outbox) add(op *entry.Op, at int64) (kept bool) {
	switch {
	case op.Verb == entry.Block:
		o.blockedUntil = o.view.BlockedUntil
		return true
	case op.Receipt == entry.NoTake:
		if usage := o.view.Find(op.Quota); usage != nil { // whose quota a settlement has not changed
			o.addSum(sum{quota: usage.Quota, anchor: op.Anchor, cost: op.Cost, since: at, until: at})
		}
		return true
	case op.Verb == entry.Release:
		o.ops = slices.DeleteFunc(o.ops, func(earlier entry.Op) bool { return earlier.Receipt == op.Receipt })
	case op.Verb == entry.Cancel: // which may have refunded less than its cost, so it is left to the cap
		s := o.sumOf(op.Quota.Per)
		return s != nil && op.Receipt.At >= s.since
	case o.deduct(op):
		return true
	}
	if len(o.ops) >= maxOps {
		return false
	}
	o.ops = append(o.ops, *op)
	return true
}

// deduct takes a refund off the sum that holds its take, if there is one. The storage could
// not find that take, since it gets the sum under a later time.
func (u *unwritten) deduct(op *entry.Op) (done bool) {
	s := u.sumOf(op.Quota.Per)
	if op.Verb != entry.Settle || op.Cost >= 0 || s == nil || op.Receipt.At < s.since || s.cost < -op.Cost {
		return false
	}
	s.cost += op.Cost
	s.owed = min(s.owed, s.cost)
	return true
}

func (u *unwritten) sumOf(per time.Duration) *sum {
	for i := range u.sums {
		if u.sums[i].quota.Per == per {
			return &u.sums[i]
		}
	}
	return nil
}

func (u *unwritten) costOf(per time.Duration) int64 {
	if s := u.sumOf(per); s != nil {
		return s.cost
	}
	return 0
}

func (u *unwritten) addSum(later sum) {
	s := u.sumOf(later.quota.Per)
	if s == nil {
		u.sums = append(u.sums, later)
		return
	}
	later.cost, later.owed, later.since = arithmetic.SaturatingAdd(s.cost, later.cost), s.owed+later.owed, s.since
	*s = later
}

func (u *unwritten) append(later *unwritten) {
	for _, s := range later.sums {
		u.addSum(s)
	}
	u.ops, u.blockedUntil = append(u.ops, later.ops...), max(u.blockedUntil, later.blockedUntil)
	u.dueAt, u.interval = later.dueAt, later.interval
}

// stillCounts is how much more the view has used of a sum's period than the cached entry has.
func (k *key) stillCounts(s *sum, at int64) int64 {
	o := k.outbox
	more := o.view.Find(s.quota).Describe(k.algorithm, s.anchor, at).Used - k.cached.Find(s.quota).Describe(k.algorithm, s.anchor, at).Used
	for i := range o.ops { // a refund may have come off this process's own charges
		if op := &o.ops[i]; op.Cost < 0 && op.Quota.Per == s.quota.Per {
			more = arithmetic.SaturatingAdd(more, -op.Cost)
		}
	}
	return max(more, s.owed)
}

// capSums leaves of each sum what still counts. It must come before the cached entry is replaced.
func (k *key) capSums(at int64) {
	for i := range k.outbox.sums {
		s := &k.outbox.sums[i]
		s.cost = min(s.cost, k.stillCounts(s, at))
	}
	k.outbox.sums = slices.DeleteFunc(k.outbox.sums, func(s sum) bool { return s.cost == 0 })
}

// forgetRecoveredSums starts a sum anew with each window, so that its since tells which takes it holds.
func (k *key) forgetRecoveredSums(at int64) {
	if !k.isBeingWritten() { // or else the cached entry may be newer than the view
		k.outbox.sums = slices.DeleteFunc(k.outbox.sums, func(s sum) bool { return k.stillCounts(&s, at) == 0 })
	}
}

// opsAt returns all that is unwritten as ops, to be applied at about the given time.
func (u *unwritten) opsAt(at int64, q entry.Quota) (ops []entry.Op) {
	for i := range u.sums {
		ops = append(ops, u.sums[i].op())
	}
	ops = append(ops, u.ops...)
	if u.blockedUntil > at {
		ops = append(ops, entry.Op{Verb: entry.Block, Quota: q, Cost: u.blockedUntil - at})
	}
	return ops
}

// rebuildView applies the outbox to the cached entry, as the storage will when it gets it.
func (k *key) rebuildView(at int64) {
	o := k.outbox
	ops := o.opsAt(at, o.limiter.Quota)
	if len(ops) == 0 {
		k.dropOutbox()
		return
	}
	o.view, o.changes = k.cached.Clone(), len(ops)
	for i := range ops {
		o.view.Apply(k.algorithm, &ops[i], at, new(entry.Outcome))
	}
}

// reset clears the key in this process.
func (k *key) reset(now int64) {
	k.dropOutbox()
	k.cached, k.seen, k.written, k.isCorrupt = entry.Entry{}, seen{}, nil, false
	if k.isBeingWritten() {
		k.flush.wasReset = true
	}
	k.answeredAt = now
	k.resized()
}

// written is a sum that has been flushed. The storage has it under the time of
// the flush, so the refund of one of its takes must name that time.
type written struct {
	per              time.Duration
	since, until, at int64
	cost             int64 // that has not been refunded
}

// A key remembers so many. The refund of an older take goes by its own time, which only a sliding log cannot find.
const (
	mostWritten      = 2
	mostWrittenToLog = 1024
)

func (k *key) noteWritten(s sum, at int64) {
	q := s.quota.Plain()
	horizon := at - int64(entry.Refill(k.algorithm, q, algorithms.Capacity(k.algorithm, q)))
	k.written = slices.DeleteFunc(k.written, func(w written) bool { return w.per == q.Per && w.at < horizon })
	if len(k.written) >= mostWrittenToLog || len(k.written) >= mostWritten && !k.cached.HasLog() {
		// The first may have opened a window. That starts after its takes, and after any made while it was on its way.
		if first, second := &k.written[0], k.written[1]; second.per == first.per && second.since < first.at && !k.cached.HasLog() {
			first.until, first.cost = min(second.until, first.at), arithmetic.SaturatingAdd(first.cost, second.cost)
		}
		k.written = slices.Delete(k.written, 1, 2)
	}
	k.written = append(k.written, written{q.Per, max(s.since, horizon), s.until, at, s.cost})
}

// redate points the refund of a take that was written late to where the storage has it.
func (k *key) redate(op *entry.Op) {
	for i := range k.written {
		w := &k.written[i]
		if op.Cost < 0 && -op.Cost <= w.cost && op.Quota.Per == w.per && w.since <= op.Receipt.At && op.Receipt.At <= w.until {
			op.Receipt.At = w.at
			w.cost += op.Cost
			return
		}
	}
}
