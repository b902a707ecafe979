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
			m := &merger{w, outer}
			defer m.merge() // for an ErrorHandler that writes nothing
			w = m
		}
		proxy.ServeHTTP(w, r)
	})
}

// A merger holds the outer limit's headers back until the final status is written.
type merger struct {
	http.ResponseWriter
	outer http.Header // nil once merged
}

func (m *merger) merge() {
	if m.outer != nil {
		web.RestoreLimits(m.Header(), m.outer)
		m.outer = nil
	}
}

func (m *merger) WriteHeader(status int) {
	if status >= http.StatusOK {
		m.merge()
	}
	m.ResponseWriter.WriteHeader(status)
}

func (m *merger) Write(p []byte) (int, error) {
	m.merge()
	return m.ResponseWriter.Write(p)
}

// Unwrap lets [http.ResponseController] flush, hijack and set deadlines.
func (m *merger) Unwrap() http.ResponseWriter { return m.ResponseWriter }
