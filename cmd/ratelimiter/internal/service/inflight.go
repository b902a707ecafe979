package service

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

// inFlight counts work that a shutdown is to wait for. Unlike a WaitGroup, it
// may be added to during the wait, and the wait can be given up.
type inFlight struct{ n atomic.Int64 }

func (f *inFlight) begin() { f.n.Add(1) }
func (f *inFlight) end()   { f.n.Add(-1) }

// count counts the requests that next is serving.
func (f *inFlight) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.begin()
		defer f.end()
		next.ServeHTTP(w, r)
	})
}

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
