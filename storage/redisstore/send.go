package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/redis/go-redis/v9"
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
// It calls answered, unless nil, in between.
func send(ctx context.Context, to redis.UniversalClient, answered func(), calls ...*scriptCall) {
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
		if answered != nil {
			answered()
		}
		pipeline(ctx, to, again)
	}
	for _, c := range calls {
		if err := c.reply.Err(); err != nil {
			c.reply.SetErr(explain(err))
		}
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

// commands are all that the storage runs, as an ACL rule.
const commands = "+eval +evalsha +time +get +mget +getrange +exists +set +append +pttl +pexpire +persist +del"

// Each version of Redis and Valkey words these in its own way.
var (
	forbidden = regexp.MustCompile(`NOPERM|ACL failure|no permissions|user executing the script can't`)
	unknown   = regexp.MustCompile(`(?i)unknown (redis |valkey )?command|syntax error|non deterministic`)
)

// explain tells a server that can never work from one that is out, and adds the remedy.
func explain(err error) error {
	if _, fromServer := errors.AsType[redis.Error](err); !fromServer {
		return err
	}
	switch {
	case forbidden.MatchString(err.Error()):
		return fmt.Errorf("redisstore: %w: the Redis user lacks a right (%w); give it the keys under the prefix, and %s", errors.ErrUnsupported, err, commands)
	case unknown.MatchString(err.Error()):
		return fmt.Errorf("redisstore: %w: the server lacks a command (%w); use Redis 6.2 or later or Valkey, with none of these renamed: %s", errors.ErrUnsupported, err, commands)
	}
	return err
}

// wroteNothing reports whether a script call that failed certainly changed no key.
func wroteNothing(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) {
		return true
	}
	// Redis refuses a script for these only before its first write.
	return redis.IsOOMError(err) || redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || redis.IsAuthError(err) ||
		redis.IsClusterDownError(err) || redis.IsMasterDownError(err) || redis.IsNoReplicasError(err) ||
		redis.HasErrorPrefix(err, "MISCONF") || redis.HasErrorPrefix(err, "BUSY ")
}

// misrouted reports whether a call went where its keys are not, so that nothing ran.
func misrouted(err error) bool {
	return redis.HasErrorPrefix(err, "CROSSSLOT") || redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}
