package service

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/netip"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

func (s *service) adminHandler() http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{}))
	guarded.Handle("POST /v1/take", verb(s, s.take))
	guarded.Handle("POST /v1/peek", verb(s, peek))
	guarded.Handle("POST /v1/settle", verb(s, settle))
	guarded.Handle("POST /v1/block", verb(s, block))
	guarded.Handle("POST /v1/reset", verb(s, reset))

	mux := http.NewServeMux()
	mux.Handle("/", s.guard(guarded))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return mux
}

// guard keeps out those without the token, and web pages: a browser marks the
// requests that a page has it make, and one whose own name has been pointed at
// loopback still sends that name as the host.
func (s *service) guard(next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(s.token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got, site := sha256.Sum256([]byte(token)), r.Header.Get("Sec-Fetch-Site")
		switch {
		case r.Header.Get("Origin") != "" || site != "" && site != "none":
			reply(w, http.StatusForbidden, problem{"web pages may not call this API"})
		case s.token == "" && !isLoopback(r.Host):
			reply(w, http.StatusForbidden, problem{"without a token, the host must be localhost or a loopback address"})
		case s.token != "" && (!strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1):
			w.Header().Set("WWW-Authenticate", "Bearer")
			reply(w, http.StatusUnauthorized, problem{"send the token as Authorization: Bearer TOKEN"})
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

// A target begins the body of every call.
type target struct {
	Rule    string `json:"rule"`
	Key     string `json:"key"`
	Address string `json:"address"` // of a client that is limited by it
}

func (t target) names() target { return t }

type problem struct {
	Error string `json:"error"`
}

type done struct {
	OK bool `json:"ok"`
}

// A badCall is the caller's error.
type badCall struct{ error }

// verb makes a handler of a function from a call's body to its answer.
func verb[Call interface{ names() target }, Answer done | verdict](s *service, do func(context.Context, engine.Account, Call) (Answer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// No form can send this type, and no script without asking first.
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
			reply(w, http.StatusUnsupportedMediaType, problem{"send Content-Type: application/json"})
			return
		}
		var call Call
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxHeaderSize))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&call); err != nil {
			fail(w, badCall{fmt.Errorf("reading the body: %w", err)})
			return
		}
		if decoder.More() || call.names().Rule == "" {
			fail(w, badCall{errors.New(`the body must be one object, such as {"rule": "login", "key": "alice"}`)})
			return
		}
		account, err := s.account(call.names())
		if err != nil {
			fail(w, badCall{err})
			return
		}
		answer, err := do(r.Context(), account, call)
		if err != nil {
			fail(w, err)
			return
		}
		reply(w, http.StatusOK, answer)
	})
}

func (s *service) account(t target) (engine.Account, error) {
	client, ok := rulefile.ParseClient(t.Address)
	if t.Address != "" && (!ok || t.Key != "") {
		return engine.Account{}, errors.New(`give either a key, or an address such as "192.0.2.7"`)
	}
	return s.engine.Account(t.Rule, t.Key, client)
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if bad, ok := errors.AsType[badCall](err); ok {
		status, err = http.StatusBadRequest, bad.error
	}
	switch {
	case errors.Is(err, engine.ErrNoRule):
		status = http.StatusNotFound
	case errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, ratelimiter.ErrCostTooLarge), errors.Is(err, ratelimiter.ErrInvalidCost), errors.Is(err, ratelimiter.ErrWrongReceipt):
		status = http.StatusBadRequest
	}
	reply(w, status, problem{err.Error()})
}

func reply[Body problem | done | verdict](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
