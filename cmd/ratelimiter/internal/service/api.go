package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/show"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/top"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// handleAPI adds the JSON API to mux.
func (s *service) handleAPI(mux *http.ServeMux) {
	mux.Handle("POST /v1/take", handlerOf(s.take))
	mux.Handle("POST /v1/take-all", handlerOf(s.takeAll))
	mux.Handle("POST /v1/peek", handlerOf(s.peek))
	mux.Handle("POST /v1/settle", handlerOf(s.settle))
	mux.Handle("POST /v1/block", handlerOf(s.block))
	mux.Handle("POST /v1/reset", handlerOf(s.reset))
	mux.Handle("POST /v1/show", handlerOf(s.show))
	mux.HandleFunc("GET /v1/top", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, http.StatusOK, s.top.Report(r.Context(), s.engine))
	})
}

type apiRequest interface {
	engine.Account | takeRequest | takeAllRequest | settleRequest | blockRequest | resetRequest | show.Request
}

type apiResponse interface {
	errorResponse | okResponse | takeResponse | takeAllResponse | resetResponse | top.Report | show.Report
}

type errorResponse struct {
	Error string `json:"error"`
}

type okResponse struct {
	OK       bool `json:"ok"`
	Degraded bool `json:"degraded,omitempty"`
}

// A badRequest is the caller's error.
type badRequest struct{ error }

// handlerOf makes a handler of a function from a call's body to its answer.
func handlerOf[Call apiRequest, Answer apiResponse](do func(context.Context, Call) (Answer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// No form can send this type, and no script without asking first.
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
			writeJSON(w, http.StatusUnsupportedMediaType, errorResponse{"send Content-Type: application/json"})
			return
		}
		var call Call
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxHeaderSize))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&call); err != nil {
			writeError(w, badRequest{fmt.Errorf("reading the body: %w", err)})
			return
		}
		if decoder.More() {
			writeError(w, errNotOneObject)
			return
		}
		answer, err := do(r.Context(), call)
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, answer)
	})
}

var errNotOneObject = badRequest{errors.New(`the body must be one object, such as {"rule": "login", "key": "alice"}`)}

func (s *service) charge(a engine.Account) (requestlimit.Charge, error) {
	if a.Rule == "" {
		return requestlimit.Charge{}, errNotOneObject
	}
	c, err := s.engine.Charge(a)
	if err != nil {
		return c, badRequest{err}
	}
	return c, nil
}

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if bad, ok := errors.AsType[badRequest](err); ok {
		status, err = http.StatusBadRequest, bad.error
	}
	switch {
	case errors.Is(err, engine.ErrNoRule), errors.Is(err, errUnknownID):
		status = http.StatusNotFound
	case errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, ratelimiter.ErrCostTooLarge), errors.Is(err, ratelimiter.ErrInvalidCost), errors.Is(err, ratelimiter.ErrWrongReceipt):
		status = http.StatusBadRequest
	}
	writeJSON(w, status, errorResponse{err.Error()})
}

func writeJSON[Body apiResponse](w http.ResponseWriter, status int, body Body) {
	// A take may have been held for longer than the server gives a response.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only on a closed connection
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
