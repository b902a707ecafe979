package service

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
	"github.com/ratelimiter/ratelimiter/rules"
)

// limit puts the rules in front of a handler.
func (s *service) limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := engine.RequestOf(r)
		req.AnyHostArrives = true
		verdict := s.decide(web.WatchingHangUp(r), &req, nil)
		verdict.Serve(next, w, r)
	})
}

// decide is the engine's, timed and logged.
func (s *service) decide(ctx context.Context, req *engine.Request, buffer []requestlimit.Charge) engine.Verdict {
	began := time.Now()
	v := s.engine.Decide(ctx, req, buffer)
	took := time.Since(began)
	s.metrics.latency.Observe(took.Seconds())
	if s.logRefusals {
		s.logRefusalsOf(req, &v.Decision)
	}
	if s.logDecisions {
		// Neither the key nor the path is logged: both may hold secrets.
		s.log.Info("decision", "status", v.Responder.StatusOf(&v.Decision), "rule", v.Name, "remaining", v.Result.Remaining, "latency", took)
	}
	return v
}

// observe is the engine's OnDecision.
func (s *service) observe(rule *rulefile.Rule, key string, r ratelimiter.Result, err error) {
	s.metrics.limits.OnDecision(rules.Decision{Rule: rule.Name, Shadow: rule.Shadow, Result: r, Err: err})
	if isOver := !r.Allowed && (err == nil || r.RetryAfter > 0); !isOver {
		return
	}
	if s.Admin != "" { // without that listener nobody could read the list
		s.top.Refused(rule, key, &r)
	}
	if s.logDecisions && rule.Shadow {
		s.log.Info("a shadow rule would have refused", "rule", rule.Name)
	}
}
