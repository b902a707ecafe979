package storages

import (
	"cmp"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// counterSource is the least that a limiter on Redis could do. Through rueidis, which
// pipelines concurrent callers by itself, it is at least as fast as rueidislimiter.
const counterSource = `
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return count`

var counterScript, counterHash = rueidis.NewLuaScript(counterSource), redis.NewScript(counterSource).Hash()

// counter charges each of the keys, in one round trip.
func counter(c rueidis.Client, limit int64, keys ...string) (allowed bool, err error) {
	args := []string{"3600000"}
	if len(keys) == 1 {
		count, err := counterScript.Exec(ctx, c, keys, args).AsInt64()
		return count <= limit, err
	}
	commands := make(rueidis.Commands, len(keys))
	for i, key := range keys { // Lua.ExecMulti would load the script each time
		commands[i] = c.B().Evalsha().Sha1(counterHash).Numkeys(1).Key(key).Arg(args...).Build()
	}
	allowed = true
	for _, reply := range c.DoMulti(ctx, commands...) {
		count, replyErr := reply.AsInt64()
		allowed, err = allowed && count <= limit, cmp.Or(err, replyErr)
	}
	return allowed, err
}

func allRefused(d dialer) measure.Row {
	l, c := load{"64 callers, 30 keys, all refused", 64, 30}, d.rueidis()
	ours := measure.Must(ratelimiter.New(algorithms.NewTokenBucket(1, time.Hour, 1), ratelimiter.Options{Storage: redisstore.New(d.goRedis(0), redisstore.Options{})}))
	return measure.Compare(l.name,
		l.rate("ratelimiter", func(key string) error {
			_, err := ours.GetOrAdd(key).Take(ctx, 1)
			return err
		}),
		l.rate("rueidis counter", func(key string) error {
			_, err := counter(c, 1, key)
			return err
		}))
}

func twoLimits(d dialer) measure.Row {
	l, c := load{"64 callers, a user's limit and a global one", 64, 10_000}, d.rueidis()
	s := redisstore.New(d.goRedis(0), redisstore.Options{})
	users, global := limiterOn(s, algorithms.TokenBucket{}), limiterOn(s, algorithms.FixedWindow{}).GetOrAdd("global")
	return measure.Compare(l.name,
		l.rate("ratelimiter", func(key string) error {
			results, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: users.GetOrAdd(key), Cost: 1}, ratelimiter.Charge{Bucket: global, Cost: 1})
			return verdict(results.Strictest().Allowed, err)
		}),
		l.rate("rueidis counter", func(key string) error { return verdict(counter(c, limit, key, "global")) }))
}

// inFlightP99 has each client take a place and release it in turn, and times each call.
func inFlightP99(d dialer) measure.Row {
	ours := clients(16, d.addr, func(string) decider {
		l := limiterOn(redisstore.New(d.goRedis(0), redisstore.Options{}), algorithms.InFlight{})
		var held ratelimiter.Result
		return func(key string) (err error) {
			if held.Allowed {
				l.GetOrAdd(key).Release(held)
				held = ratelimiter.Result{}
				return nil
			}
			held, err = l.GetOrAdd(key).Take(ctx, 1)
			return verdict(held.Allowed, err)
		}
	})
	counters := clients(16, d.addr, func(string) decider {
		c := d.rueidis()
		return func(key string) error { return verdict(counter(c, limit, key)) }
	})
	return measure.Compare("p99 in ms: the same, on an in-flight limit", p99("ratelimiter", ours), p99("rueidis counter", counters))
}
