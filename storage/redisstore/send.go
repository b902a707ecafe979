package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/shared"
)

// A scriptCall is one call of a script.
type scriptCall struct {
	script *script
	args   []any // the whole command, as go-redis takes it; send fills in the first two
	reply  *redis.Cmd
}

// newScriptCall leaves the caller to append the keys, and then the arguments.
func newScriptCall(sc *script, keys, args int) *scriptCall {
	return &scriptCall{script: sc, args: append(make([]any, 0, 3+keys+args), nil, nil, keys)}
}

func onKey(sc *script, key string, args ...any) *scriptCall {
	c := newScriptCall(sc, 1, len(args))
	c.args = append(append(c.args, key), args...)
	return c
}

// once keeps go-redis from sending a command again after a lost reply, which would charge twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// send makes the calls in one round trip, or two if the server has lost a script.
func (s *Storage) send(ctx context.Context, to redis.UniversalClient, calls ...*scriptCall) {
	for _, c := range calls {
		c.args[0], c.args[1] = "evalsha", c.script.hash
	}
	pipeline(ctx, to, calls)
	var again []*scriptCall
	for _, c := range calls {
		if err := c.reply.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") { // so nothing ran
			c.args[0], c.args[1] = "eval", c.script.source
			again = append(again, c)
		}
	}
	if again != nil {
		shared.Heard(ctx)
		pipeline(ctx, to, again)
	}
	for _, c := range calls {
		c.reply.SetErr(s.explain(c.reply.Err()))
	}
}

func pipeline(ctx context.Context, to redis.UniversalClient, calls []*scriptCall) {
	for _, c := range calls {
		c.reply = redis.NewCmd(ctx, c.args...)
		c.reply.SetFirstKeyPos(3)
	}
	var err error
	if len(calls) == 1 {
		err = to.Process(ctx, once{calls[0].reply})
	} else {
		pipe := to.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, once{c.reply}) // only queues
		}
		_, err = pipe.Exec(ctx)
	}
	for _, c := range calls {
		if c.reply.Err() == nil && c.reply.Val() == nil { // it was never sent
			c.reply.SetErr(err)
		}
	}
}
