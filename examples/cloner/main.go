// Cloner keys a hand-written limiter: each key gets its own clone.
package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// backoff doubles the pause after each call that it allows. A clone is called by
// one goroutine at a time, so it needs no lock.
type backoff struct {
	Pause time.Duration
	Next  time.Time
}

func (b *backoff) Allow() bool {
	if time.Now().Before(b.Next) {
		return false
	}
	b.Next = time.Now().Add(b.Pause)
	b.Pause *= 2
	return true
}

func (b *backoff) Clone() ratelimiter.Limiter { return &backoff{Pause: b.Pause} }

// These two let Redis, memcached or any other storage hold a clone. Memory does not need them.

func (b *backoff) MarshalBinary() ([]byte, error) { return json.Marshal(b) }

func (b *backoff) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, b) }

func main() {
	// A key that has been idle for an hour starts again with a new clone.
	alerts := ratelimiter.NewBucketLimiter(&backoff{Pause: time.Minute}, time.Hour, ratelimiter.NewInMemoryStorage())
	defer alerts.Close()

	for _, alert := range []string{"disk full", "disk full", "queue stuck"} {
		fmt.Println(alert, "is sent:", alerts.GetOrAdd(alert).Allow())
	}
}
