package grpclimit_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

// once is a Cloner that allows one call.
type once struct{ used bool }

func (o *once) Allow() (allowed bool) {
	allowed, o.used = !o.used, true
	return allowed
}

func (*once) Clone() ratelimiter.Limiter { return new(once) }

func TestRefusals(t *testing.T) {
	run(t, "calls and streams share an allowance, and hear when to retry", func(t *testing.T) {
		e := serve(t, aMinute(t, 2), grpclimit.Options{})
		c := e.from(alice)
		assert.NoError(t, c.say("a"))
		time.Sleep(20 * time.Second)
		assert.NoError(t, c.chat("b c d"))
		assert.Equal(t, refusal{exhausted, 40 * time.Second}, refusalIn(c.say("e")))
		assert.Equal(t, refusal{exhausted, 40 * time.Second}, refusalIn(c.chat("f")))
		assert.NoError(t, e.from(bob).say("g"))
		time.Sleep(40 * time.Second)
		assert.NoError(t, c.say("h"))
	})
	run(t, "the delay is rounded up", func(t *testing.T) {
		for wait, want := range map[time.Duration]time.Duration{
			time.Microsecond: time.Millisecond, time.Second: time.Second, time.Second + 1: 1010 * time.Millisecond,
			time.Minute - 1: time.Minute, time.Hour + 1: time.Hour + time.Second, 9000 * time.Hour: 9000 * time.Hour,
			200 * time.Second: 200 * time.Second, 8392 * time.Second: 8392 * time.Second, // these two share a place in the cache
		} {
			c := serve(t, newLimiter(t, algorithms.NewSlidingWindowLog(1, wait)), grpclimit.Options{}).from(alice)
			assert.NoError(t, c.say("a"))
			assert.Equal(t, refusal{exhausted, want}, refusalIn(c.say("b")), wait)
		}
	})
	run(t, "no RetryInfo where waiting cannot help", func(t *testing.T) {
		c := serve(t, aMinute(t, 3), grpclimit.Options{Cost: lengthOfRequest, MaxWait: time.Hour}).from(alice)
		assert.Equal(t, refusal{code: exhausted}, refusalIn(c.say("four")))
		c = serve(t, newLimiter(t, rate.NewLimiter(0, 1)), grpclimit.Options{}).from(alice)
		assert.NoError(t, c.say("a"))
		assert.Equal(t, refusal{code: exhausted}, refusalIn(c.say("b")))
	})
	run(t, "a Cloner's delay is a second", func(t *testing.T) {
		c := serve(t, newLimiter(t, new(once)), grpclimit.Options{}).from(alice)
		assert.NoError(t, c.say("a"))
		assert.Equal(t, refusal{exhausted, time.Second}, refusalIn(c.say("b")))
	})
	run(t, "no decision is Unavailable, and the log has the cause but not the key", func(t *testing.T) {
		var logged bytes.Buffer
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
		c := serve(t, aMinute(t, 1), grpclimit.Options{Key: grpclimit.Metadata("key"), Cost: func(*grpclimit.Call) int { return -1 }}).from(alice)
		assert.EqualError(t, c.with("key", "secret").say("a"), "rpc error: code = Unavailable desc = the rate limiter could not decide")
		assert.Contains(t, logged.String(), ratelimiter.ErrInvalidCost.Error())
		assert.NotContains(t, logged.String(), "secret")
	})
	run(t, "a block", func(t *testing.T) {
		c := serve(t, aMinute(t, 1), grpclimit.Options{Block: time.Hour}).from(alice)
		assert.NoError(t, c.say("a"))
		assert.Equal(t, refusal{exhausted, time.Hour}, refusalIn(c.say("b")))
		time.Sleep(10 * time.Minute)
		assert.Equal(t, refusal{exhausted, 50 * time.Minute}, refusalIn(c.say("c")))
	})
}

func TestWhatPassesUntouched(t *testing.T) {
	run(t, "health checks", func(t *testing.T) {
		c := serve(t, aMinute(t, 1), grpclimit.Options{}).from(alice)
		checker := grpc_health_v1.NewHealthClient(c)
		for range 2 {
			_, err := checker.Check(c.ctx, &grpc_health_v1.HealthCheckRequest{})
			assert.NoError(t, err)
			_, err = checker.List(c.ctx, &grpc_health_v1.HealthListRequest{})
			assert.NoError(t, err)
			watch, err := checker.Watch(c.ctx, &grpc_health_v1.HealthCheckRequest{})
			require.NoError(t, err)
			_, err = watch.Recv()
			assert.NoError(t, err)
		}
		assert.Equal(t, []codes.Code{ok, exhausted}, c.says("a b"))
	})
	run(t, "not a made-up method of the health service", func(t *testing.T) {
		limit := grpclimit.New(aMinute(t, 1), grpclimit.Options{})
		serveAny := func(_ any, s grpc.ServerStream) error { return s.SendMsg(new(text)) }
		c := newEcho(t, grpc.StreamInterceptor(limit.Stream), grpc.UnknownServiceHandler(serveAny)).from(alice)
		assert.NoError(t, c.call("/grpc.health.v1.Health/Other", "a"))
		assert.Equal(t, exhausted, status.Code(c.call("/grpc.health.v1.Health/Other", "b")))
	})
	run(t, "Skip and Exempt", func(t *testing.T) {
		e := serve(t, aMinute(t, 1), grpclimit.Options{
			EachMessage: true,
			Exempt:      []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Skip:        func(c *grpclimit.Call) bool { return c.Method == chatMethod },
		})
		assert.NoError(t, e.from(alice).chat("a b c"))
		assert.Equal(t, []codes.Code{ok, exhausted}, e.from(alice).says("a b"))
		inside := e.from("10.0.0.1:1")
		assert.Equal(t, []codes.Code{ok, ok}, inside.says("a b"))
		assert.Equal(t, []codes.Code{ok, exhausted}, inside.with("x-real-ip", "198.51.100.1").says("a b"), "a proxy does not exempt its clients")
	})
}

func TestSeveralLimits(t *testing.T) {
	run(t, "all or none, and the strictest answers", func(t *testing.T) {
		perPeer, refused := aMinute(t, 2), newDecisions()
		c := serve(t, perPeer, grpclimit.Options{OnRefused: refused.add, Also: []grpclimit.Limit{{
			Limiter: newLimiter(t, algorithms.NewSlidingWindowLog(1, time.Hour)), Name: "shout", Key: grpclimit.Method,
			Skip: func(c *grpclimit.Call) bool { return c.Method != shoutMethod },
		}}}).from(alice)
		assert.NoError(t, c.call(shoutMethod, "a"))
		assert.Equal(t, exhausted, status.Code(c.call(shoutMethod, "b")))
		assert.NoError(t, c.say("c"))
		assert.Equal(t, refusal{exhausted, time.Hour}, refusalIn(c.call(shoutMethod, "d")))
		require.Len(t, refused, 2)
		d := <-refused
		assert.Equal(t, grpclimit.Decision{Code: exhausted, Name: "shout", Key: shoutMethod, Result: d.Result}, d)
		assert.Equal(t, time.Hour, d.Result.RetryAfter)
	})
	run(t, "a quota for each plan", func(t *testing.T) {
		user := grpclimit.Metadata("user")
		plans := map[string]algorithms.Quota{"pro": {Limit: 2, Per: time.Minute}, "broken": {Limit: -1, Per: time.Minute}}
		c := serve(t, aMinute(t, 1), grpclimit.Options{Key: user, Quota: func(c *grpclimit.Call) algorithms.Quota { return plans[user(c)] }}).from(alice)
		assert.Equal(t, []codes.Code{ok, ok, exhausted}, c.with("user", "pro").says("a b c"))
		assert.Equal(t, []codes.Code{ok, exhausted}, c.with("user", "free").says("a b"))
		assert.Equal(t, []codes.Code{codes.Unavailable}, c.with("user", "broken").says("a"))
	})
	run(t, "a shadow limit reports", func(t *testing.T) {
		refused := newDecisions()
		c := serve(t, aMinute(t, 2), grpclimit.Options{OnRefused: refused.add, Also: []grpclimit.Limit{{Limiter: aMinute(t, 1), Name: "trial", Shadow: true}}}).from(alice)
		assert.Equal(t, []codes.Code{ok, ok, exhausted}, c.says("a b c"))
		require.Len(t, refused, 2)
		d := <-refused
		assert.Equal(t, grpclimit.Decision{Allowed: true, Name: "trial", Key: "203.0.113.7", Result: d.Result}, d)
		assert.False(t, (<-refused).Allowed)
	})
	run(t, "shadow mode refuses and holds nobody", func(t *testing.T) {
		refused := newDecisions()
		c := serve(t, aMinute(t, 1), grpclimit.Options{Shadow: true, EachMessage: true, MaxWait: time.Hour, OnRefused: refused.add}).from(alice)
		assert.Zero(t, timeOf(func() {
			assert.Equal(t, []codes.Code{ok, ok}, c.says("a b"))
			assert.NoError(t, c.chat("c d"))
		}))
		assert.Len(t, refused, 4)
	})
}

func TestSettling(t *testing.T) {
	failures := func(code codes.Code) bool { return code == codes.Unauthenticated }
	run(t, "only failures count", func(t *testing.T) {
		c := serve(t, aMinute(t, 2), grpclimit.Options{Count: failures}).from(alice)
		assert.Equal(t, []codes.Code{ok, ok, ok, codes.Unauthenticated}, c.says("a b c wrong"))
		assert.NoError(t, c.chat("a"))
		assert.Equal(t, codes.Unauthenticated, status.Code(c.chat("wrong")))
		assert.Equal(t, []codes.Code{exhausted}, c.says("a"))
	})
	run(t, "parallel guesses cannot slip through", func(t *testing.T) {
		c := serve(t, aMinute(t, 3), grpclimit.Options{Count: failures, Block: time.Hour}).from(alice)
		assert.Equal(t, map[codes.Code]int{codes.Unauthenticated: 3, exhausted: 47}, burst(50, func(int) error { return c.say("wrong") }))
		assert.Equal(t, refusal{exhausted, time.Hour}, refusalIn(c.say("a")))
	})
	run(t, "a call without an outcome stays charged", func(t *testing.T) {
		limiter := aMinute(t, 5)
		c := serve(t, limiter, grpclimit.Options{Count: failures}).from(alice)
		assert.Equal(t, []codes.Code{codes.Internal, codes.DeadlineExceeded}, c.within(time.Second).says("panic hang"))
		assert.Error(t, c.within(time.Second).chat("hang"))
		assert.Error(t, c.within(time.Second).chat("served hang"))
		synctest.Wait()
		assert.Equal(t, 2, remaining(t, limiter, "203.0.113.7"), "the stream that was served is refunded")
	})
	run(t, "SetCost", func(t *testing.T) {
		limiter := aMinute(t, 100)
		e := serve(t, limiter, grpclimit.Options{Name: "tokens", Cost: func(*grpclimit.Call) int { return 10 }})
		e.handle = func(ctx context.Context, message string) error {
			grpclimit.SetCost(ctx, "tokens", len(message))
			return obey(ctx, message)
		}
		c := e.from(alice)
		assert.Equal(t, []codes.Code{ok, codes.Internal}, c.says("abc panic"))
		assert.Equal(t, 92, remaining(t, limiter, "203.0.113.7"))
		assert.NoError(t, c.chat("a "+strings.Repeat("b", 30)))
		assert.Equal(t, 62, remaining(t, limiter, "203.0.113.7"))
	})
}

func TestHolding(t *testing.T) {
	run(t, "up to MaxWait", func(t *testing.T) {
		c := serve(t, oneASecond(t), grpclimit.Options{MaxWait: 2500 * time.Millisecond}).from(alice)
		assert.Equal(t, 2*time.Second, timeOf(func() {
			assert.Equal(t, map[codes.Code]int{ok: 3, exhausted: 7}, burst(10, func(int) error { return c.say("a") }))
		}))
	})
	run(t, "not past the deadline", func(t *testing.T) {
		c := serve(t, aMinute(t, 1), grpclimit.Options{MaxWait: time.Hour}).from(alice)
		assert.NoError(t, c.say("a"))
		assert.Zero(t, timeOf(func() { assert.Equal(t, refusal{exhausted, time.Minute}, refusalIn(c.within(59*time.Second).say("b"))) }))
		assert.Equal(t, time.Minute, timeOf(func() { assert.NoError(t, c.within(61*time.Second).chat("c")) }))
	})
	run(t, "a client that leaves is not charged", func(t *testing.T) {
		limiter, refused := aMinute(t, 1), newDecisions()
		c, cancel := serve(t, limiter, grpclimit.Options{MaxWait: time.Hour, OnRefused: refused.add}).from(alice).cancellable()
		time.AfterFunc(time.Second, cancel)
		assert.Equal(t, []codes.Code{ok, codes.Canceled}, c.says("a b"))
		assert.Equal(t, codes.Canceled, (<-refused).Code)
		time.Sleep(time.Minute)
		assert.Equal(t, 1, remaining(t, limiter, "203.0.113.7"))
	})
}

func TestInFlight(t *testing.T) {
	for kind, call := range map[string]func(client, string) error{"unary": client.say, "stream": client.chat} {
		run(t, kind+": held until the handler ends, though its client has left", func(t *testing.T) {
			c := serve(t, atOnce(t, 1), grpclimit.Options{}).from(alice)
			assert.Equal(t, codes.DeadlineExceeded, status.Code(call(c.within(time.Second), "slow")))
			time.Sleep(8 * time.Second)
			assert.Equal(t, refusal{exhausted, time.Second}, refusalIn(call(c, "a")))
			time.Sleep(2 * time.Second)
			assert.NoError(t, call(c, "b"))
		})
		run(t, kind+": released by a panic", func(t *testing.T) {
			c := serve(t, atOnce(t, 1), grpclimit.Options{}).from(alice)
			assert.Equal(t, codes.Internal, status.Code(call(c, "panic")))
			assert.NoError(t, call(c, "a"))
		})
		run(t, kind+": calls queue for a place", func(t *testing.T) {
			c := serve(t, atOnce(t, 2), grpclimit.Options{MaxWait: time.Minute}).from(alice)
			assert.Equal(t, 30*time.Second, timeOf(func() {
				assert.Equal(t, map[codes.Code]int{ok: 6}, burst(6, func(int) error { return call(c, "slow") }))
			}))
		})
	}
}

func TestBadArgumentsPanic(t *testing.T) {
	limiter, cloner := aMinute(t, 1), newLimiter(t, new(once))
	with := func(opts grpclimit.Options) func() { return func() { grpclimit.New(limiter, opts) } }
	for want, f := range map[string]func(){
		"must not be nil":    func() { grpclimit.New(nil, grpclimit.Options{}) },
		"already in use":     with(grpclimit.Options{Also: []grpclimit.Limit{{Limiter: limiter}}}),
		"the Block":          with(grpclimit.Options{Block: -1}),
		"needs MaxWait":      with(grpclimit.Options{MaxWaiting: 1}),
		"Exempt":             with(grpclimit.Options{Exempt: []netip.Prefix{netip.MustParsePrefix("::/0")}}),
		"needs Trusted":      with(grpclimit.Options{Client: grpclimit.Client{Position: 1}}),
		"EachMessage":        func() { grpclimit.New(atOnce(t, 1), grpclimit.Options{EachMessage: true}) },
		"cannot have a Cost": func() { grpclimit.New(cloner, grpclimit.Options{Block: 1}) },
		"metadata name":      func() { grpclimit.Metadata("a b") },
		"combined key":       func() { grpclimit.Combine() },
		"the limiter":        func() { grpclimit.NewThrottle(nil, grpclimit.ThrottleOptions{}) },
		"cannot wait":        func() { grpclimit.NewThrottle(cloner, grpclimit.ThrottleOptions{}) },
		"MaxBlock":           func() { grpclimit.NewThrottle(limiter, grpclimit.ThrottleOptions{MaxBlock: -1}) },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				err, _ := recover().(error)
				assert.ErrorContains(t, err, "grpclimit: ")
				assert.ErrorContains(t, err, want)
			}()
			f()
		})
	}
}

func TestAClientsRetryPolicyWaitsAsLongAsItIsTold(t *testing.T) {
	retries := grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 4,
		"initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)
	run(t, "the second try passes", func(t *testing.T) {
		refusals := newDecisions()
		c := serve(t, newLimiter(t, algorithms.NewTokenBucket(1, 5*time.Second, 1)), grpclimit.Options{OnRefused: refusals.add}).from(alice, retries)
		assert.NoError(t, c.say("a"))
		assert.Equal(t, 5*time.Second, timeOf(func() { assert.NoError(t, c.say("b")) }))
		assert.Equal(t, 5*time.Second, timeOf(func() { assert.NoError(t, c.chat("c")) }))
		assert.Len(t, refusals, 2)
	})
	run(t, "a call that can never pass is not tried again", func(t *testing.T) {
		refusals := newDecisions()
		c := serve(t, aMinute(t, 1), grpclimit.Options{Cost: lengthOfRequest, OnRefused: refusals.add}).from(alice, retries)
		assert.Equal(t, exhausted, status.Code(c.say("too long")))
		assert.Len(t, refusals, 1)
	})
}

func TestAHandlerReadsItsDecision(t *testing.T) {
	run(t, "named", func(t *testing.T) {
		e, seen := serve(t, aMinute(t, 3), grpclimit.Options{Name: "api"}), newDecisions()
		e.handle = func(ctx context.Context, _ string) error {
			if d, ok := grpclimit.DecisionOf(ctx); ok {
				seen <- d
			}
			return nil
		}
		require.NoError(t, e.from(alice).say("a"))
		require.Len(t, seen, 1)
		d := <-seen
		assert.Equal(t, "203.0.113.7", d.Key)
		assert.Equal(t, 2, d.Result.Remaining)
	})
}

func TestBlocksGrow(t *testing.T) {
	run(t, "after failures", func(t *testing.T) {
		isFailure := func(code codes.Code) bool { return code == codes.Unauthenticated }
		c := serve(t, aMinute(t, 1), grpclimit.Options{Count: isFailure, Block: time.Hour, MaxBlock: 24 * time.Hour}).from(alice)
		for _, block := range []time.Duration{time.Hour, 2 * time.Hour} {
			assert.Equal(t, []codes.Code{ok, codes.Unauthenticated}, c.says("right wrong"))
			assert.Equal(t, refusal{exhausted, block}, refusalIn(c.say("right")))
			time.Sleep(block)
		}
	})
}
