package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A journal is compacted by a separate script when a snapshot has not come with an
// op: several processes are taking turns, or the value is long. Only the caller whose
// op lands on a multiple does it; if all who found it long did, most would lose.
const (
	compactShortEvery = 4
	compactLongEvery  = 64

	// A compaction usually goes with the next batch, which never comes for a process that
	// exits. So a lone caller that finds this many ops compacts before it is answered.
	neglected = 2 * compactLongEvery
)

var (
	errBadReply = errors.New("redisstore: the reply is not what the script returns")
	errNoMemory = errors.New("redisstore: Redis refused the write (OOM); raise maxmemory")
	errTooLong  = errors.New("the journal must be compacted first")
)

// A compaction replaces the start of a journal with a snapshot.
type compaction struct {
	key              string
	frames, snapshot []byte
}

// catchUp brings the entry up to the moment before the batch's own frame.
func (k *keyBatch) catchUp(reply any, now int64) (err error) {
	algorithm := k.calls[0].Op.Namespace.Algorithm
	switch reply := reply.(type) {
	case nil:
		k.entry = backend.Entry{}
		return nil
	case int64:
		k.entry.Source = backend.Source{Size: len(k.snapshot)}
		return nil
	case []any:
		if len(reply) == 1 {
			if end, ok := reply[0].(string); ok {
				return k.entry.Replay(algorithm, backend.SkipFrame([]byte(end)))
			}
		}
	case string:
		if reply == "" {
			return backend.ErrDamaged
		}
		value := []byte(reply)
		if rest, _ := backend.SkipTombstone(value, now); rest == nil {
			return backend.ErrDeleting // Redis expires it with its lease
		}
		if k.entry, err = backend.Decode(algorithm, value); err == nil && len(value) >= largestJournal && k.written > 0 {
			return errTooLong
		}
		return err
	}
	return errBadReply
}

// An upkeep is what a key needs after its ops.
type upkeep struct {
	compaction *compaction
	urgent     bool
	extendTo   time.Duration // unless 0, the life of a key that would expire sooner
}

// decide works out the outcomes. It leaves the entry as Redis now has it.
func (k *keyBatch) decide(reply any, stamp string, outs []backend.Outcome) (u upkeep, err error) {
	defer recoverAlgorithm(&err) // the op stays in the journal, so this key is lost until it is reset
	algorithm, e, now := k.calls[0].Op.Namespace.Algorithm, &k.entry, backend.StampTime([]byte(stamp))
	if err := k.catchUp(reply, now); err != nil {
		if value, _ := reply.(string); errors.Is(err, errTooLong) {
			u.compaction = &compaction{k.key, []byte(value), e.Encode()}
		}
		return u, err
	}
	source, lifeBefore := e.Source, time.Duration(0)
	source.ReadAt = now
	if k.noMemory {
		k.decideUnwritten(now, outs)
		e.Source = backend.Source{ReadAt: now}
		return u, nil
	}
	if k.written > 0 {
		lifeBefore = e.SharedLife(algorithm, now)
	}

	for i, c := range k.calls {
		at := now
		if c.AsOf != 0 {
			at = c.AsOf - c.AsOf%1000 // as its stamp has it
		}
		e.Apply(algorithm, &c.Op, at, &outs[i])
		if isWritten(c) {
			source.LastStamp = at
		}
	}
	opsBefore := source.Ops
	source.Ops, source.Size = source.Ops+k.written, source.Size+len(k.frames)
	e.Source = source
	if k.written == 0 {
		return u, nil
	}

	every := compactShortEvery
	if source.Size >= longValue && e.HasLog() {
		every = compactLongEvery
	}
	if source.Ops/every > opsBefore/every && opsBefore > 0 || opsBefore >= neglected {
		u.compaction, u.urgent = &compaction{k.key, []byte(stamp + k.frames), e.Encode()}, opsBefore >= neglected && k.written == 1
	}
	if life := e.SharedLife(algorithm, now); life > k.extends.after(lifeBefore) {
		u.extendTo = life
	}
	return u, nil
}

// recoverAlgorithm keeps a user's algorithm from ending the process on a goroutine of ours.
func recoverAlgorithm(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%w: its algorithm panicked: %v; Reset clears it", backend.ErrCorrupt, p)
	}
}

// decideUnwritten answers the ops that needed no write: peeks, and takes that are denied.
func (k *keyBatch) decideUnwritten(now int64, outs []backend.Outcome) {
	for i, c := range k.calls {
		op := c.Op
		if op.Verb == backend.Take {
			op.Verb = backend.Peek
		}
		if op.Verb == backend.Peek {
			k.entry.Apply(op.Namespace.Algorithm, &op, now, &outs[i])
		}
		if isWritten(c) && outs[i].RetryAfter == 0 {
			outs[i].Err = errNoMemory
		}
	}
}

// replay answers a batch's calls, after any upkeep that cannot wait.
func (sv *server) replay(k *keyBatch, reply any, stamp string, now int64) {
	var usual [1]backend.Outcome
	outs := usual[:]
	if len(k.calls) > 1 {
		outs = make([]backend.Outcome, len(k.calls))
	}
	u, err := k.decide(reply, stamp, outs)
	if u.compaction != nil && !u.urgent {
		sv.batcher.AddLater(job{compaction: u.compaction})
	}
	switch {
	case errors.Is(err, backend.ErrDeleting), errors.Is(err, errTooLong):
		sv.resubmit(k, time.Millisecond)
	case err != nil:
		k.fail(err)
	case u.urgent || u.extendTo > 0:
		k.calls[0].Remember(&k.entry, now)
		kept := &keyBatch{key: k.key, calls: slices.Clone(k.calls)}
		go sv.keepUp(kept, u, slices.Clone(outs)) // the rest of the round trip should not wait for another
	default:
		k.calls[0].Remember(&k.entry, now)
		k.finish(outs)
	}
}

func (sv *server) keepUp(k *keyBatch, u upkeep, outs []backend.Outcome) {
	var calls []*scriptCall
	if u.urgent {
		calls = append(calls, compactCall([]*compaction{u.compaction}))
	}
	if u.extendTo > 0 {
		calls = append(calls, onKey(extendScript, k.key, backend.TTL(u.extendTo).Milliseconds()))
	}
	send(context.Background(), sv.client(), nil, calls...)
	if err := calls[len(calls)-1].reply.Err(); err != nil && u.extendTo > 0 {
		k.fail(err)
		return
	}
	k.finish(outs)
}

func (k *keyBatch) finish(outs []backend.Outcome) {
	for i, c := range k.calls {
		if err := outs[i].Err; err != nil && errors.Is(err, errNoMemory) {
			c.NotWritten()
			c.Refused(err)
		} else {
			c.Finish(&outs[i])
		}
	}
}

func (k *keyBatch) fail(err error) {
	for _, c := range k.calls {
		c.Fail(err)
	}
}
