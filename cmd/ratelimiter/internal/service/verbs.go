package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// A verdict answers a take or a peek.
type verdict struct {
	Allowed      bool   `json:"allowed"`
	Limit        int    `json:"limit"`
	Remaining    int    `json:"remaining"`
	RetryAfterMs int64  `json:"retryAfterMs"`
	ResetAfterMs int64  `json:"resetAfterMs"`
	Blocked      bool   `json:"blocked"`
	Degraded     bool   `json:"degraded"`
	ShadowDenied bool   `json:"shadowDenied,omitempty"`
	Receipt      string `json:"receipt,omitempty"`
}

// receiptFormat holds what settling needs, so that any instance can settle any take.
// An older release wrote only the first four fields, and ignores the others.
const (
	receiptFormat     = "%d.%d.%d.%t.%d.%d.%d.%d"
	olderReceiptParts = 4
)

func formatReceipt(r ratelimiter.Result) string {
	return fmt.Sprintf(receiptFormat, r.Cost, r.At, r.ID, r.Degraded, r.Owner, r.Quota.Limit, r.Quota.Per, r.Quota.Burst)
}

func parseReceipt(text string) (r ratelimiter.Result, ok bool) {
	r.Allowed = true
	n, err := fmt.Sscanf(text, receiptFormat, &r.Cost, &r.At, &r.ID, &r.Degraded, &r.Owner, &r.Quota.Limit, &r.Quota.Per, &r.Quota.Burst)
	return r, err == nil && r.Quota.Validate() == nil || n == olderReceiptParts && strings.Count(text, ".") == olderReceiptParts-1
}

func verdictOf(r ratelimiter.Result) verdict {
	v := verdict{
		Allowed: r.Allowed, Limit: r.Limit, Remaining: r.Remaining, Blocked: r.Blocked, Degraded: r.Degraded,
		RetryAfterMs: millisUp(r.RetryAfter), ResetAfterMs: millisUp(r.ResetAfter),
	}
	if r.At != 0 {
		v.Receipt = formatReceipt(r)
	}
	return v
}

func millisUp(d time.Duration) int64 { return d.Milliseconds() + int64(min(d%time.Millisecond, 1)) }

type takeCall struct {
	target
	Cost *int `json:"cost"`
}

func (s *service) take(ctx context.Context, a engine.Account, call takeCall) (verdict, error) {
	switch {
	case call.Cost == nil:
		call.Cost = new(1)
	case *call.Cost < 0:
		return verdict{}, ratelimiter.ErrInvalidCost
	}
	d := s.engine.Take(ctx, a, *call.Cost)
	v := verdictOf(d.Result)
	if d.Shadow && !v.Allowed {
		v.Allowed, v.ShadowDenied, d.Err = true, true, nil
	}
	return v, d.Err
}

func peek(ctx context.Context, a engine.Account, _ target) (verdict, error) {
	result, err := a.Peek(ctx)
	return verdictOf(result), err
}

type settleCall struct {
	target
	Receipt string `json:"receipt"`
	Cost    *int   `json:"cost"`
}

func settle(ctx context.Context, a engine.Account, call settleCall) (done, error) {
	taken, ok := parseReceipt(call.Receipt)
	if !ok {
		return done{}, badCall{errors.New("receipt must be the one that the take returned")}
	}
	if call.Cost == nil {
		return done{}, badCall{errors.New("cost is missing; give the actual cost, or 0 for a refund")}
	}
	return done{true}, a.Bucket.Settle(ctx, taken, *call.Cost)
}

type blockCall struct {
	target
	Duration string `json:"duration"`
}

func block(ctx context.Context, a engine.Account, call blockCall) (done, error) {
	d, err := rulefile.ParseDuration(call.Duration)
	if err != nil {
		return done{}, badCall{fmt.Errorf("duration: %w", err)}
	}
	return done{true}, a.Bucket.Block(ctx, d)
}

func reset(ctx context.Context, a engine.Account, _ target) (done, error) {
	return done{true}, a.Bucket.Reset(ctx)
}
