package remote

import (
	"time"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A gate keeps no more takes of one allowance in flight than it is known to have
// room for. The others wait here to learn how those fared. So a burst writes no
// denials, and nobody in this process is denied for a charge that is then refunded.
type gate struct {
	holders     int
	held        int64 // their costs
	provisional int   // those of them that another limit may yet refuse
	refunds     int   // counts those that it did

	released chan struct{} // closed after so many more releases; nil if nobody waits
	awaited  int
}

// gateID tells apart the periods of a key.
func gateID(hash uint64, op *backend.Op) uint64 {
	return hash ^ uint64(op.Quota.Per)*0x9e3779b97f4a7c15
}

func (s *shard) holdLocked(id uint64, cost int64, provisional bool) *gate {
	g := s.gates[id]
	if g == nil {
		if n := len(s.spare); n > 0 {
			g, s.spare = s.spare[n-1], s.spare[:n-1]
		} else {
			g = new(gate)
		}
		if s.gates == nil {
			s.gates = map[uint64]*gate{}
		}
		s.gates[id] = g
	}
	g.holders++
	g.held += cost // a sum that wraps around is put right by the release
	if provisional {
		g.provisional++
	}
	return g
}

const spareGates = 16

func (s *shard) releaseLocked(id uint64, g *gate, cost int64, provisional bool) {
	g.holders--
	g.held -= cost
	if provisional {
		g.provisional--
	}
	if g.awaited--; g.released != nil && (g.awaited <= 0 || g.holders == 0) {
		close(g.released)
		g.released = nil
	}
	if g.holders == 0 {
		delete(s.gates, id)
		if len(s.spare) < spareGates {
			s.spare = append(s.spare, g)
		}
	}
}

// nextRound returns a channel that is closed when as many have left as now hold the gate.
func (g *gate) nextRound() <-chan struct{} {
	if g.released == nil {
		g.released, g.awaited = make(chan struct{}), g.holders
	}
	return g.released
}

// A key is hammered while it is refused so many times in a second. It is then refused
// from memory, for no longer than maxStaleness after the storage was asked.
const (
	hammeredRefusals = 20
	maxStaleness     = 100 * time.Millisecond
	refusalSlots     = 64 // in each shard
)

// refusals follows one allowance that is being refused. Of two that want the same
// slot, the busier keeps it.
type refusals struct {
	id           uint64
	count        int
	since        int64 // the start of the second that count is for
	wasHammered  bool  // in the second before
	confirmedAt  int64 // when the storage was last asked, and refused
	refreshingAt int64 // when a caller was last sent to ask again
}

func (s *shard) refusalsLocked(id uint64) *refusals {
	if s.refusals == nil {
		s.refusals = new([refusalSlots]refusals)
	}
	return &s.refusals[id>>32%refusalSlots]
}

func (f *refusals) add(now int64) {
	if age := time.Duration(now - f.since); age > time.Second {
		f.wasHammered = f.count >= hammeredRefusals && age < 2*time.Second
		f.count, f.since = 0, now
	}
	f.count++
}

// confirm notes a denial by the storage, which was asked at the given time.
func (f *refusals) confirm(id uint64, asked, now int64) {
	if f.id != id {
		if f.count--; f.count > 0 && time.Duration(now-f.since) < time.Second {
			return
		}
		*f = refusals{id: id, since: now}
	}
	f.add(now)
	f.confirmedAt = max(f.confirmedAt, asked)
}

// fromMemory reports whether a denial that the mirror predicts can be given without
// asking. Halfway to being stale, one caller asks while the others go on.
func (f *refusals) fromMemory(id uint64, now int64) bool {
	age := time.Duration(now - f.confirmedAt)
	if f.id != id || age >= maxStaleness || f.count < hammeredRefusals && !f.wasHammered {
		return false
	}
	if age >= maxStaleness/2 && time.Duration(now-f.refreshingAt) >= maxStaleness/2 {
		f.refreshingAt = now
		return false
	}
	f.add(now)
	return true
}
