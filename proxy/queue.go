package proxy

import (
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter/httplimit"
	"github.com/ratelimiter/ratelimiter/internal/pace"
)

const (
	maxWait    = 30 * time.Second
	maxWaiting = 4096
)

// newQueue returns middleware whose handlers all share one rate and one queue.
func newQueue(caller string, rate float64) func(http.Handler) http.Handler {
	return httplimit.New(pace.New(caller, rate), httplimit.Options{
		Key:        httplimit.Global,
		MaxWait:    maxWait,
		MaxWaiting: int(max(1, min(rate*maxWait.Seconds(), maxWaiting))),
		// Even spacing always has 0 of 1 remaining, which would hide the backend's own figures.
		Headers: httplimit.NoHeaders,
	}).Handler
}
