package storages

import (
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

var redisLimiters = []struct {
	name string
	on   func(*redis.Client) decider
}{
	{"ratelimiter", func(c *redis.Client) decider {
		return taker(limiterOn(redisstore.New(c, redisstore.Options{}), algorithms.TokenBucket{}))
	}},
	{"redis_rate", func(c *redis.Client) decider {
		l := redis_rate.NewLimiter(c)
		return func(key string) error {
			r, err := l.Allow(ctx, key, redis_rate.Limit{Rate: limit, Burst: limit, Period: per})
			return verdict(err == nil && r.Allowed == 1, err)
		}
	}},
	{"ulule", func(c *redis.Client) decider {
		l := ulule.New(measure.Must(ululeredis.NewStore(c)), ulule.Rate{Limit: limit, Period: per})
		return func(key string) error {
			r, err := l.Get(ctx, key)
			return verdict(!r.Reached, err)
		}
	}},
	{"throttled", func(c *redis.Client) decider {
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(limit, per), MaxBurst: limit - 1}
		l := measure.Must(throttled.NewGCRARateLimiterCtx(measure.Must(throttledredis.NewCtx(c, "throttled:")), quota))
		l.SetMaxCASAttemptsLimit(1_000_000)
		return func(key string) error {
			limited, _, err := l.RateLimitCtx(ctx, key, 1)
			return verdict(!limited, err)
		}
	}},
}

// Redis compares the limiters on one server, each with a pool as large as its callers.
func Redis() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	server := testserver.Redis(&servers)
	dial := func(addr string) *redis.Client {
		c := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 64})
		servers.Cleanup(func() { c.Close() })
		return c
	}
	admin := dial(server.Addr)
	info := func(section, field string) float64 {
		return measure.Must(strconv.ParseFloat(measure.Must(admin.InfoMap(ctx, section).Result())[section][field], 64))
	}
	compare := func(cell string, contender func(name string, connect func(addr string) decider) measure.Contender) measure.Row {
		var contenders []measure.Contender
		for _, l := range redisLimiters {
			contenders = append(contenders, contender(l.name, func(addr string) decider { return l.on(dial(addr)) }))
		}
		return measure.Compare(cell, contenders...)
	}

	rates := measure.Table{Title: "Redis, decisions a second", Better: measure.Higher}
	for _, l := range loads {
		rates.Rows = append(rates.Rows, compare(l.name, func(name string, connect func(string) decider) measure.Contender {
			return l.rate(name, connect(server.Addr))
		}))
	}

	distant := testserver.NewProxy(&servers, server.Addr, 2*time.Millisecond)
	costs := measure.Table{Title: "Redis, costs", Better: measure.Lower, Rows: []measure.Row{
		compare("p99 in ms: 16 clients, 1 key, 2 ms away", func(name string, connect func(string) decider) measure.Contender {
			clients := make([]decider, 16)
			for i := range clients {
				clients[i] = connect(distant.Addr)
			}
			return measure.Contender{Name: name, Sample: func() float64 {
				latencies, _ := load{callers: len(clients), keys: 1}.run(clients...)
				return measure.Quantile(latencies, 0.99)
			}}
		}),
		compare("µs of Redis CPU a decision: "+loads[1].name, func(name string, connect func(string) decider) measure.Contender {
			d, cpu := connect(server.Addr), func() float64 { return info("CPU", "used_cpu_sys") + info("CPU", "used_cpu_user") }
			return measure.Contender{Name: name, Sample: func() float64 {
				before := cpu()
				latencies, _ := loads[1].run(d)
				return (cpu() - before) * 1e6 / float64(len(latencies))
			}}
		}),
		compare("bytes of Redis memory a key, after 1 to 16 calls", func(name string, connect func(string) decider) measure.Contender {
			const callers, keys = 64, 32
			d := connect(server.Addr)
			return measure.Contender{Name: name, Sample: func() (bytes float64) {
				measure.Check(admin.FlushAll(ctx).Err())
				measure.NsPerOp(callers, keys, func(caller, i int) {
					for range 1 + i%16 {
						measure.Check(d("user-" + strconv.Itoa(caller*keys+i)))
					}
				})
				for _, key := range measure.Must(admin.Keys(ctx, "*").Result()) {
					bytes += float64(measure.Must(admin.MemoryUsage(ctx, key).Result()))
				}
				return bytes / callers / keys
			}}
		}),
	}}
	return []measure.Table{rates, costs, byAlgorithm("Redis, calls a second by 64 callers", redisstore.New(admin, redisstore.Options{}))}
}
