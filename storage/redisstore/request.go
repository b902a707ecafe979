package redisstore

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// A keyBatch is all that one round trip asks of one key.
type keyBatch struct {
	calls []*remote.Call
	first [1]*remote.Call // usually all of calls

	// entry is what this process remembers, until the reply brings it up to date.
	entry backend.Entry

	key, frames, knownStamp, snapshot, ttl, lifetime string // as appendScript takes them

	written  int
	extends  lifetime
	noMemory bool
}

// A lifetime says how long some ops can make a key matter. Redis is told before the
// answer is known; where that proves too short, replay extends it.
type lifetime struct {
	step    time.Duration // so much longer than it did
	horizon time.Duration // but no longer than this
	debt    time.Duration // and then this much more
}

// after is what ttl_after in appendScript works out.
func (l lifetime) after(left time.Duration) time.Duration {
	return backend.SaturatingAdd(max(left, min(backend.SaturatingAdd(left, l.step), l.horizon)), l.debt)
}

func (l *lifetime) add(other lifetime) {
	*l = lifetime{backend.SaturatingAdd(l.step, other.step), max(l.horizon, other.horizon), backend.SaturatingAdd(l.debt, other.debt)}
}

func withSlack(d time.Duration) time.Duration {
	return backend.SaturatingAdd(100*time.Millisecond+d/1024, d)
}

func lifetimeOf(op *backend.Op, storageTime int64) lifetime {
	a, q := op.Namespace.Algorithm, op.Quota.Plain()
	switch {
	case op.Verb == backend.Block:
		block := backend.SaturatingAdd(100*time.Millisecond, op.Cost)
		return lifetime{step: block, horizon: block}
	case op.Cost <= 0 || op.Verb == backend.Release:
		return lifetime{step: withSlack(0), horizon: withSlack(0)}
	case op.Ends != nil: // it matters until its window has ended
		left := withSlack(backend.SaturatingAdd(max(time.Duration(op.Ends.At[1]-storageTime), 0), calendar.Linger(op.Quota.Per)))
		return lifetime{step: left, horizon: left}
	}
	capacity := int64(backend.Capacity(a, q))
	horizon := backend.TimeToRecover(a, q, capacity)
	l := lifetime{step: withSlack(backend.TimeToRecover(a, q, op.Cost)), horizon: withSlack(horizon)}
	if op.Verb == backend.Settle {
		l.debt = max(backend.TimeToRecover(a, q, backend.SaturatingAdd(capacity, op.Cost))-horizon, 0)
	}
	return l
}

func isWritten(c *remote.Call) bool {
	return c.Op.Verb != backend.Peek && c.Op.Cost != 0 || c.IsProbe()
}

// encode prepares the arguments, and reports whether the value is long.
func (k *keyBatch) encode(t *roundTrip, now int64) (long bool, err error) {
	defer recoverAlgorithm(&err)
	first := k.calls[0]
	storageTime := first.Recall(&k.entry, now)
	k.key = t.text(append(append(t.buffer, t.server.storage.prefix...), first.Key...))
	for _, c := range k.calls {
		if isWritten(c) {
			k.written++
			k.extends.add(lifetimeOf(&c.Op, storageTime))
		}
	}
	if k.written > 0 {
		k.frames = t.text(k.appendFrames(t.buffer))
		b := t.buffer
		for _, d := range [...]time.Duration{k.extends.step, k.extends.horizon, k.extends.debt} {
			b = binary.BigEndian.AppendUint64(b, math.Float64bits(math.Ceil(float64(d)/float64(time.Millisecond))))
		}
		k.lifetime = t.text(b)
	}

	source, life := k.entry.Source, time.Duration(0)
	switch stamp := max(source.LastStamp, k.entry.LastCharged()); { // a slot of the table has no room for the source, but a charge has its frame's stamp
	case source.Size >= longValue && source.LastStamp != 0:
		k.knownStamp, long = t.text(backend.AppendStamp(t.buffer, source.LastStamp)), true
	case stamp != 0 && k.written > 0 && source.Size < longValue:
		k.knownStamp = t.text(backend.AppendStamp(t.buffer, stamp))
		k.snapshot = t.text(k.entry.AppendEncoded(t.buffer))
		life = k.entry.SharedLife(first.Op.Namespace.Algorithm, storageTime)
	}
	if k.written > 0 {
		k.ttl = t.text(strconv.AppendInt(t.buffer, backend.TTL(k.extends.after(life)).Milliseconds(), 10))
	}
	return long, nil
}

// appendFrames writes the ops that take the script's stamp, and then each that is
// dated in the past after a stamp of its own. It puts the calls in that order too.
func (k *keyBatch) appendFrames(b []byte) []byte {
	isDated := func(c *remote.Call) bool { return c.AsOf != 0 }
	ops := make([]byte, 0, 128)
	for _, c := range k.calls {
		if isWritten(c) && !isDated(c) {
			ops = backend.AppendOp(ops, &c.Op)
		}
	}
	if len(ops) == 0 { // no frame may be empty, so settle nothing
		ops = backend.AppendOp(ops, &backend.Op{Verb: backend.Settle, Quota: k.calls[0].Op.Quota, Receipt: backend.NoTake})
	}
	b = backend.AppendFrame(b, ops)
	if !slices.ContainsFunc(k.calls, isDated) {
		return b
	}
	dated := slices.DeleteFunc(slices.Clone(k.calls), func(c *remote.Call) bool { return !isDated(c) })
	k.calls = append(slices.DeleteFunc(k.calls, isDated), dated...)
	for _, c := range dated {
		b = backend.AppendFrame(backend.AppendStamp(b, c.AsOf), backend.AppendOp(ops[:0], &c.Op))
	}
	return b
}

// text takes what was appended to the buffer. Nothing writes there again, so it needs no copy.
func (t *roundTrip) text(appended []byte) string {
	t.buffer = appended[len(appended):]
	return unsafe.String(unsafe.SliceData(appended), len(appended))
}
