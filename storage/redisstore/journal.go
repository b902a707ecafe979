package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/backend"
	"github.com/ratelimiter/ratelimiter/internal/backend/remote"
)

// foldEvery is how many ops a journal gains between folds. Only the caller whose
// op lands on a multiple folds; if all who found it long did, most would lose.
const foldEvery = 8

// A fold usually goes with the next batch, which never comes for a process that
// exits. So a lone caller that finds this many ops folds before it is answered.
const neglected = 8 * foldEvery

var errBadReply = errors.New("redisstore: the reply is not what the script returns")

// A turn is all that one batch asks of one key. Its ops share a stamp.
type turn struct {
	key     string
	calls   []*remote.Call
	ops     []byte // those that are written; framed by seal
	written int
	horizon time.Duration // how long the key must live at least
	debt    time.Duration // and how much longer than it would have, to pay off settlements
}

// A fold replaces the start of a journal with a snapshot.
type fold struct {
	key             string
	start, snapshot []byte
}

func (t *turn) add(c *remote.Call) {
	t.calls = append(t.calls, c)
	if c.Op.Verb == backend.Look || c.Op.Cost == 0 {
		return
	}
	if t.ops == nil {
		t.ops = make([]byte, 0, 32)
	}
	t.ops = backend.AppendOp(t.ops, &c.Op)
	t.written++
	t.horizon = max(t.horizon, horizon(c))
	if _, repays := c.Algorithm.(algorithms.TokenBucket); repays && c.Op.Verb == backend.Settle && c.Op.Cost > 0 {
		owed := algorithms.Quota{Limit: c.Op.Quota.Limit, Per: c.Op.Quota.Per, Burst: int(c.Op.Cost)}
		t.debt = backend.Later(t.debt, backend.Refill(owed))
	}
}

func (t *turn) seal() []byte {
	if t.written > 0 {
		t.ops = backend.AppendFrame(make([]byte, 0, len(t.ops)+8), t.ops)
	}
	return t.ops
}

func (t *turn) fail(err error) { t.finish(make([]backend.Outcome, len(t.calls)), err) }

func (t *turn) finish(outs []backend.Outcome, err error) {
	for i, c := range t.calls {
		c.Finish(outs[i], err)
	}
}

// horizon bounds how long the key can matter after c, short of debt. Redis is
// told before the answer is known. Where a changed quota or a user's algorithm
// proves it too short, replay mends it.
func horizon(c *remote.Call) time.Duration {
	const slack = 100 * time.Millisecond
	if c.Op.Verb == backend.Block {
		return backend.Later(slack, time.Duration(c.Op.Cost))
	}
	refill := backend.Refill(c.Op.Quota)
	switch c.Algorithm.(type) {
	case algorithms.TokenBucket, algorithms.FixedWindow, algorithms.SlidingWindowLog:
		return backend.Later(slack+refill/1024, refill)
	}
	return backend.Later(backend.Later(10*slack, refill), refill)
}

// A reading is what a turn came to.
type reading struct {
	outs     []backend.Outcome // nil if the journal was too long to take the turn
	fold     *fold             // if one is due
	replayed int
	life     time.Duration // of the state, if that is worth checking
}

// read replays the value that the script found, and then the turn.
func (t *turn) read(found string, exists bool, stamp []byte) (r reading, err error) {
	defer func() {
		if p := recover(); p != nil { // the op stays in the journal, so this key is lost until it is reset
			err = fmt.Errorf("%w: its algorithm panicked: %v; Reset clears it", backend.ErrCorrupt, p)
		}
	}()
	algorithm, value := t.calls[0].Algorithm, []byte(found)
	e, replayed, err := backend.Decode(algorithm, value)
	switch {
	case len(stamp) != backend.StampSize:
		return r, errBadReply
	case exists && found == "":
		return r, backend.ErrDamaged
	case err != nil:
		return r, err
	case !exists:
		value = []byte(backend.Blank)
	case len(value) >= largestJournal && t.written > 0:
		return reading{fold: &fold{t.key, value, e.Encode()}}, nil
	}

	now, changed := backend.StampTime(stamp), false
	r = reading{outs: make([]backend.Outcome, len(t.calls)), replayed: replayed}
	for i, c := range t.calls {
		changed = e.Apply(algorithm, &c.Op, now, &r.outs[i]) || changed
	}
	if (replayed+t.written)/foldEvery > replayed/foldEvery {
		r.fold = &fold{t.key, slices.Concat(value, stamp, t.ops), e.Encode()}
	}
	// Looking again at a fold makes up for a caller that died before it got here.
	if changed || r.fold != nil {
		e.BlockedUntil = 0 // a block's horizon was exact
		r.life = e.Life(algorithm, now)
	}
	return r, nil
}

// replay answers a turn's calls, after any upkeep that cannot wait.
func (s *Storage) replay(t *turn, found string, exists bool, stamp []byte) {
	r, err := t.read(found, exists, stamp)
	foldNow := r.fold != nil && r.replayed >= neglected && t.written == 1
	expiresEarly := r.life > backend.Later(t.horizon, t.debt)
	if r.fold != nil && !foldNow {
		s.batcher.AddLater(job{fold: r.fold})
	}
	switch {
	case err != nil:
		t.fail(err)
	case r.outs == nil:
		s.resubmit(t)
	case !foldNow && !expiresEarly:
		t.finish(r.outs, nil)
	default:
		go func() { // the rest of the batch should not wait for this round trip
			t.finish(r.outs, t.calls[len(t.calls)-1].Guard(func(ctx context.Context) error {
				if foldNow {
					s.travel(ctx, &trip{folds: []*fold{r.fold}}, 1)
				}
				if !expiresEarly {
					return nil
				}
				return s.extend(ctx, t.key, backend.TTL(r.life))
			}))
		}()
	}
}

func (s *Storage) extend(ctx context.Context, key string, ttl time.Duration) error {
	if ttl == 0 {
		return s.client.Persist(ctx, key).Err()
	}
	return s.client.Do(ctx, "pexpire", key, ttl.Milliseconds(), "gt").Err()
}

// resubmit is for a turn of which nothing was written.
func (s *Storage) resubmit(t *turn) {
	now := time.Now()
	for _, c := range t.calls {
		if now.Before(c.Deadline) {
			s.submit(c)
		}
	}
}
