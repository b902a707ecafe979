package storages

import (
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

// A dialer makes clients that last as long as its servers.
type dialer struct {
	servers *measure.Servers
	addr    string
}

func (d dialer) goRedis(poolSize int) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: d.addr, PoolSize: poolSize})
	d.servers.Cleanup(func() { c.Close() })
	return c
}

func (d dialer) rueidis() rueidis.Client {
	c := measure.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{d.addr}, DisableCache: true, ForceSingleClient: true, PipelineMultiplex: -1}))
	d.servers.Cleanup(c.Close)
	return c
}

var redisLimiters = []struct {
	name string
	on   func(dialer) decider
}{
	{"ratelimiter", func(d dialer) decider {
		return taker(limiterOn(redisstore.New(d.goRedis(0), redisstore.Options{}), algorithms.TokenBucket{}))
	}},
	{"rueidis counter", func(d dialer) decider {
		c := d.rueidis()
		return func(key string) error { return verdict(counter(c, limit, key)) }
	}},
	{"redis_rate", func(d dialer) decider {
		l := redis_rate.NewLimiter(d.goRedis(64))
		return func(key string) error {
			r, err := l.Allow(ctx, key, redis_rate.Limit{Rate: limit, Burst: limit, Period: per})
			return verdict(err == nil && r.Allowed == 1, err)
		}
	}},
	{"ulule", func(d dialer) decider {
		l := ulule.New(measure.Must(ululeredis.NewStore(d.goRedis(64))), ulule.Rate{Limit: limit, Period: per})
		return func(key string) error {
			r, err := l.Get(ctx, key)
			return verdict(!r.Reached, err)
		}
	}},
	{"throttled", func(d dialer) decider {
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(limit, per), MaxBurst: limit - 1}
		l := measure.Must(throttled.NewGCRARateLimiterCtx(measure.Must(throttledredis.NewCtx(d.goRedis(64), "throttled:")), quota))
		l.SetMaxCASAttemptsLimit(1_000_000)
		return func(key string) error {
			limited, _, err := l.RateLimitCtx(ctx, key, 1)
			return verdict(!limited, err)
		}
	}},
}

// clients stand for processes: each has its own connections, and knows nothing of the others.
func clients(n int, addr string, connect func(addr string) decider) []decider {
	deciders := make([]decider, n)
	for i := range deciders {
		deciders[i] = connect(addr)
	}
	return deciders
}

// p99 gives each client one caller, and all the same key.
func p99(name string, clients []decider) measure.Contender {
	return measure.Contender{Name: name, Sample: func() float64 {
		latencies, _ := load{callers: len(clients), keys: 1}.run(clients...)
		return measure.Quantile(latencies, 0.99)
	}}
}

func cpuSeconds(server *redis.Client) float64 {
	info := measure.Must(server.InfoMap(ctx, "CPU").Result())["CPU"]
	return measure.Must(strconv.ParseFloat(info["used_cpu_sys"], 64)) + measure.Must(strconv.ParseFloat(info["used_cpu_user"], 64))
}

// Redis compares the limiters on one server. Ours has a default client, and the
// peers on go-redis a pool as large as their callers.
func Redis() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	server := testserver.Redis(&servers)
	near := dialer{&servers, server.Addr}
	admin := near.goRedis(0)
	compare := func(cell string, contender func(name string, connect func(addr string) decider) measure.Contender) measure.Row {
		var contenders []measure.Contender
		for _, l := range redisLimiters {
			contenders = append(contenders, contender(l.name, func(addr string) decider { return l.on(dialer{&servers, addr}) }))
		}
		return measure.Compare(cell, contenders...)
	}

	rates := measure.Table{Title: "Redis, decisions a second", Better: measure.Higher}
	for _, l := range loads {
		rates.Rows = append(rates.Rows, compare(l.name, func(name string, connect func(string) decider) measure.Contender {
			return l.rate(name, connect(server.Addr))
		}))
	}
	rates.Rows = append(rates.Rows, compare("4 clients of 16 callers, the same 10,000 keys", func(name string, connect func(string) decider) measure.Contender {
		return manyKeys.rate(name, clients(4, server.Addr, connect)...)
	}))

	others := measure.Table{Title: "Redis, other traffic, calls a second", Better: measure.Higher, Rows: []measure.Row{allRefused(near), twoLimits(near)}}

	distant := testserver.NewProxy(&servers, server.Addr, 2*time.Millisecond)
	costs := measure.Table{Title: "Redis, costs", Better: measure.Lower, Rows: []measure.Row{
		compare("p99 in ms: 16 clients, 1 key, 2 ms away", func(name string, connect func(string) decider) measure.Contender {
			return p99(name, clients(16, distant.Addr, connect))
		}),
		inFlightP99(dialer{&servers, distant.Addr}),
		compare("µs of Redis CPU a decision: "+manyKeys.name, func(name string, connect func(string) decider) measure.Contender {
			d := connect(server.Addr)
			return measure.Contender{Name: name, Sample: func() float64 {
				before := cpuSeconds(admin)
				latencies, _ := manyKeys.run(d)
				return (cpuSeconds(admin) - before) * 1e6 / float64(len(latencies))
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
	return []measure.Table{rates, others, costs, byAlgorithm("Redis, calls a second by 64 callers", redisstore.New(admin, redisstore.Options{}))}
}
