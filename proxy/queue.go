package proxy

import (
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/pace"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

const (
	maxWait    = 30 * time.Second
	maxWaiting = 4096
)

// newQueue returns middleware whose handlers all share one rate and one queue. Unlike
// httplimit's it counts preflights with the rest, since the rate is the backend's.
func newQueue(caller string, rate float64) func(http.Handler) http.Handler {
	wait := &ratelimiter.WaitBounds{MaxWait: maxWait, MaxWaiting: int(max(1, min(rate*maxWait.Seconds(), maxWaiting)))}
	limits, err := requestlimit.New([]requestlimit.Limit[*http.Request]{{Limiter: pace.New(caller, rate), Wait: wait}}, requestlimit.Options[*http.Request]{})
	if err != nil {
		panic(fmt.Errorf("%s: %w", caller, err))
	}
	var responder web.Responder // even spacing always has 0 of 1 remaining, so there are no limit headers
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if d := limits.Admit(web.WatchingHangUp(r), r); d.Allowed {
				next.ServeHTTP(w, r)
			} else {
				responder.Respond(w, r, &d)
			}
		})
	}
}
