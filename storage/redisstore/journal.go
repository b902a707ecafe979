package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/decide"
	"github.com/ratelimiter/ratelimiter/internal/remote"
)

// foldEvery is how many ops a journal gains between folds. Only the caller whose
// op lands on a multiple folds; if all who found it long did, most would lose.
const foldEvery = 8

var errBadReply = errors.New("redisstore: the reply is not what the script returns")

// A turn is all that one batch asks of one key. Its ops share a stamp.
type turn struct {
	key     string
	calls   []*remote.Call
	ops     []byte // those that are written; framed by seal
	written int
	horizon time.Duration // how long the key must live at least
}

// A fold replaces the start of a journal with a snapshot.
type fold struct {
	key             string
	start, snapshot []byte
}

func (t *turn) add(c *remote.Call) {
	t.calls = append(t.calls, c)
	if c.Op.Verb == decide.Look || c.Op.Cost == 0 {
		return
	}
	if t.ops == nil {
		t.ops = make([]byte, 0, 32)
	}
	t.ops = decide.AppendOp(t.ops, &c.Op)
	t.written++
	t.horizon = max(t.horizon, horizon(c))
}

func (t *turn) seal() []byte {
	if t.written > 0 {
		t.ops = decide.AppendFrame(make([]byte, 0, len(t.ops)+8), t.ops)
	}
	return t.ops
}

func (t *turn) fail(err error) {
	for _, c := range t.calls {
		c.Finish(decide.Outcome{}, err)
	}
}

// horizon bounds how long the key can matter after c, short of debt. Redis is
// told before the answer is known; replay mends a bound that proves too short.
func horizon(c *remote.Call) time.Duration {
	const slack = 100 * time.Millisecond
	if c.Op.Verb == decide.Block {
		return decide.Later(slack, time.Duration(c.Op.Cost))
	}
	refill := decide.Refill(c.Op.Quota)
	switch c.Algorithm.(type) {
	case algorithms.TokenBucket, algorithms.FixedWindow, algorithms.SlidingWindowLog:
		return decide.Later(slack+refill/1024, refill)
	}
	return decide.Later(decide.Later(10*slack, refill), refill)
}

// replay answers a turn's calls from the value that the script found.
func (s *Storage) replay(ctx context.Context, t *turn, found string, exists bool, stamp []byte) {
	algorithm, value := t.calls[0].Algorithm, []byte(found)
	e, replayed, err := decide.Decode(algorithm, value)
	switch {
	case len(stamp) != decide.StampSize:
		err = errBadReply
	case exists && found == "":
		err = decide.ErrDamaged
	case !exists:
		value = []byte(decide.Blank)
	}
	if err != nil {
		t.fail(err)
		return
	}
	if len(value) >= largestJournal && t.written > 0 {
		s.batcher.AddLater(job{fold: &fold{t.key, value, e.Encode()}})
		s.resubmit(t)
		return
	}

	now, changed := decide.StampTime(stamp), false
	outs := make([]decide.Outcome, len(t.calls))
	for i, c := range t.calls {
		changed = e.Apply(algorithm, &c.Op, now, &outs[i]) || changed
	}
	folding := (replayed+t.written)/foldEvery > replayed/foldEvery
	if folding {
		s.batcher.AddLater(job{fold: &fold{t.key, slices.Concat(value, stamp, t.ops), e.Encode()}})
	}
	// Looking again at a fold makes up for a caller that died before it got here.
	if changed || folding {
		e.BlockedUntil = 0 // a block's horizon was exact
		if life := e.Life(algorithm, now); life > t.horizon {
			err = s.extend(ctx, t.key, decide.TTL(life))
		}
	}
	for i, c := range t.calls {
		c.Finish(outs[i], err)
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
