package grpclimit

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// A Call is on the stack, and would move to the heap for everybody if it reached a
// function of the user's. So those are given a copy, made with new.

// isExempt reports whether no limit applies to call.
func (in *Interceptor) isExempt(call *Call) bool {
	return isHealthCheck(call.Method) ||
		len(in.opts.Exempt) > 0 && in.clients.address(call.Context).In(in.opts.Exempt) ||
		in.opts.Skip != nil && in.opts.Skip(new(*call))
}

// decide charges call to limits, and returns the status of any refusal. If the call was
// charged and settles is set, it returns an admission, which the caller must End.
func (in *Interceptor) decide(call *Call, limits []limit, settles bool) (*enforce.Admission, error) {
	var charges []enforce.Charge
	if len(limits) == 1 { // clearing room for more would show in the time
		charges = make([]enforce.Charge, 0, 1)
	} else {
		charges = make([]enforce.Charge, 0, enforce.UsualCharges)
	}
	var copied *Call
	if in.needsCall {
		copied = new(*call)
	}
	for i := range limits {
		l := &limits[i]
		ambiguous := false
		switch {
		case l.Skip != nil && l.Skip(copied):
		case l.Key == nil:
			charges = l.appendCharge(charges, in.clients.key(call.Context), copied)
		default:
			charges, ambiguous = l.appendKeyedCharges(charges, copied)
		}
		if ambiguous && !l.Shadow && !in.opts.Shadow {
			return nil, in.refuse(call, &enforce.Charge{Limit: l.policy, Err: web.ErrAmbiguous})
		}
	}

	if strictest := enforce.Decide(call.Context, charges, nil); strictest != nil && !strictest.Allowed() {
		return nil, in.refuse(call, strictest)
	}
	for i := range charges {
		if !charges[i].Allowed() { // a shadow limit's
			in.report(call, &charges[i], codes.OK)
		}
	}
	if !settles {
		return nil, nil
	}
	return enforce.Admit(call.Context, charges), nil
}

// appendKeyedCharges appends one for each key that call can be read to have. It is ambiguous if there are too many.
func (l *limit) appendKeyedCharges(charges []enforce.Charge, call *Call) (_ []enforce.Charge, ambiguous bool) {
	first := len(charges)
	call.repeated = nil // what an earlier limit or a Skip has read does not bear on this key
	for range web.MaxValues {
		key := web.Keyed(l.Key(call))
		if key == "" {
			key = web.Keyless(Peer(call))
		}
		if !slices.ContainsFunc(charges[first:], func(c enforce.Charge) bool { return c.Key == key }) {
			charges = l.appendCharge(charges, key, call)
		}
		if !call.nextValues() {
			return charges, false
		}
	}
	call.repeated = nil // the next limit starts from the first values
	return charges, true
}

func (l *limit) appendCharge(charges []enforce.Charge, key string, call *Call) []enforce.Charge {
	charges = append(charges, enforce.Charge{})
	c := &charges[len(charges)-1]
	c.Limit, c.Key, c.Cost = l.policy, key, 1
	c.Bucket = l.Limiter.GetOrAdd(key)
	if l.Cost != nil {
		c.Cost = l.Cost(call)
	}
	if l.Quota != nil {
		if q := l.Quota(call); q != (algorithms.Quota{}) {
			c.Bucket = c.Bucket.WithQuota(q)
		}
	}
	return charges
}

// refuse returns the status for the client, which is nil in shadow mode.
func (in *Interceptor) refuse(call *Call, refused *enforce.Charge) (err error) {
	if !in.opts.Shadow {
		err = refusalOf(call.Context, refused)
	}
	in.report(call, refused, status.Code(err))
	return err
}

// report passes a refusal to OnRefused or the log. It was waived if code is OK.
func (in *Interceptor) report(call *Call, refused *enforce.Charge, code codes.Code) {
	switch waived := code == codes.OK; {
	case in.opts.OnRefused != nil:
		in.opts.OnRefused(new(*call), Decision{
			Allowed: waived, Code: code, Name: refused.Limit.Name, Key: refused.Key, Result: refused.Result, Err: refused.Err,
		})
	case code != codes.InvalidArgument: // the client's mistake is no failure to decide
		in.log.Refusal(call.Context, refused, waived)
	}
}
