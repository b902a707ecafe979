package service

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

func (s *service) adminHandler() http.Handler {
	guarded := http.NewServeMux()
	s.handleAPI(guarded)

	mux := s.probeHandler()
	mux.Handle("/", s.authorize(guarded))
	return mux
}

// authorize keeps out those without the token, and web pages: a browser marks the
// requests that a page has it make, and one whose own name has been pointed at
// loopback still sends that name as the host.
func (s *service) authorize(next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(s.Token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got, site := sha256.Sum256([]byte(token)), r.Header.Get("Sec-Fetch-Site")
		switch {
		case r.Header.Get("Origin") != "" || site != "" && site != "none":
			writeJSON(w, http.StatusForbidden, errorResponse{"web pages may not call this API"})
		case s.Token == "" && !isLoopback(r.Host):
			writeJSON(w, http.StatusForbidden, errorResponse{"without a token, the host must be localhost or a loopback address"})
		case s.Token != "" && (!strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1):
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, errorResponse{"send the token as Authorization: Bearer TOKEN"})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopback(hostport string) bool {
	host := web.Host(hostport)
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || host == "localhost"
}
