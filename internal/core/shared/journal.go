package shared

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A Journal is a storage in which a value is a snapshot, and then stamped frames of ops. It only
// orders and stamps the frames. Every process replays them, and so comes to the same outcomes in
// one round trip, with no retry however busy the key is.
type Journal interface {
	// Append carries out each append as one step, and fills in its reply. It must call [BeginWrite],
	// and only read if that fails. No key is in appends twice.
	Append(ctx context.Context, appends []Append)
}

// An Append follows one rule. If the value still has Seen at Offset, Snapshot takes the place of all
// up to there, unless it is empty. Then the stamp and Frame are added, unless Frame is empty. An absent
// key starts as [entry.Blank]. A value that has no journal is left alone, and so is any if Writes is false.
type Append struct {
	Key      string
	Offset   int
	Seen     string // empty if nothing is known
	Snapshot []byte
	Frame    []byte
	Writes   bool

	// The key then lives for TTL, where 0 is for ever. If its value was not just Seen,
	// it lives at least as long as Growth makes of what it had left.
	TTL    time.Duration
	Growth entry.Growth

	// The reply.
	Stamp   int64
	Matched bool   // the value had Seen
	Value   string // if so what followed that, and otherwise all of it
	Err     error
}

// seen is the end of a value, from some offset, as this process last saw it.
type seen struct {
	bytes    string
	offset   int
	snapshot int // the length of the value's snapshot
}

const (
	// A snapshot of this length is not sent with each op. Its last bytes, which hold its checksum, stand for it.
	longSnapshot = 256
	snapshotEnd  = 12

	// A process that finds so many frames compacts them at once, and not with its next op.
	// It does so sooner if the key is new to it, as it may never be back.
	mostFrames             = 256
	mostFramesAtFirstSight = 16

	// A key outlives its state by this much, since its TTL is worked out before the op's time is known.
	ttlSlack = time.Second
)

// appendTo is the driver for a Journal.
func (b *batch) appendTo(j Journal) error {
	b.buffer, b.appends = b.buffer[:0], append(b.appends, make([]Append, len(b.items))...)
	now := b.queue.engine.clock.at(b.sentAt)
	for i := range b.items {
		b.prepareAppend(&b.items[i], &b.appends[i], now)
	}
	j.Append(b.attempt, b.appends)

	var upkeep []Append
	for i := range b.items {
		if more := b.replay(&b.items[i], &b.appends[i]); more != nil {
			upkeep = append(upkeep, *more)
		}
	}
	if upkeep != nil { // the outcomes stand even if it fails, and the key's next op does its work
		Heard(b.attempt)
		j.Append(b.attempt, upkeep)
	}
	return nil
}

func (r *request) isWritten() bool {
	return r.op.Verb != entry.Peek && r.op.Cost != 0 || r.op.Verb == entry.Release || r.isNoOp()
}

// prepareAppend leaves in the item the entry that the seen bytes come to.
func (b *batch) prepareAppend(it *item, a *Append, now int64) {
	k := it.key
	k.shard.mu.Lock()
	if k.seen.bytes != "" {
		it.entry, it.seen = k.cached, k.seen
	}
	k.unlock()
	a.Key, a.Offset, a.Seen = k.name, it.seen.offset, it.seen.bytes
	defer recoverAlgorithm(&it.err)

	var previous *request
	var growth entry.Growth
	ops := make([]byte, 0, 256)
	for r := range b.requestsOf(it) {
		if !r.isWritten() {
			continue
		}
		ops = r.op.Record(ops, k.algorithm, now)
		if previous == nil || r.op.Cost != previous.op.Cost || r.op.Verb != previous.op.Verb || r.op.Quota != previous.op.Quota || r.op.Anchor != previous.op.Anchor {
			growth, previous = r.op.Growth(k.algorithm, now), r
		}
		a.Growth.Add(growth)
	}
	if len(ops) == 0 {
		return
	}
	a.Growth.Horizon = arithmetic.SaturatingAdd(a.Growth.Horizon, ttlSlack)
	a.TTL = ttlFor(a.Growth.From(it.entry.Life(k.algorithm, now)))
	a.Frame = b.keep(entry.AppendFrame(b.buffer, ops))
	if it.seen.isWorthCompacting() {
		a.Snapshot = b.keep(it.entry.AppendEncoded(b.buffer))
	}
	a.Writes = true
}

func ttlFor(life time.Duration) time.Duration {
	return backend.TTL(arithmetic.SaturatingAdd(life, ttlSlack))
}

// keep takes the buffer with something appended, and returns that.
func (b *batch) keep(extended []byte) []byte {
	added := extended[len(b.buffer):len(extended):len(extended)]
	b.buffer = extended
	return added
}

// isWorthCompacting is true for any short value. A long one's journal is sent with each op, and its
// snapshot with each compaction. The sum of the two is least if the journal grows to about this.
func (s *seen) isWorthCompacting() bool {
	journal := s.offset + len(s.bytes) - s.snapshot
	return s.bytes != "" && (s.offset == 0 || journal*journal >= 64*s.snapshot)
}

// replay works out the outcomes, and leaves the item as the storage now has it.
// It returns another append if the key cannot wait for its next op to have one.
func (b *batch) replay(it *item, a *Append) (upkeep *Append) {
	if it.err == nil {
		it.err = a.Err
	}
	if it.err != nil {
		return nil
	}
	defer recoverAlgorithm(&it.err) // the op stays in the journal, so this key is lost until it is reset
	algorithm := it.key.algorithm
	it.at = a.Stamp
	frames, err := it.catchUp(a)
	if err != nil {
		it.err = err
		return nil
	}
	// The key has at least this long left. If nobody else had written it, its TTL is just as it was sent.
	lives := a.TTL
	if a.Writes && (!a.Matched || a.Value != "") && lives != 0 {
		lives = max(lives, a.Growth.From(it.entry.Life(algorithm, it.at))+time.Millisecond)
	}
	for r := range b.requestsOf(it) {
		b.apply(r)
	}
	it.changed = a.Writes
	it.noteWritten(a)
	if !a.Writes || it.err != nil {
		return nil
	}

	life := it.entry.Life(algorithm, it.at)
	neglected := frames >= mostFrames || frames >= mostFramesAtFirstSight && a.Seen == ""
	if (lives == 0 || life <= lives) && !neglected {
		return nil
	}
	upkeep = &Append{Key: a.Key, Offset: it.seen.offset, Seen: it.seen.bytes, Snapshot: it.entry.Encode(), Writes: true, TTL: ttlFor(life)}
	it.seen = seen{} // whether that is how it ends, the next op will find out
	return upkeep
}

// catchUp brings the entry up to the moment before the batch's own frame.
func (it *item) catchUp(a *Append) (frames int, err error) {
	if a.Matched {
		if a.Writes || a.Value != "" {
			it.entry = it.entry.Clone() // it is still the cache's
		}
		return it.entry.Replay(it.key.algorithm, []byte(a.Value))
	}
	value := []byte(a.Value)
	if entry.IsTombstone(value) {
		return 0, entry.ErrDeleting // it expires with its lease
	}
	var journal []byte
	it.entry, journal, err = entry.DecodeSnapshot(it.key.algorithm, value)
	if err != nil {
		return 0, err
	}
	it.seen = seen{snapshot: len(value) - len(journal)}
	return it.entry.Replay(it.key.algorithm, journal)
}

// noteWritten works out what the rule of an Append has made of the value.
func (it *item) noteWritten(a *Append) {
	s := &it.seen
	value := make([]byte, 0, 512)
	switch {
	case a.Matched && !a.Writes && a.Value == "":
		it.valueSize = s.offset + len(s.bytes)
		return
	case a.Matched && len(a.Snapshot) > 0:
		value, s.offset, s.snapshot = append(value, a.Snapshot...), 0, len(a.Snapshot)
	case a.Matched:
		value = append(value, s.bytes...)
	case a.Value == "" && a.Writes:
		value, s.snapshot = append(value, entry.Blank...), len(entry.Blank)
	}
	value = append(value, a.Value...)
	if a.Writes {
		value = append(entry.AppendStamp(value, a.Stamp), a.Frame...)
	}
	it.valueSize = s.offset + len(value)
	if s.offset == 0 && s.snapshot >= longSnapshot {
		s.offset = s.snapshot - snapshotEnd
		value = value[s.offset:]
	}
	s.bytes = string(value)
}
