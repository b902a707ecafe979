package backend

import (
	"errors"
	"log/slog"
	"sync"
	"time"
)

// LogSparingly is the default OnError of the limiter with that name.
func LogSparingly(name string) func(error) {
	var mu sync.Mutex
	var last time.Time
	var skipped int
	return func(err error) {
		mu.Lock()
		if time.Since(last) < time.Second && !errors.Is(err, ErrUnwritten) { // which is said only once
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
