package server

import (
	"io"
	"net/http"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

func (s *server) httpServer(name, address string, handler http.Handler) daemon.Server {
	h := daemon.NewHTTP(handler, s.log)
	h.ReadTimeout, h.WriteTimeout = daemon.ReadTimeout, time.Minute
	return daemon.Server{Name: name, Network: "tcp", Address: address, Serve: h.Serve, Shutdown: h.Shutdown}
}

func (s *server) mainHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/json", s.serveJSON)
	mux.HandleFunc("/healthcheck", s.serveHealth)
	return mux
}

// serveJSON answers every error with 400, as the original does.
func (s *server) serveJSON(w http.ResponseWriter, r *http.Request) {
	status, body, err := s.answerJSON(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

func (s *server) answerJSON(w http.ResponseWriter, r *http.Request) (status int, body []byte, err error) {
	var req rls.RateLimitRequest
	if body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestSize)); err != nil {
		return 0, nil, err
	}
	if err := protojson.Unmarshal(body, &req); err != nil {
		return 0, nil, err
	}
	response, err := s.answer(r.Context(), &req)
	if err != nil {
		return 0, nil, err
	}
	status = http.StatusOK
	if response.GetOverallCode() == rls.RateLimitResponse_OVER_LIMIT {
		status = http.StatusTooManyRequests
	}
	body, err = protojson.Marshal(response)
	return status, body, err
}

func (s *server) serveHealth(w http.ResponseWriter, r *http.Request) {
	health, err := s.health.Check(r.Context(), &healthpb.HealthCheckRequest{Service: healthName})
	if err != nil || health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, "OK")
}

func (s *server) debugHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "/rlconfig: the limits in force\n")
	})
	mux.HandleFunc("/rlconfig", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if c := s.decider.Config(); c != nil {
			c.Print(w)
		}
	})
	return mux
}
