package grpclimit

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
	"github.com/ratelimiter/ratelimiter/requestlimit"
)

// An Interceptor limits the calls that a server takes. Install both of its methods, which
// share its allowances. It is safe for concurrent use.
type Interceptor struct {
	opts    Options
	clients *clients

	calls    *limits
	messages *limits // those with EachMessage, or nil
	requests *limits // those with EachMessage and a Cost, or nil
}

type (
	limits    = requestlimit.Limits[*Call]
	callLimit = requestlimit.Limit[*Call]
)

// New returns interceptors that charge calls to limiter, which stays the
// caller's to close. It panics on a bad argument.
func New(limiter *ratelimiter.BucketLimiter, opts Options) *Interceptor {
	check(web.CheckExempt(opts.Exempt))
	wait, err := web.WaitBounds(opts.MaxWait, opts.MaxWaiting)
	check(err)
	opts.Exempt = slices.Clone(opts.Exempt)
	in := &Interceptor{opts: opts, clients: newClients(opts.Client)}

	own := Limit{
		Limiter: limiter, Name: opts.Name, Key: opts.Key, Cost: opts.Cost, Quota: opts.Quota,
		Block: opts.Block, MaxBlock: opts.MaxBlock, Priority: opts.Priority, EachMessage: opts.EachMessage,
	}
	var calls, messages, requests []callLimit
	for _, l := range append([]Limit{own}, opts.Also...) {
		limit := in.convert(l, wait)
		calls = append(calls, limit)
		if !l.EachMessage {
			continue
		}
		if l.Limiter != nil && l.Limiter.Algorithm() == (algorithms.InFlight{}) {
			check(errors.New("EachMessage does not suit an in-flight limit, since a message has no end; give it a limit of its own in Also"))
		}
		limit.Count = nil // a message has no outcome
		messages = append(messages, limit)
		if l.Cost != nil {
			requests = append(requests, limit)
		}
	}
	in.calls, in.messages, in.requests = in.newLimits(calls), in.newLimits(messages), in.newLimits(requests)
	return in
}

func (in *Interceptor) convert(l Limit, wait *ratelimiter.WaitBounds) callLimit {
	limit := callLimit{
		Limiter: l.Limiter, Name: l.Name, Key: Peer, Cost: l.Cost, Quota: l.Quota, Skip: l.Skip,
		Block: l.Block, MaxBlock: l.MaxBlock, Wait: wait, Priority: l.Priority, Shadow: l.Shadow,
	}
	if l.Count == nil {
		l.Count = in.opts.Count
	}
	if l.Count != nil {
		limit.Count = func(code int) bool { return l.Count(codes.Code(code)) }
	}
	if l.Key != nil {
		key := func(c *Call) string {
			c.repeated = "" // what another function has read does not bear on this key
			return web.KeyOr(l.Key(c), Peer, c)
		}
		limit.Key, limit.AllKeys = key, func(c *Call) (map[string]*Call, error) { return allKeys(c, key) }
	}
	return limit
}

func (in *Interceptor) newLimits(list []callLimit) *limits {
	if list == nil {
		return nil
	}
	opts := requestlimit.Options[*Call]{Shadow: in.opts.Shadow}
	if in.opts.OnRefused != nil {
		opts.OnRefused = func(c *Call, d requestlimit.Decision) { in.opts.OnRefused(new(*c), decisionOf(c.Context, &d)) }
	}
	ls, err := requestlimit.New(list, opts)
	check(err)
	return ls
}

// spareCalls saves each call an allocation. The functions of [Options] must not keep a Call.
var spareCalls = sync.Pool{New: func() any { return new(Call) }}

// admit fills in d, since to return it would cost another copy. It reports false if no limit applies.
func (in *Interceptor) admit(ctx context.Context, method string, req any, d *requestlimit.Decision) (limited bool) {
	call := spareCalls.Get().(*Call)
	call.Context, call.Method, call.Request, call.clients = ctx, method, req, in.clients
	if limited = !in.isExempt(call); limited {
		*d = in.calls.Admit(ctx, call)
	}
	*call = Call{}
	spareCalls.Put(call)
	return limited
}

func (in *Interceptor) isExempt(call *Call) bool {
	return isHealthCheck(call.Method) ||
		len(in.opts.Exempt) > 0 && in.clients.address(call.Context).In(in.opts.Exempt) ||
		in.opts.Skip != nil && in.opts.Skip(call)
}

// Unary is a [grpc.UnaryServerInterceptor].
func (in *Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var d requestlimit.Decision
	if !in.admit(ctx, info.FullMethod, req, &d) {
		return handler(ctx, req)
	}
	if !d.Allowed {
		return nil, refuse(ctx, &d)
	}
	defer d.Finish()
	resp, err := handler(d.Attach(ctx), req)
	setOutcome(ctx, &d, err, false)
	return resp, err
}

// Stream is a [grpc.StreamServerInterceptor]. A stream is charged when it opens, and
// holds its places in flight until its handler returns.
func (in *Interceptor) Stream(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := ss.Context()
	var d requestlimit.Decision
	if !in.admit(ctx, info.FullMethod, nil, &d) {
		return handler(srv, ss)
	}
	messageLimits := in.messages
	if !info.IsClientStream { // the opening has counted the one request, but could not see what it costs
		messageLimits = in.requests
	}
	switch {
	case !d.Allowed:
		return refuse(ctx, &d)
	case !d.NeedsFinish() && messageLimits == nil:
		return handler(srv, ss)
	}
	defer d.Finish()
	s := &serverStream{ServerStream: ss, clients: in.clients, ctx: d.Attach(ctx), method: info.FullMethod, messageLimits: messageLimits}
	err := s.serve(srv, handler)
	setOutcome(ctx, &d, err, s.sent.Load())
	return err
}

// setOutcome gives d the code with which its handler ended. If the handler fails without
// having sent anything, and the client has left, the call stays charged. Otherwise hanging up would
// make a login attempt free.
func setOutcome(ctx context.Context, d *requestlimit.Decision, err error, sent bool) {
	if d.NeedsFinish() && (err == nil || sent || ctx.Err() == nil) {
		d.SetOutcome(int(codeOf(err)))
	}
}
