package service

import (
	"context"
	"sync/atomic"
	"time"
)

// inFlight counts work that a shutdown is to wait for. Unlike a WaitGroup, it
// may be added to during the wait, and the wait can be given up.
type inFlight struct{ n atomic.Int64 }

func (f *inFlight) begin() { f.n.Add(1) }
func (f *inFlight) end()   { f.n.Add(-1) }

func (f *inFlight) wait(ctx context.Context) error {
	for f.n.Load() > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
