package shared

import (
	"context"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

const (
	// maxBytes bounds an engine's cache and outboxes together.
	maxBytes   = 128 << 20
	shardCount = 64
)

// A shard's lock guards its keys and all their fields. It is never held across I/O.
type shard struct {
	engine *Engine

	mu         sync.Mutex
	keys       map[string]*key // by stored name
	withOutbox map[*key]struct{}
	bytes      int

	_ [24]byte // keeps the locks on cache lines of their own
}

// A key is all that this process knows of one stored key.
type key struct {
	shard     *shard
	name      string
	algorithm algorithms.Algorithm

	cached     entry.Entry
	seen       seen  // while it is set, batches may be reading cached, which then must not change in place
	readAt     int64 // by the storage's clock
	answeredAt int64 // by clock.Now
	valueSize  int   // in the storage

	outbox   *outbox // nil if all is written
	flush    *flush  // nil unless one is under way
	written  []written
	claims   []claim
	refusals *refusals

	othersShare float64 // of the capacity, that other processes charge between two flushes

	// readableName is the name under which an earlier release stored the key, until that has been read.
	readableName string

	// lockedSince, unless 0, is when an Updater first found it locked by somebody else. It needs no lock.
	lockedSince atomic.Int64

	size       int  // as counted in its shard; 0 if it is not there
	isToken    bool // it has had a readableName
	isReadable bool // it is another's readableName, and never in a shard
	isCorrupt  bool // so its takes only read, and add nothing to the value
}

// A claim is the cost of this process's takes of one period that have not been answered.
type claim struct {
	per  time.Duration
	cost int64
}

// lockKey finds or adds the key that a user calls name.
func (l *limiter) lockKey(name string) *key {
	var buffer [200]byte
	stored, wasReadable := l.AppendStoredKey(buffer[:0], name)
	s := &l.engine.shards[maphash.Bytes(l.engine.seed, stored)%shardCount]
	s.mu.Lock()
	k := s.keys[string(stored)]
	if k == nil {
		k = &key{shard: s, name: string(stored), algorithm: l.algorithm, isToken: wasReadable}
		if wasReadable {
			k.readableName = l.Prefix + name
		}
		s.add(k)
	}
	return k
}

// lock returns the key that now has k's name, since k may have been evicted.
func (k *key) lock() *key {
	s := k.shard
	s.mu.Lock()
	if k.size == 0 {
		if current := s.keys[k.name]; current != nil {
			return current
		}
		s.add(k)
	}
	return k
}

func (k *key) unlock() { k.shard.mu.Unlock() }

func (s *shard) add(k *key) {
	if s.keys == nil {
		s.keys = map[string]*key{}
	}
	s.keys[k.name] = k
	k.size = 1
	s.bytes++
	k.resized()
}

func (s *shard) remove(k *key) {
	k.dropOutbox()
	delete(s.keys, k.name)
	s.bytes -= k.size
	k.size = 0
}

// view is the key as this process takes it to be.
func (k *key) view() *entry.Entry {
	if k.outbox != nil {
		return &k.outbox.view
	}
	return &k.cached
}

// storageTime is the storage's time at now, which is a time of [clock.Now].
func (k *key) storageTime(now int64) int64 { return max(k.shard.engine.clock.at(now), k.readAt) }

// remember takes over the entry in an answer, unless it has a later one.
func (k *key) remember(it *item, sentAt, now int64) (err error) {
	if it.at < k.readAt && sentAt < k.answeredAt { // the first alone may only mean that the storage's clock was set back
		return nil
	}
	defer recoverAlgorithm(&err)
	// What is being written may or may not be in this answer, so its flush rebuilds the view.
	rebuilds := k.outbox != nil && !k.isBeingWritten()
	if rebuilds {
		k.capSums(it.at)
	}
	k.cached, k.seen, k.valueSize = it.entry, it.seen, it.valueSize
	k.readAt, k.answeredAt, k.isCorrupt = it.at, now, false
	k.lockedSince.Store(0)
	if rebuilds {
		k.rebuildView(it.at)
	} else if k.flush != nil {
		k.flush.outdated = true
		if k.outbox != nil { // a block must not wait for that
			k.outbox.view.BlockedUntil = max(k.outbox.view.BlockedUntil, k.cached.BlockedUntil)
		}
	}
	k.resized()
	return nil
}

// changeCached returns the cached entry, to be made into one that the storage has not shown.
func (k *key) changeCached() *entry.Entry {
	if k.seen.bytes != "" {
		k.cached, k.seen = k.cached.Clone(), seen{}
	}
	return &k.cached
}

func (k *key) claimed(per time.Duration) int64 {
	for _, c := range k.claims {
		if c.per == per {
			return c.cost
		}
	}
	return 0
}

// addClaim is undone by the negative cost, even if the sum has wrapped around.
func (k *key) addClaim(per time.Duration, cost int64) {
	switch i := slices.IndexFunc(k.claims, func(c claim) bool { return c.per == per }); {
	case cost == 0:
	case i < 0:
		k.claims = append(k.claims, claim{per, cost})
	case k.claims[i].cost == -cost:
		k.claims = slices.Delete(k.claims, i, i+1)
	default:
		k.claims[i].cost += cost
	}
}

// resized counts the key's memory again, and evicts others if its shard is then too large.
func (k *key) resized() {
	const (
		overhead      = 80 // its map slot and its claims
		decodedGrowth = 3  // a log or a list of leases takes so many times its stored size
	)
	if k.size == 0 {
		return
	}
	size := int(unsafe.Sizeof(*k)) + overhead + len(k.name) + len(k.readableName) + len(k.seen.bytes) + cap(k.written)*int(unsafe.Sizeof(written{}))
	decoded := 0
	if k.valueSize > longSnapshot || k.cached.HasLog() {
		decoded = decodedGrowth * k.valueSize
	}
	size += decoded
	if k.outbox != nil {
		size += decoded + k.outbox.size()
	}
	s := k.shard
	s.bytes, k.size = s.bytes+size-k.size, size
	for s.bytes > maxBytes/shardCount {
		if !s.evictOne(k) {
			return
		}
	}
}

// What a key is worth. Within a grade, the used share of its limit is added.
const (
	worthUnwritten = 1
	worthExhausted = 2
	worthBlocked   = 4
)

// evictOne drops the key that is worth least in a sample, which is larger if all are being refused.
func (s *shard) evictOne(spared *key) (evicted bool) {
	const usualSample, largestSample = 4, 64
	var victim *key
	least, sampled, now := math.Inf(1), 0, clock.Now()
	for _, k := range s.keys { // from a random place
		if sampled >= usualSample && least < worthExhausted || sampled == largestSample {
			break
		}
		sampled++
		if k == spared || k.inUse() {
			continue
		}
		if worth, _ := k.worth(now); worth < least { // one whose algorithm panics is worth nothing
			victim, least = k, worth
		}
	}
	if victim == nil {
		return false
	}
	if victim.outbox != nil {
		victim.outbox.limiter.dropped.Add(1)
	}
	s.remove(victim)
	return true
}

// inUse is also true of an outbox that has met no failure: callers wait before there are too many of those.
func (k *key) inUse() bool {
	return len(k.claims) > 0 || k.flush != nil || k.outbox != nil && !k.outbox.metFailure
}

func (k *key) worth(now int64) (worth float64, err error) {
	defer recoverAlgorithm(&err)
	at := k.storageTime(now)
	worth = k.view().UsedShare(k.algorithm, at)
	switch {
	case k.view().BlockedUntil > at:
		worth = worthBlocked
	case worth == 1:
		worth = worthExhausted
	}
	if k.outbox != nil {
		worth += worthUnwritten
	}
	return worth, nil
}

// sweep drops the keys that are as good as new. Every limiter's janitor calls it.
func (e *Engine) sweep(ctx context.Context) {
	if now := clock.Now(); time.Duration(now-e.sweptAt.Load()) >= time.Second {
		e.sweptAt.Store(now)
		for i := 0; i < shardCount && ctx.Err() == nil; i++ {
			e.shards[i].sweep(clock.Now())
		}
	}
}

func (s *shard) sweep(now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.keys)
	for _, k := range s.keys {
		if matters, _ := k.matters(now); !matters {
			s.remove(k)
		}
	}
	if len(s.keys) < before/2 { // a map never shrinks by itself
		s.keys = maps.Collect(maps.All(s.keys))
	}
}

// tokenMemory is how long an idle token is kept, so that its readable name need not be read again.
const tokenMemory = time.Hour

func (k *key) matters(now int64) (_ bool, err error) {
	defer recoverAlgorithm(&err)
	switch {
	case k.inUse(), k.outbox != nil && len(k.outbox.ops) > 0:
		return true, nil
	case k.isToken && time.Duration(now-k.answeredAt) < tokenMemory:
		return true, nil
	}
	return k.view().Life(k.algorithm, k.storageTime(now)) > 0, nil
}
