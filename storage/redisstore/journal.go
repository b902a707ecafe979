package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// compactEvery is how many ops a journal gains between compactions. Only the caller
// whose op lands on a multiple compacts; if all who found it long did, most would lose.
const compactEvery = 8

// A compaction usually goes with the next batch, which never comes for a process that
// exits. So a lone caller that finds this many ops compacts before it is answered.
const neglected = 8 * compactEvery

var errBadReply = errors.New("redisstore: the reply is not what the script returns")

// A keyBatch is all that one round trip asks of one key. Its ops share a stamp.
type keyBatch struct {
	key     string
	calls   []*remote.Call
	ops     []byte // those that are written; framed by seal
	written int
	horizon time.Duration // how long the key must live at least
	debt    time.Duration // and how much longer than it would have, to pay off settlements
}

// A compaction replaces the start of a journal with a snapshot.
type compaction struct {
	key             string
	start, snapshot []byte
}

func (k *keyBatch) add(c *remote.Call) {
	k.calls = append(k.calls, c)
	op := &c.Op
	if op.Verb == backend.Peek || op.Cost == 0 {
		return
	}
	if k.ops == nil {
		k.ops = make([]byte, 0, 32)
	}
	k.ops = backend.AppendOp(k.ops, op)
	k.written++

	// Redis is told how long the key must live before the answer is known. Where
	// that proves too short, replay extends it.
	const slack = 100 * time.Millisecond
	if op.Verb == backend.Block {
		k.horizon = max(k.horizon, backend.SaturatingAdd(slack, op.Cost))
		return
	}
	horizon := backend.Horizon(op.Namespace.Algorithm, op.Quota.Quota, 0)
	k.horizon = max(k.horizon, backend.SaturatingAdd(slack+horizon/1024, horizon))
	if op.Verb == backend.Settle && op.Cost > 0 {
		k.debt = backend.SaturatingAdd(k.debt, max(backend.Horizon(op.Namespace.Algorithm, op.Quota.Quota, op.Cost)-horizon, 0))
	}
}

func (k *keyBatch) seal() []byte {
	if k.written > 0 {
		k.ops = backend.AppendFrame(make([]byte, 0, len(k.ops)+8), k.ops)
	}
	return k.ops
}

func (k *keyBatch) fail(err error) {
	for _, c := range k.calls {
		c.Fail(err)
	}
}

func (k *keyBatch) finish(outs []backend.Outcome) {
	for i, c := range k.calls {
		c.Finish(outs[i])
	}
}

func (k *keyBatch) notWritten() {
	for _, c := range k.calls {
		c.NotWritten()
	}
}

// A replayed is what a keyBatch came to.
type replayed struct {
	outs       []backend.Outcome // nil if the journal was too long to take the ops
	compaction *compaction       // if one is due
	earlierOps int
	life       time.Duration // of the use that was charged, if that is worth checking
}

// read replays the value that the script found, and then the batch.
func (k *keyBatch) read(found string, exists bool, stamp []byte) (r replayed, err error) {
	defer func() {
		if p := recover(); p != nil { // the op stays in the journal, so this key is lost until it is reset
			err = fmt.Errorf("%w: its algorithm panicked: %v; Reset clears it", backend.ErrCorrupt, p)
		}
	}()
	if len(stamp) != backend.StampSize {
		return r, errBadReply
	}
	algorithm, value, now := k.calls[0].Op.Namespace.Algorithm, []byte(found), backend.StampTime(stamp)
	if rest, err := backend.SkipTombstone(value, now); len(rest) < len(value) {
		return r, cmp.Or(err, backend.ErrDeleting) // Redis expires it with its lease
	}
	e, earlierOps, err := backend.Decode(algorithm, value)
	switch {
	case exists && found == "":
		return r, backend.ErrDamaged
	case err != nil:
		return r, err
	case !exists:
		value = []byte(backend.Blank)
	case len(value) >= largestJournal && k.written > 0:
		return replayed{compaction: &compaction{k.key, value, e.Encode()}}, nil
	}

	r = replayed{outs: make([]backend.Outcome, len(k.calls)), earlierOps: earlierOps}
	compact := (earlierOps+k.written)/compactEvery > earlierOps/compactEvery
	for i, c := range k.calls {
		changed := e.Apply(algorithm, &c.Op, now, &r.outs[i])
		// Checking again at a compaction makes up for a caller that died before it got here.
		if u := e.Find(c.Op.Quota); u != nil && (changed || compact) {
			r.life = max(r.life, u.Life(algorithm, now))
		}
	}
	if compact {
		r.compaction = &compaction{k.key, slices.Concat(value, stamp, k.ops), e.Encode()}
	}
	return r, nil
}

// replay answers a batch's calls, after any upkeep that cannot wait.
func (s *Storage) replay(k *keyBatch, found string, exists bool, stamp []byte) {
	r, err := k.read(found, exists, stamp)
	compactNow := r.compaction != nil && r.earlierOps >= neglected && k.written == 1
	expiresEarly := r.life > backend.SaturatingAdd(k.horizon, k.debt)
	if r.compaction != nil && !compactNow {
		s.batcher.AddLater(job{compaction: r.compaction})
	}
	switch {
	case errors.Is(err, backend.ErrDeleting):
		time.AfterFunc(time.Millisecond, func() { s.resubmit(k) })
	case err != nil:
		k.fail(err)
	case r.outs == nil:
		s.resubmit(k)
	case !compactNow && !expiresEarly:
		k.finish(r.outs)
	default:
		go func() { // the rest of the round trip should not wait for another
			err := k.calls[len(k.calls)-1].Guard(func(ctx context.Context) error {
				if compactNow {
					s.roundTrip(ctx, &serverBatch{compactions: []*compaction{r.compaction}}, 1)
				}
				if !expiresEarly {
					return nil
				}
				return s.extend(ctx, k.key, backend.TTL(r.life))
			})
			if err != nil {
				k.fail(err)
			} else {
				k.finish(r.outs)
			}
		}()
	}
}

func (s *Storage) extend(ctx context.Context, key string, ttl time.Duration) error {
	if ttl == 0 {
		return s.client.Persist(ctx, key).Err()
	}
	return s.client.Do(ctx, "pexpire", key, ttl.Milliseconds(), "gt").Err()
}

// resubmit is for a batch of which nothing was written.
func (s *Storage) resubmit(k *keyBatch) {
	now := time.Now()
	for _, c := range k.calls {
		c.LostRace()
		if now.Before(c.Deadline) {
			s.submit(c)
		}
	}
}
