package grpclimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter/grpclimit"
)

func TestEachMessage(t *testing.T) {
	run(t, "the opening and each message are charged, and the end is free", func(t *testing.T) {
		c := serve(t, aMinute(t, 5), grpclimit.Options{EachMessage: true}).from(alice)
		assert.NoError(t, c.chat("a b"))
		s := c.open(chatMethod)
		assert.NoError(t, s.say("c"))
		assert.Equal(t, refusal{exhausted, time.Minute}, refusalIn(s.say("d")))
	})
	run(t, "a call with one request is charged once", func(t *testing.T) {
		limiter := aMinute(t, 5)
		c := serve(t, limiter, grpclimit.Options{EachMessage: true}).from(alice)
		assert.NoError(t, c.say("a"))
		assert.NoError(t, c.open(listenMethod).say("b"))
		assert.Equal(t, 3, remaining(t, limiter, "203.0.113.7"))
	})
	run(t, "Cost sees the request of a server-streaming call", func(t *testing.T) {
		letters := aMinute(t, 5)
		c := serve(t, letters, grpclimit.Options{EachMessage: true, Cost: lengthOfRequest}).from(alice)
		assert.NoError(t, c.open(listenMethod).say("abc"))
		assert.Equal(t, 2, remaining(t, letters, "203.0.113.7"))
		assert.Equal(t, refusal{exhausted, time.Minute}, refusalIn(c.open(listenMethod).say("def")))
	})
	run(t, "a handler cannot read past a refusal, or hide it", func(t *testing.T) {
		e := serve(t, oneASecond(t), grpclimit.Options{EachMessage: true})
		e.stream = func(_ any, s grpc.ServerStream) error {
			assert.Equal(t, exhausted, status.Code(s.RecvMsg(new(text))))
			time.Sleep(time.Minute)
			assert.Equal(t, exhausted, status.Code(s.RecvMsg(new(text))))
			return nil
		}
		assert.Equal(t, exhausted, status.Code(e.from(alice).chat("a")))
	})
	run(t, "MaxWait paces a stream", func(t *testing.T) {
		c := serve(t, oneASecond(t), grpclimit.Options{EachMessage: true, MaxWait: time.Minute}).from(alice)
		assert.Equal(t, 3*time.Second, timeOf(func() { assert.NoError(t, c.chat("a b c")) }))
	})
	run(t, "beside limits on streams", func(t *testing.T) {
		opened, letters, places := aMinute(t, 5), aMinute(t, 10), atOnce(t, 1)
		c := serve(t, opened, grpclimit.Options{
			Count: func(code codes.Code) bool { return code != ok },
			Also:  []grpclimit.Limit{{Limiter: letters, EachMessage: true, Cost: lengthOfRequest, Block: time.Hour}, {Limiter: places}},
		}).from(alice)
		assert.NoError(t, c.chat("abc defg"))
		assert.Equal(t, 3, remaining(t, letters, "203.0.113.7"), "messages are not refunded")
		assert.Equal(t, refusal{exhausted, time.Hour}, refusalIn(c.chat("hi jk")))
		assert.Equal(t, 4, remaining(t, opened, "203.0.113.7"))
		assert.Equal(t, 1, remaining(t, places, "203.0.113.7"))
		assert.Equal(t, exhausted, status.Code(c.chat("")), "a blocked key opens no stream, even for free")
	})
}
