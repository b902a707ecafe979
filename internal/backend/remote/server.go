package remote

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// A Server is a part of a storage that can fail by itself. The zero value is one
// that has not answered yet.
type Server struct {
	// OnProbe, unless nil, is called with the stored key of each probe while the server is down. It must not block.
	OnProbe func(key string)

	lastWrite atomic.Int64 // when it last answered a write

	// opaque says that it may be several servers behind one interface. An answer then
	// speaks only for calls that were made later, which may be queued behind it.
	opaque bool
	mu     sync.Mutex
	recent [8]struct{ sent, answered int64 }
	next   uint
}

// AnsweredWrite notes that the server has answered a write that was sent at the given time.
func (s *Server) AnsweredWrite(sent int64) {
	now := backend.Now()
	s.lastWrite.Store(now)
	if s.opaque {
		s.mu.Lock()
		defer s.mu.Unlock()
		slot := &s.recent[s.next%uint(len(s.recent))]
		slot.sent, slot.answered = sent, now
		s.next++
	}
}

// lastHeard is when the server last showed that it is working towards a call made at the given time.
func (s *Server) lastHeard(made int64) (at int64) {
	if !s.opaque {
		return s.lastWrite.Load()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, write := range s.recent {
		if write.sent <= made {
			at = max(at, write.answered)
		}
	}
	return at
}
