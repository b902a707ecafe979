package middleware

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/didip/tollbooth/v8"
	tollboothlimiter "github.com/didip/tollbooth/v8/limiter"
	"github.com/go-chi/httprate"
	sethvargohttp "github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/httplimit"
)

// A library wraps next as the workload asks. Each gets its cheapest way to tell
// the workload's clients apart: behind a proxy most take the header's text on
// trust, and some do not group IPv6 addresses, where ours does all of that.
type library struct {
	name string
	wrap func(w workload, next http.Handler) (h http.Handler, stop func())

	combines bool // wrap applies both of two limits; the others are wrapped twice
}

var libraries = []library{
	{name: "ratelimiter", combines: true, wrap: func(w workload, next http.Handler) (http.Handler, func()) {
		l := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(w.perHour, time.Hour, 0), ratelimiter.Options{}))
		var opts httplimit.Options
		switch w.key {
		case byForwardedFor:
			opts.Client.Trusted = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
		case byPeerAndPath:
			opts.Key = httplimit.Combine(httplimit.ClientIP(), httplimit.Path)
		case byToken:
			opts.Key = httplimit.Header(tokenHeader)
		}
		if w.twoLimits {
			all := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(forAll, time.Hour, 0), ratelimiter.Options{}))
			opts.Also = []httplimit.Limit{{Limiter: all, Key: httplimit.Global}}
			return httplimit.New(l, opts).Handler(next), func() { l.Close(); all.Close() }
		}
		return httplimit.New(l, opts).Handler(next), func() { l.Close() }
	}},
	{name: "httprate", wrap: func(w workload, next http.Handler) (http.Handler, func()) {
		key := w.plainKey()
		if w.key == byPeer {
			key = func(r *http.Request) (string, error) { return httprate.CanonicalizeIP(peerHost(r)), nil }
		}
		return httprate.LimitBy(w.perHour, time.Hour, key)(next), func() {}
	}},
	{name: "sethvargo", wrap: func(w workload, next http.Handler) (http.Handler, func()) {
		s := measure.Must(memorystore.New(&memorystore.Config{Tokens: uint64(w.perHour), Interval: time.Hour}))
		return measure.Must(sethvargohttp.NewMiddleware(s, w.plainKey())).Handle(next), func() { s.Close(context.Background()) }
	}},
	{name: "ulule", wrap: func(w workload, next http.Handler) (http.Handler, func()) {
		s := ululememory.NewStoreWithOptions(ulule.StoreOptions{CleanUpInterval: time.Hour})
		l, key := ulule.New(s, ulule.Rate{Period: time.Hour, Limit: int64(w.perHour)}), w.plainKey()
		return ululehttp.NewMiddleware(l, ululehttp.WithKeyGetter(func(r *http.Request) string {
			return measure.Must(key(r))
		})).Handler(next), func() {}
	}},
	{name: "tollbooth", wrap: func(w workload, next http.Handler) (http.Handler, func()) {
		l := tollbooth.NewLimiter(float64(w.perHour)/3600, nil).SetBurst(w.perHour).SetIgnoreURL(w.key != byPeerAndPath)
		switch w.key {
		case byForwardedFor:
			l.SetIPLookup(tollboothlimiter.IPLookup{Name: forwardedFor})
		case byToken:
			l.SetHeader(tokenHeader, nil)
		}
		return tollbooth.HTTPMiddleware(l)(next), func() {}
	}},
}

// plainKey is the least work that tells the workload's clients apart.
func (w workload) plainKey() func(*http.Request) (string, error) {
	return map[keying]func(*http.Request) (string, error){
		byPeer:         func(r *http.Request) (string, error) { return peerHost(r), nil },
		byForwardedFor: func(r *http.Request) (string, error) { return r.Header[forwardedFor][0], nil },
		byPeerAndPath:  func(r *http.Request) (string, error) { return peerHost(r) + " " + r.URL.Path, nil },
		byNothing:      func(*http.Request) (string, error) { return "all", nil },
		byToken:        func(r *http.Request) (string, error) { return r.Header[tokenHeader][0], nil },
	}[w.key]
}

func peerHost(r *http.Request) string {
	host, _, err := net.SplitHostPort(r.RemoteAddr)
	measure.Check(err)
	return host
}
