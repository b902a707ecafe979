package remote

import (
	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A semaphore keeps no more takes of one allowance in flight than the allowance is known to
// have room for. The others wait until those have been answered. So a burst writes no
// denials, and nobody in this process is denied for a charge that is then refunded.
type semaphore struct {
	holders     int
	held        int64 // their costs
	provisional int   // those of them that another limit may yet refuse
	refunds     int   // counts those that it did

	released chan struct{} // closed after so many more releases; nil if nobody waits
	awaited  int
}

// allowanceID tells apart the periods of a key.
func allowanceID(hash uint64, op *backend.Op) uint64 {
	return hash ^ uint64(op.Quota.Per)*0x9e3779b97f4a7c15
}

func (s *shard) holdLocked(id uint64, cost int64, provisional bool) *semaphore {
	sem := s.semaphores[id]
	if sem == nil {
		sem = new(semaphore)
		if s.semaphores == nil {
			s.semaphores = map[uint64]*semaphore{}
		}
		s.semaphores[id] = sem
	}
	sem.holders++
	sem.held += cost // a sum that wraps around is put right by the release
	if provisional {
		sem.provisional++
	}
	return sem
}

func (s *shard) releaseLocked(id uint64, sem *semaphore, cost int64, provisional bool) {
	sem.holders--
	sem.held -= cost
	if provisional {
		sem.provisional--
	}
	sem.awaited--
	if sem.released != nil && (sem.awaited <= 0 || sem.holders == 0) {
		close(sem.released)
		sem.released = nil
	}
	if sem.holders == 0 {
		delete(s.semaphores, id)
	}
}

// nextRound returns a channel that is closed when as many have left as now hold the semaphore.
func (sem *semaphore) nextRound() <-chan struct{} {
	if sem.released == nil {
		sem.released, sem.awaited = make(chan struct{}), sem.holders
	}
	return sem.released
}
