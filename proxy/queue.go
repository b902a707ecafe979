package proxy

import (
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/pace"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

const (
	maxWait    = 30 * time.Second
	maxWaiting = 4096
)

// newQueue returns middleware whose handlers all share one rate and one queue. Unlike
// httplimit's it counts preflights with the rest, since the rate is the backend's.
func newQueue(caller string, rate float64) func(http.Handler) http.Handler {
	bucket := pace.New(caller, rate).GetOrAdd("")
	limit := &enforce.Limit{Wait: &ratelimiter.WaitBounds{MaxWait: maxWait, MaxWaiting: int(max(1, min(rate*maxWait.Seconds(), maxWaiting)))}}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := enforce.Decide(r.Context(), []enforce.Charge{{Limit: limit, Bucket: bucket, Cost: 1}}, func() { web.WatchHangUp(r) })
			if c.Allowed() {
				next.ServeHTTP(w, r)
				return
			}
			// Even spacing always has 0 of 1 remaining, so there are no limit headers.
			refusal := &web.Answer{Result: c.Result, Err: c.Err}
			new(web.Style).Set(w.Header(), r, refusal, nil)
			web.Refuse(w, r, refusal, "")
		})
	}
}
