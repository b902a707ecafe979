// Cloner keys a hand-written limiter: each key gets its own clone.
package main

import (
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// backoff doubles the pause after each call that it allows. A clone is called by
// one goroutine at a time, so it needs no lock.
type backoff struct {
	pause time.Duration
	next  time.Time
}

func (b *backoff) Allow() bool {
	if time.Now().Before(b.next) {
		return false
	}
	b.next = time.Now().Add(b.pause)
	b.pause *= 2
	return true
}

func (b *backoff) Clone() ratelimiter.Limiter { return &backoff{pause: b.pause} }

func main() {
	// A key that has been idle for an hour starts again with a new clone.
	alerts := ratelimiter.NewBucketLimiter(&backoff{pause: time.Minute}, time.Hour, ratelimiter.NewInMemoryStorage())
	defer alerts.Close()

	for _, alert := range []string{"disk full", "disk full", "queue stuck"} {
		fmt.Println(alert, "is sent:", alerts.GetOrAdd(alert).Allow())
	}
}
