package upstream

import (
	"net/http"
	"net/http/httputil"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// MergeLimits keeps proxy from doubling the limit headers that a limiter has
// already set: of each family, the client gets the set with less remaining.
// A protocol upgrade carries only the backend's.
func MergeLimits(proxy *httputil.ReverseProxy) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if outer := web.ExtractLimits(w.Header()); outer != nil {
			// An upgrade copies the backend's headers after its status has been seen.
			merge := func(status int) {
				if status != http.StatusSwitchingProtocols {
					web.RestoreLimits(w.Header(), outer)
				}
			}
			watched := web.WatchStatus(w, http.StatusOK, merge)
			defer watched.Begin() // for an ErrorHandler that writes nothing
			proxy.ServeHTTP(watched, r)
			return
		}
		proxy.ServeHTTP(w, r)
	})
}
