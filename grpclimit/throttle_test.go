package grpclimit_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

func throttled(limiter *ratelimiter.BucketLimiter, opts grpclimit.ThrottleOptions) []grpc.DialOption {
	pace := grpclimit.NewThrottle(limiter, opts)
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(pace.Unary), grpc.WithChainStreamInterceptor(pace.Stream)}
}

// asking is a server that answers "stop" with code and a RetryInfo.
func asking(t *testing.T, code codes.Code, delay *durationpb.Duration) *echo {
	s, err := status.New(code, "stop").WithDetails(&errdetails.RetryInfo{RetryDelay: delay})
	require.NoError(t, err)
	e := newEcho(t)
	e.handle = func(_ context.Context, message string) error {
		if message == "stop" {
			return s.Err()
		}
		return nil
	}
	return e
}

func TestThrottleWaits(t *testing.T) {
	run(t, "for each target apart, and not for health checks", func(t *testing.T) {
		e, opts := newEcho(t), throttled(oneASecond(t), grpclimit.ThrottleOptions{})
		c := e.from(alice, opts...)
		assert.Equal(t, 2*time.Second, timeOf(func() {
			assert.Equal(t, []codes.Code{ok, ok}, c.says("a b"))
			assert.NoError(t, c.chat("c d"))
			assert.NoError(t, e.from(bob, opts...).say("e"))
			_, err := grpc_health_v1.NewHealthClient(c).Check(c.ctx, &grpc_health_v1.HealthCheckRequest{})
			assert.NoError(t, err)
			_, err = grpc_health_v1.NewHealthClient(c).Watch(c.ctx, &grpc_health_v1.HealthCheckRequest{})
			assert.NoError(t, err)
		}))
	})
	run(t, "by priority", func(t *testing.T) {
		c := newEcho(t).from(alice, throttled(oneASecond(t), grpclimit.ThrottleOptions{Priority: lengthOfRequest})...)
		assert.NoError(t, c.say("a"))
		batch := make(chan time.Duration)
		go func() { batch <- timeOf(func() { assert.NoError(t, c.say("b")) }) }()
		synctest.Wait()
		assert.Equal(t, time.Second, timeOf(func() { assert.NoError(t, c.say("urgent")) }))
		assert.Equal(t, 2*time.Second, <-batch)
	})
	run(t, "a call that is not sent has a status", func(t *testing.T) {
		limiter := aMinute(t, 3)
		c := newEcho(t).from(alice, throttled(limiter, grpclimit.ThrottleOptions{Cost: lengthOfRequest})...)
		ends := func(err error, code codes.Code, cause error) {
			assert.Equal(t, refusal{code: code}, refusalIn(err))
			assert.ErrorIs(t, err, cause)
			assert.NotContains(t, err.Error(), "ratelimiter:")
		}
		ends(c.say("four"), exhausted, ratelimiter.ErrCostTooLarge)
		assert.NoError(t, c.say("abc"))
		assert.Zero(t, timeOf(func() { ends(c.within(time.Second).say("a"), codes.DeadlineExceeded, context.DeadlineExceeded) }))
		leaving, cancel := c.cancellable()
		time.AfterFunc(time.Second, cancel)
		ends(leaving.say("a"), codes.Canceled, context.Canceled)
		limiter.Close()
		ends(c.chat("a"), codes.Unavailable, ratelimiter.ErrClosed)
	})
}

func TestThrottlePauses(t *testing.T) {
	for name, tc := range map[string]struct {
		code     codes.Code
		delay    *durationpb.Duration
		maxBlock time.Duration
		want     time.Duration
	}{
		"as asked":     {exhausted, durationpb.New(250 * time.Millisecond), 0, 250 * time.Millisecond},
		"unavailable":  {codes.Unavailable, durationpb.New(time.Minute), 0, time.Minute},
		"MaxBlock":     {exhausted, durationpb.New(time.Minute), time.Second, time.Second},
		"for ever":     {exhausted, &durationpb.Duration{Seconds: 1 << 62}, 0, time.Hour},
		"negative":     {exhausted, durationpb.New(-time.Minute), 0, 0},
		"no delay":     {exhausted, nil, 0, 0},
		"another code": {codes.Aborted, durationpb.New(time.Minute), 0, 0},
	} {
		for kind, call := range map[string]func(client, string) error{"unary": client.say, "stream": client.chat} {
			run(t, name+", "+kind, func(t *testing.T) {
				opts := grpclimit.ThrottleOptions{Key: grpclimit.Metadata("user"), MaxBlock: tc.maxBlock}
				c := asking(t, tc.code, tc.delay).from(alice, throttled(aMinute(t, 100), opts)...)
				assert.Equal(t, tc.code, status.Code(call(c.with("user", "ann"), "stop")))
				assert.Zero(t, timeOf(func() {
					assert.NoError(t, call(c.with("user", "ben"), "a"))
					assert.NoError(t, call(c, "b"))
				}), "other keys go on")
				assert.Equal(t, tc.want, timeOf(func() { assert.NoError(t, call(c.with("user", "ann"), "c")) }))
			})
		}
	}
	run(t, "long enough for our own server", func(t *testing.T) {
		c := serve(t, aMinute(t, 1), grpclimit.Options{}).from(alice, throttled(aMinute(t, 100), grpclimit.ThrottleOptions{})...)
		assert.Equal(t, time.Minute, timeOf(func() { assert.Equal(t, []codes.Code{ok, exhausted, ok}, c.says("a b c")) }))
	})
}

func TestThrottleInFlight(t *testing.T) {
	global := grpclimit.ThrottleOptions{Key: grpclimit.Global}
	run(t, "calls take turns", func(t *testing.T) {
		c := newEcho(t).from(alice, throttled(atOnce(t, 2), global)...)
		assert.Equal(t, 30*time.Second, timeOf(func() {
			assert.Equal(t, map[codes.Code]int{ok: 6}, burst(6, func(int) error { return c.say("slow") }))
		}))
	})
	for name, end := range map[string]func(client, stream, context.CancelFunc){
		"is read to its end":   func(c client, s stream, _ context.CancelFunc) { assert.NoError(c.t, s.end()) },
		"fails":                func(c client, s stream, _ context.CancelFunc) { assert.Error(c.t, s.say("wrong")) },
		"is cancelled":         func(_ client, _ stream, cancel context.CancelFunc) { cancel() },
		"loses its connection": func(c client, _ stream, _ context.CancelFunc) { c.Close() },
	} {
		run(t, "a stream holds its place until it "+name, func(t *testing.T) {
			places := atOnce(t, 1)
			c, cancel := newEcho(t).from(alice, throttled(places, global)...).cancellable()
			s := c.open(chatMethod)
			assert.NoError(t, s.say("a"))
			time.Sleep(5 * time.Minute)
			assert.Zero(t, remaining(t, places, "global"))
			end(c, s, cancel)
			synctest.Wait()
			assert.Equal(t, 1, remaining(t, places, "global"))
		})
	}
	run(t, "a stream that a later interceptor refuses holds none", func(t *testing.T) {
		places := atOnce(t, 1)
		tooCostly := grpclimit.ThrottleOptions{Cost: func(*grpclimit.Call) int { return 2 }}
		c := newEcho(t).from(alice, append(throttled(places, global), throttled(aMinute(t, 1), tooCostly)...)...)
		assert.Equal(t, exhausted, status.Code(c.chat("a")))
		assert.Equal(t, 1, remaining(t, places, "global"))
	})
}
