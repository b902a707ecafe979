package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ratelimiter/ratelimiter/cmd/envoy-ratelimit/internal/decide"
)

// answer decides a call of either listener, and leaves its traces.
func (s *server) answer(ctx context.Context, req *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	response, err := s.decider.Decide(ctx, req)
	switch {
	case err == nil && s.decider.Config().Domains[req.GetDomain()] == nil:
		s.metrics.unknownDomains.count(s.log, req.GetDomain(), len(req.GetDescriptors()))
	case err != nil && !errors.Is(err, decide.ErrStorage): // which the limiters' OnError counts
		s.metrics.badCalls.Inc()
	}
	if s.log.Enabled(ctx, slog.LevelDebug) {
		outcome := slog.String("code", response.GetOverallCode().String())
		if err != nil {
			outcome = slog.Any("error", err)
		}
		s.log.Debug("call", "domain", fmt.Sprintf("%.128s", req.GetDomain()), outcome, "descriptors", fmt.Sprintf("%.2000s", describe(req, response)))
	}
	return response, err
}

// describe leaves out the descriptors' values, which may be secrets.
func describe(req *rls.RateLimitRequest, response *rls.RateLimitResponse) string {
	var all []string
	for i, status := range response.GetStatuses() {
		var keys []string
		for _, entry := range req.GetDescriptors()[i].GetEntries() {
			keys = append(keys, entry.GetKey())
		}
		outcome := "no limit"
		if limit := status.GetCurrentLimit(); limit != nil {
			outcome = fmt.Sprintf("%v, %d of %d left", status.GetCode(), status.GetLimitRemaining(), limit.GetRequestsPerUnit())
		}
		all = append(all, strings.Join(keys, ",")+": "+outcome)
	}
	return strings.Join(all, "; ")
}
