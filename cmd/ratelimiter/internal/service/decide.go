package service

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// limit puts the rules in front of a handler.
func (s *service) limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := engine.RequestOf(r)
		if answer := s.decide(r.Context(), &req); engine.Admit(w, &answer) {
			next.ServeHTTP(w, r)
		}
	})
}

// decide is the engine's, timed and logged.
func (s *service) decide(ctx context.Context, req *engine.Request) web.Answer {
	began := time.Now()
	answer := s.engine.Decide(ctx, req)
	took := time.Since(began)
	s.metrics.latency.Observe(took.Seconds())
	if s.logDecisions {
		// Neither the key nor the path is logged: both may hold secrets.
		s.log.Info("decision", "status", answer.Status(), "rule", answer.Policy, "remaining", answer.Result.Remaining, "latency", took)
	}
	return answer
}

func (s *service) observe(d engine.Decision) {
	outcome := s.metrics.count(&d)
	if s.logDecisions && outcome == shadowDenied {
		s.log.Info("a shadow rule would have refused", "rule", d.Rule)
	}
}

func (s *service) storageTrouble() func(error) {
	sparingly := rate.Sometimes{Interval: time.Second}
	return func(err error) {
		s.metrics.storageErrors.Inc()
		sparingly.Do(func() { s.log.Error("storage trouble", "error", err) })
	}
}
