package service

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/limitmetrics"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// limit puts the rules in front of a handler.
func (s *service) limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := engine.RequestOf(r)
		req.AnyHostArrives = true
		if req.HasBody {
			req.OnWait = func() { web.WatchHangUp(r) }
		}
		verdict, charges := s.decide(r.Context(), &req, make([]enforce.Charge, 0, enforce.UsualCharges))
		verdict.Serve(next, w, r, charges)
	})
}

// decide is the engine's, timed and logged.
func (s *service) decide(ctx context.Context, req *engine.Request, buffer []enforce.Charge) (engine.Verdict, []enforce.Charge) {
	began := time.Now()
	verdict, charges := s.engine.Decide(ctx, req, buffer)
	took := time.Since(began)
	s.metrics.latency.Observe(took.Seconds())
	if s.logDecisions {
		// Neither the key nor the path is logged: both may hold secrets.
		s.log.Info("decision", "status", verdict.Status(), "rule", verdict.Policy, "remaining", verdict.Result.Remaining, "latency", took)
	}
	return verdict, charges
}

// observe is an engine.Observer.
func (s *service) observe(rule *rulefile.Rule) engine.Hooks {
	counts := s.metrics.limits.Rule(rule.Name)
	return engine.Hooks{
		OnDecision: func(key string, r ratelimiter.Result, err error) {
			outcome := counts.Count(&r, err, rule.Shadow)
			if outcome.Refused() && s.Admin != "" { // without that listener nobody could read the list
				s.top.Refused(rule, key, &r)
			}
			if s.logDecisions && outcome == limitmetrics.ShadowDenied {
				s.log.Info("a shadow rule would have refused", "rule", rule.Name)
			}
		},
		OnBlock: func(key string, d time.Duration, manual bool) { s.top.Blocked(rule, key, d, manual) },
	}
}
