package upstream

import (
	"math"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
)

// families are the sets of headers that describe one limit, and so must come
// from one source. The first of each says how much remains.
var families = [...][]string{
	{"Ratelimit-Remaining", "Ratelimit-Limit", "Ratelimit-Reset"},
	{"Ratelimit", "Ratelimit-Policy"},
	{"X-Ratelimit-Remaining", "X-Ratelimit-Limit", "X-Ratelimit-Reset", "X-Ratelimit-Used", "X-Ratelimit-Resource"},
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Limit", "X-Rate-Limit-Reset", "X-Rate-Limit-Duration",
		"X-Rate-Limit-Request-Forwarded-For", "X-Rate-Limit-Request-Remote-Addr"},
}

// MergeLimits keeps proxy from doubling the limit headers that a limiter has
// already set: of each family, the client gets the set with less remaining.
// A protocol upgrade carries only the backend's.
func MergeLimits(proxy *httputil.ReverseProxy) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if outer := extractLimits(w.Header()); outer != nil {
			m := &merger{w, outer}
			defer m.merge() // for an ErrorHandler that writes nothing
			w = m
		}
		proxy.ServeHTTP(w, r)
	})
}

// extractLimits moves the limit headers out of h. It returns nil if there are none.
func extractLimits(h http.Header) (limits http.Header) {
	for _, family := range families {
		for _, name := range family {
			if values, ok := h[name]; ok {
				if limits == nil {
					limits = http.Header{}
				}
				limits[name] = values
				delete(h, name)
			}
		}
	}
	return limits
}

// A merger holds the outer limit's headers back until the final status is written.
type merger struct {
	http.ResponseWriter
	outer http.Header // nil once merged
}

func (m *merger) merge() {
	if m.outer == nil {
		return
	}
	h := m.Header()
	for _, family := range families {
		if !hasAny(m.outer, family) || remaining(h, family) < remaining(m.outer, family) {
			continue
		}
		for _, name := range family {
			if delete(h, name); m.outer[name] != nil {
				h[name] = m.outer[name]
			}
		}
	}
	m.outer = nil
}

func hasAny(h http.Header, family []string) bool {
	return slices.ContainsFunc(family, func(name string) bool { return h[name] != nil })
}

// remaining is the least that a family reports, as a number or as the r
// parameters of a RateLimit list. Where it says nothing, there is no bound.
func remaining(h http.Header, family []string) uint64 {
	least := uint64(math.MaxUint64)
	for _, line := range h[family[0]] {
		for field := range strings.FieldsFuncSeq(line, func(c rune) bool { return c == ',' || c == ';' || c == ' ' }) {
			if n, err := strconv.ParseUint(strings.TrimPrefix(field, "r="), 10, 64); err == nil {
				least = min(least, n)
			}
		}
	}
	return least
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
