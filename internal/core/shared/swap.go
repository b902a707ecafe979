package shared

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/clock"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// A batch is given up as contended only after so many lost races, however far the server is.
const minLostRaces = 8

var errLostRace = errors.New("another process wrote first")

// swap is the driver for any storage: it loads the batch's one key, applies the requests,
// and stores the result unless another process came first.
func (b *batch) swap(s *Server) error {
	var contended time.Duration
	for losses := 0; ; losses++ {
		began := time.Now()
		switch err := b.swapOnce(s); {
		case err == nil:
			// The winner stands back. If the losers did, the longest waiting would lose most.
			b.pause = min(2*contended, b.queue.timeout/4, 100*time.Millisecond)
			return nil
		case !errors.Is(err, errLostRace):
			return err
		case losses >= minLostRaces && contended >= b.queue.timeout:
			return backend.ErrContended
		}
		time.Sleep(rand.N(max(time.Since(began)/4, min(contended/8, time.Millisecond), 20*time.Microsecond))) // to fall out of step
		contended += time.Since(began)
	}
}

func (b *batch) swapOnce(s *Server) error {
	ctx, it := b.attempt, &b.items[0]
	prev, err := s.Storage.Load(ctx, it.key.name)
	if err != nil {
		return err
	}
	Heard(ctx)
	it.load(prev.Value, b.swapTime())
	for i := range b.requests {
		b.apply(&b.requests[i])
	}
	value, life := it.encode()
	if value == nil {
		return nil
	}
	if !s.BeginsWrites && !BeginWrite(ctx) {
		return errTimeout
	}
	s.idle.track(it.key.name, it.at, life)
	wrote, err := s.Storage.Store(ctx, it.key.name, prev, value, backend.TTL(life))
	if err != nil || wrote {
		return err
	}
	ctx.writeFailed()
	Heard(ctx)
	return errLostRace
}

// swapTime is by the clock that the storage's users share: the journal's, or else the wall clock.
func (b *batch) swapTime() int64 {
	if b.queue.server.Journal != nil {
		return b.queue.engine.clock.at(clock.Now())
	}
	return time.Now().UnixNano()
}

// delete is the driver for resets, which must work on a value that cannot be loaded. It leaves a
// tombstone alone: the janitor's delete would remove whatever was written in its absence.
func (b *batch) delete(s *Server) error {
	it := &b.items[0]
	if s.idle != nil {
		prev, _ := s.Storage.Load(b.attempt, it.key.name) // the delete meets any error again
		if _, err := entry.SkipTombstone(prev.Value, b.swapTime()); errors.Is(err, entry.ErrDeleting) {
			return nil
		}
	}
	if !BeginWrite(b.attempt) {
		return errTimeout
	}
	return s.Storage.Delete(b.attempt, it.key.name)
}
