package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// handleCalls adds the JSON API to mux.
func (s *service) handleCalls(mux *http.ServeMux) {
	mux.Handle("POST /v1/take", verb(s, s.take))
	mux.Handle("POST /v1/peek", verb(s, peek))
	mux.Handle("POST /v1/settle", verb(s, settle))
	mux.Handle("POST /v1/block", verb(s, block))
	mux.Handle("POST /v1/reset", verb(s, reset))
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
