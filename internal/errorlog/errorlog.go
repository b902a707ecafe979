// Package errorlog logs the errors of a limiter that has no OnError.
package errorlog

import (
	"errors"
	"log/slog"
	"sync"
	"time"
)

// New returns an OnError for the named limiter, which logs at most one line a second.
// Errors that match always are logged all the same.
func New(name string, always error) func(error) {
	var mu sync.Mutex
	var last time.Time
	var skipped int
	return func(err error) {
		mu.Lock()
		if time.Since(last) < time.Second && !errors.Is(err, always) {
			skipped++
			mu.Unlock()
			return
		}
		more := skipped
		last, skipped = time.Now(), 0
		mu.Unlock()
		slog.Error("rate limiter storage trouble", "limiter", name, "error", err, "unlogged", more)
	}
}
