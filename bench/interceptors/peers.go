package interceptors

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

// A library makes the interceptor that a workload asks for.
type library struct {
	name string
	open func(w workload) (intercept grpc.UnaryServerInterceptor, stop func())
}

var libraries = []library{
	{"ratelimiter", func(w workload) (grpc.UnaryServerInterceptor, func()) {
		l := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(w.perHour, time.Hour, 0), ratelimiter.Options{}))
		var opts grpclimit.Options
		if w.byToken {
			opts.Key = grpclimit.Metadata(tokenName)
		}
		return grpclimit.New(l, opts).Unary, func() { l.Close() }
	}},
	{"go-grpc-middleware", func(w workload) (grpc.UnaryServerInterceptor, func()) {
		if w.byToken {
			return ratelimit.UnaryServerInterceptor(&limiters[string]{perHour: w.perHour, key: tokenOf}), func() {}
		}
		return ratelimit.UnaryServerInterceptor(&limiters[netip.Addr]{perHour: w.perHour, key: addressOf}), func() {}
	}},
}

// limiters is the part that go-grpc-middleware leaves to its user, at its cheapest. It never
// formats an address, groups IPv6 addresses, forgets a key or works out when to retry.
type limiters[Key comparable] struct {
	perHour int
	key     func(context.Context) Key
	byKey   sync.Map
}

var errOverLimit = errors.New("over the limit")

func (ls *limiters[Key]) Limit(ctx context.Context) error {
	key := ls.key(ctx)
	l, ok := ls.byKey.Load(key)
	if !ok {
		l, _ = ls.byKey.LoadOrStore(key, rate.NewLimiter(rate.Limit(ls.perHour)/3600, ls.perHour))
	}
	if !l.(*rate.Limiter).Allow() {
		return errOverLimit
	}
	return nil
}

func addressOf(ctx context.Context) netip.Addr {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(*net.TCPAddr).AddrPort().Addr()
}

func tokenOf(ctx context.Context) string { return metadata.ValueFromIncomingContext(ctx, tokenName)[0] }
