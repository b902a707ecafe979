package grpclimit

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/enforce"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// An Interceptor limits the calls that a server takes. Install both of its methods, which
// share its allowances. It is safe for concurrent use.
type Interceptor struct {
	opts          Options
	limits        []limit // New's own, then Also
	messageLimits []limit // those with EachMessage
	requestLimits []limit // those with EachMessage and a Cost
	clients       *clients
	log           *enforce.Log

	// Each of these costs an allocation a call, which the plainest interceptor is spared.
	needsCall bool // a function of the user's takes part in the decision
	settles   bool // a charge can change after the decision
}

type limit struct {
	Limit
	policy *enforce.Limit
}

// New returns interceptors that charge calls to limiter, which stays the
// caller's to close. It panics on a bad argument.
func New(limiter *ratelimiter.BucketLimiter, opts Options) *Interceptor {
	check(web.CheckExempt(opts.Exempt))
	opts.Exempt = slices.Clone(opts.Exempt)
	own := Limit{Limiter: limiter, Name: opts.Name, Key: opts.Key, Cost: opts.Cost, Quota: opts.Quota, Block: opts.Block, EachMessage: opts.EachMessage}
	all := append([]Limit{own}, opts.Also...)
	common := enforce.Options{Shadow: opts.Shadow, MaxWait: opts.MaxWait, MaxWaiting: opts.MaxWaiting}
	for _, l := range all {
		if l.Count == nil {
			l.Count = opts.Count
		}
		var counts func(int) bool
		if l.Count != nil {
			counts = func(code int) bool { return l.Count(codes.Code(code)) }
		}
		common.Limits = append(common.Limits, enforce.LimitOptions{
			Limiter: l.Limiter, Name: l.Name, Block: l.Block, Shadow: l.Shadow, Counts: counts, HasCost: l.Cost != nil, HasQuota: l.Quota != nil,
		})
	}
	policies, settles, err := enforce.NewLimits(common)
	check(err)

	in := &Interceptor{opts: opts, clients: newClients(opts.Client), log: enforce.NewLog(), settles: settles}
	for i, l := range all {
		in.add(limit{l, policies[i]})
	}
	return in
}

func (in *Interceptor) add(l limit) {
	in.limits = append(in.limits, l)
	in.needsCall = in.needsCall || l.Key != nil || l.Cost != nil || l.Quota != nil || l.Skip != nil
	if !l.EachMessage {
		return
	}
	if l.policy.InFlight {
		check(errors.New("EachMessage does not suit an in-flight limit, since a message has no end; give it a limit of its own in Also"))
	}
	l.policy = new(*l.policy)
	l.policy.Counts = nil // a message has no outcome
	in.messageLimits = append(in.messageLimits, l)
	if l.Cost != nil {
		in.requestLimits = append(in.requestLimits, l)
	}
}

// Unary is a [grpc.UnaryServerInterceptor].
func (in *Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var call Call // a literal would be built and then copied, which stalls the CPU
	call.Context, call.Method, call.Request, call.clients = ctx, info.FullMethod, req, in.clients
	if in.isExempt(&call) {
		return handler(ctx, req)
	}
	admission, err := in.decide(&call, in.limits, in.settles)
	switch {
	case err != nil:
		return nil, err
	case admission == nil:
		return handler(ctx, req)
	}
	defer admission.End()
	resp, err := handler(admission.Context(), req)
	recordStatus(admission, err, false)
	return resp, err
}

// Stream is a [grpc.StreamServerInterceptor]. A stream is charged when it opens, and
// holds its places in flight until its handler returns.
func (in *Interceptor) Stream(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	call := Call{Context: ss.Context(), Method: info.FullMethod, clients: in.clients}
	if in.isExempt(&call) {
		return handler(srv, ss)
	}
	admission, err := in.decide(&call, in.limits, in.settles)
	messageLimits := in.messageLimits
	if !info.IsClientStream { // the opening has counted the one request, but could not see what it costs
		messageLimits = in.requestLimits
	}
	switch {
	case err != nil:
		return err
	case admission == nil && len(messageLimits) == 0:
		return handler(srv, ss)
	}
	s := &serverStream{ServerStream: ss, interceptor: in, ctx: call.Context, method: call.Method, messageLimits: messageLimits}
	if admission == nil {
		return s.serve(srv, handler)
	}
	defer admission.End()
	s.ctx = admission.Context()
	err = s.serve(srv, handler)
	recordStatus(admission, err, s.sent.Load())
	return err
}

// recordStatus gives admission the code with which its handler ended. If the handler fails without
// having sent anything, and the client has left, the call stays charged. Otherwise hanging up would
// make a login attempt free.
func recordStatus(admission *enforce.Admission, err error, sent bool) {
	if admission.WantsStatus() && (err == nil || sent || admission.Context().Err() == nil) {
		admission.Answer(int(codeOf(err)))
	}
}
