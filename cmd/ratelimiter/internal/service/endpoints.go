package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/show"
	"github.com/ratelimiter/ratelimiter/internal/rules/engine"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// A takeResponse answers a take or a peek.
type takeResponse struct {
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

func takeResponseOf(r ratelimiter.Result) takeResponse {
	v := takeResponse{
		Allowed: r.Allowed, Limit: r.Limit, Remaining: r.Remaining, Blocked: r.Blocked, Degraded: r.Degraded,
		RetryAfterMs: millisUp(r.RetryAfter), ResetAfterMs: millisUp(r.ResetAfter),
	}
	if r.At != 0 {
		v.Receipt = formatReceipt(r)
	}
	return v
}

func millisUp(d time.Duration) int64 { return d.Milliseconds() + int64(min(d%time.Millisecond, 1)) }

type takeRequest struct {
	engine.Account
	Cost *int `json:"cost"`
}

func (s *service) take(ctx context.Context, call takeRequest) (takeResponse, error) {
	all, err := s.takeAll(ctx, takeAllRequest{[]takeRequest{call}})
	if err != nil {
		return takeResponse{}, err
	}
	return all.Results[0], nil
}

type takeAllRequest struct {
	Charges []takeRequest `json:"charges"`
}

// takeAllResponse has a result for each charge. In a refusal, each says whether its rule alone would have passed.
type takeAllResponse struct {
	Allowed      bool           `json:"allowed"`
	RetryAfterMs int64          `json:"retryAfterMs"`
	Results      []takeResponse `json:"results"`
}

func (s *service) takeAll(ctx context.Context, call takeAllRequest) (all takeAllResponse, err error) {
	if len(call.Charges) == 0 {
		return all, badRequest{errors.New(`charges is missing; list them, as in {"charges": [{"rule": "login", "key": "alice"}]}`)}
	}
	charges := make([]requestlimit.Charge, len(call.Charges))
	for i, take := range call.Charges {
		if charges[i], err = s.charge(take.Account); err != nil {
			return all, err
		}
		if charges[i].Bucket.Algorithm() == (algorithms.InFlight{}) {
			return all, badRequest{errors.New("an InFlight rule holds places only for the requests that pass through the service")}
		}
		if take.Cost != nil {
			charges[i].Cost = *take.Cost
		}
		if charges[i].Cost < 0 {
			return all, ratelimiter.ErrInvalidCost
		}
	}
	d, err := s.engine.TakeAll(ctx, charges)
	if s.logRefusals {
		s.logRefusalsOf(nil, &d)
	}
	all.Allowed = d.Allowed
	for i := range charges {
		v := takeResponseOf(charges[i].Result)
		if charges[i].Policy.Shadow {
			v.Allowed, v.ShadowDenied = true, all.Allowed && !v.Allowed
		} else {
			all.RetryAfterMs = max(all.RetryAfterMs, v.RetryAfterMs)
		}
		all.Results = append(all.Results, v)
	}
	return all, err
}

func (s *service) peek(ctx context.Context, account engine.Account) (takeResponse, error) {
	c, err := s.charge(account)
	if err != nil {
		return takeResponse{}, err
	}
	result, err := engine.Peek(ctx, &c)
	return takeResponseOf(result), err
}

type settleRequest struct {
	engine.Account
	Receipt string `json:"receipt"`
	Cost    *int   `json:"cost"`
}

func (s *service) settle(ctx context.Context, call settleRequest) (okResponse, error) {
	c, err := s.charge(call.Account)
	taken, ok := parseReceipt(call.Receipt)
	switch {
	case err != nil:
		return okResponse{}, err
	case !ok:
		return okResponse{}, badRequest{errors.New("receipt must be the one that the take returned")}
	case call.Cost == nil:
		return okResponse{}, badRequest{errors.New("cost is missing; give the actual cost, or 0 for a refund")}
	}
	return s.okIfKept(c.Bucket.Settle(ctx, taken, *call.Cost))
}

// okIfKept makes no error of a change that this instance will write. The caller would retry, and another would apply it too.
func (s *service) okIfKept(err error) (okResponse, error) {
	if s.engine.Keeps(err) {
		return okResponse{OK: true, Degraded: true}, nil
	}
	return okResponse{OK: true}, err
}

type blockRequest struct {
	engine.Account
	Duration string `json:"duration"`
}

func (s *service) block(ctx context.Context, call blockRequest) (okResponse, error) {
	c, err := s.charge(call.Account)
	if err != nil {
		return okResponse{}, err
	}
	d, err := rulefile.ParseDuration(call.Duration)
	if err != nil {
		return okResponse{}, badRequest{fmt.Errorf("duration: %w", err)}
	}
	return s.okIfKept(s.engine.Block(ctx, &c, d))
}

type resetRequest struct {
	engine.Account
	ID string `json:"id"` // from /v1/top, in place of a key or an address
}

// resetResponse is no error for a key that was not in use, since a backend may reset one after each login.
type resetResponse struct {
	OK   bool   `json:"ok"`
	Note string `json:"note,omitempty"`
}

func (s *service) reset(ctx context.Context, call resetRequest) (resetResponse, error) {
	c, err := s.chargeToReset(call)
	if err != nil {
		return resetResponse{}, err
	}
	call.Plan = "" // a reset clears the usage under every plan
	wasInUse := call.ID != "" || slices.ContainsFunc(show.Account(ctx, s.engine, call.Account), func(u show.Usage) bool { return u.IsInUse() })
	if !wasInUse && show.IsFingerprint(call.Key) {
		return resetResponse{}, badRequest{show.ErrFingerprint}
	}
	if err := c.Bucket.Reset(ctx); err != nil {
		if errors.Is(err, ratelimiter.ErrStorage) {
			err = fmt.Errorf("%w; repeat the reset when the storage is back", err)
		}
		return resetResponse{}, err
	}
	s.top.Forget(call.Rule, c.Key)
	if !wasInUse {
		return resetResponse{OK: true, Note: "nothing was stored: this key had no usage and no block under this rule"}, nil
	}
	s.log.Info("reset", "rule", call.Rule, "key", s.auditLabelOf(s.engine.Rule(call.Rule), c.Key))
	return resetResponse{OK: true}, nil
}

func (s *service) show(ctx context.Context, call show.Request) (show.Report, error) {
	report, err := show.Look(ctx, s.engine, call)
	if err != nil {
		err = badRequest{err}
	}
	return report, err
}

var errUnknownID = errors.New("this rule has no key with that id; an id expires, and works only on the instance that gave it, " +
	"so get a new one from /v1/top")

func (s *service) chargeToReset(call resetRequest) (requestlimit.Charge, error) {
	switch {
	case call.ID == "":
		return s.charge(call.Account)
	case call.Rule == "" || call.Key != "" || call.Address != "":
		return requestlimit.Charge{}, badRequest{errors.New("an id goes with its rule, and with no key or address; send the reset object of /v1/top as it is")}
	}
	c, found := s.engine.ChargeByKey(call.Rule, s.top.KeyOf(call.Rule, call.ID))
	if !found {
		return c, errUnknownID
	}
	return c, nil
}
