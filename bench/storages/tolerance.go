package storages

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/storage/redisstore"
)

const (
	onePercent = 0.01
	tolerant   = "tolerance 1%"
	exact      = "exact"

	// Writes come up to 0.8 s after their calls. So a sample pays for those of its warm-up in place of its own last ones.
	warmUp     = 800 * time.Millisecond
	longSample = 2 * warmUp
)

// A stream is so many callers, each of which asks next for its keys.
type stream struct {
	name    string
	callers int
	next    func() string
}

func userNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "user-" + strconv.Itoa(i)
	}
	return names
}

func uniform(n int) func() string {
	names := userNames(n)
	return func() string { return names[rand.IntN(n)] }
}

func zipf(n int) func() string {
	names := userNames(n)
	return func() string { return names[int(math.Pow(float64(n), rand.Float64()))-1] }
}

func alwaysNew() func() string {
	var count atomic.Int64
	return func() string { return "new-" + strconv.FormatInt(count.Add(1), 10) }
}

// run returns the number of calls. Caller i uses decider i, counting round.
func (s stream) run(length time.Duration, deciders ...decider) float64 {
	var calls atomic.Int64
	var over atomic.Bool
	var wg sync.WaitGroup
	for caller := range s.callers {
		wg.Go(func() {
			n := int64(0)
			for d := deciders[caller%len(deciders)]; !over.Load(); n++ {
				measure.Check(d(s.next()))
			}
			calls.Add(n)
		})
	}
	time.Sleep(length)
	over.Store(true)
	wg.Wait()
	return float64(calls.Load())
}

// ours has a new limiter on each storage for a sample. calls includes the warm-up.
func (s stream) ours(tolerance float64, storages ...ratelimiter.Storage) (perSecond, calls float64) {
	var deciders []decider
	for _, storage := range storages {
		l := limiterWith(storage, algorithms.TokenBucket{}, tolerance)
		defer l.Close()
		deciders = append(deciders, taker(l))
	}
	untimed := s.run(warmUp, deciders...)
	began := time.Now()
	timed := s.run(longSample, deciders...)
	return timed / time.Since(began).Seconds(), untimed + timed
}

func (s stream) ourRate(name string, tolerance float64, storages ...ratelimiter.Storage) measure.Contender {
	return measure.Contender{Name: name, Sample: func() float64 {
		perSecond, _ := s.ours(tolerance, storages...)
		return perSecond
	}}
}

func (s stream) peerRate(name string, d decider) measure.Contender {
	return measure.Contender{Name: name, Sample: func() float64 {
		began := time.Now()
		return s.run(sampleTime, d) / time.Since(began).Seconds()
	}}
}

// Tolerance compares a limiter that may overshoot by 1% with peers that are exact, and with itself at 0.
func Tolerance() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	near := dialer{&servers, testserver.Redis(&servers).Addr}
	client, peerClient := near.goRedis(0), near.rueidis()
	script := func(key string) error { return verdict(counter(peerClient, limit, key)) }
	busy := stream{"64 callers, 20,000 keys", 64, uniform(20_000)}
	flood := stream{"64 callers, a new key each call", 64, alwaysNew()}

	rates := measure.Table{Title: "Redis, decisions a second", Better: measure.Higher}
	for _, s := range []stream{
		busy,
		{"1 caller, 20,000 keys", 1, busy.next},
		{"64 callers, 1,000 keys", 64, uniform(1000)},
		{"64 callers, Zipf on 100,000 keys", 64, zipf(100_000)},
		{"64 callers, a million keys", 64, uniform(1_000_000)},
		flood,
	} {
		measure.Check(client.FlushAll(ctx).Err())
		rates.Rows = append(rates.Rows, measure.Compare(s.name,
			s.ourRate(tolerant, onePercent, redisstore.New(client, redisstore.Options{})),
			s.ourRate(exact, 0, redisstore.New(client, redisstore.Options{})),
			s.peerRate("rueidis counter", script)))
	}
	return []measure.Table{rates, tolerantPostgres(&servers, busy), tolerantCosts(near, flood), tolerantCluster(&servers, busy)}
}

func tolerantPostgres(servers *measure.Servers, s stream) measure.Table {
	storage, connect := startPostgres(servers)
	return measure.Table{Title: "Postgres, decisions a second", Better: measure.Higher, Rows: []measure.Row{measure.Compare(s.name,
		s.ourRate(tolerant, onePercent, storage),
		s.peerRate("upserts, pool of 16", upsert(connect("&pool_max_conns=16"))),
		s.peerRate("upserts, pool of 64", upsert(connect("&pool_max_conns=64"))),
	)}}
}

func bothModes(cell string, sample func(tolerance float64) float64) measure.Row {
	return measure.Compare(cell,
		measure.Contender{Name: tolerant, Sample: func() float64 { return sample(onePercent) }},
		measure.Contender{Name: exact, Sample: func() float64 { return sample(0) }})
}

func tolerantCosts(near dialer, flood stream) measure.Table {
	distant := dialer{near.servers, testserver.NewProxy(near.servers, near.addr, 30*time.Millisecond).Addr}.goRedis(0)
	client, next := near.goRedis(0), uniform(1000)
	return measure.Table{Title: "Redis, costs", Rows: []measure.Row{
		bothModes("p99 in µs: 30 ms away, 16 callers who pause for 1 ms, 1,000 keys", func(tolerance float64) float64 {
			l := limiterWith(redisstore.New(distant, redisstore.Options{}), algorithms.TokenBucket{}, tolerance)
			defer l.Close()
			take, each := taker(l), make([][]float64, 16)
			var deciders []decider
			for i := range each {
				deciders = append(deciders, func(key string) error {
					time.Sleep(time.Millisecond)
					began := time.Now()
					err := take(key)
					each[i] = append(each[i], time.Since(began).Seconds()*1e6)
					return err
				})
			}
			stream{callers: len(each), next: next}.run(longSample, deciders...)
			return measure.Quantile(slices.Concat(each...), 0.99)
		}),
		bothModes("MB of heap after 5 s of new keys", func(tolerance float64) float64 {
			measure.Check(client.FlushAll(ctx).Err())
			l := limiterWith(redisstore.New(client, redisstore.Options{}), algorithms.TokenBucket{}, tolerance)
			defer l.Close()
			flood.run(5*time.Second, taker(l))
			return heapSize() / 1e6
		}),
	}}
}

func heapSize() float64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// tolerantCluster has 16 clients, which stand for processes, on three masters.
func tolerantCluster(servers *measure.Servers, busy stream) measure.Table {
	var addrs []string
	var masters []*redis.Client
	for _, master := range testserver.RedisCluster(servers) {
		addrs, masters = append(addrs, master.Addr), append(masters, dialer{servers, master.Addr}.goRedis(0))
	}
	var storages []ratelimiter.Storage
	for range 16 {
		c := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
		servers.Cleanup(func() { c.Close() })
		storages = append(storages, redisstore.New(c, redisstore.Options{}))
	}
	cpu := func() (seconds float64) {
		for _, master := range masters {
			seconds += cpuSeconds(master)
		}
		return seconds
	}
	table := measure.Table{Title: "Redis Cluster of 3 masters, 16 clients of 4 callers"}
	for _, keys := range []struct {
		name string
		next func() string
	}{{"1,000 keys", uniform(1000)}, {"20,000 keys", busy.next}} {
		s, costs := stream{callers: 64, next: keys.next}, map[float64][]float64{}
		table.Rows = append(table.Rows, bothModes(keys.name+": decisions a second", func(tolerance float64) float64 {
			before := cpu()
			perSecond, calls := s.ours(tolerance, storages...)
			costs[tolerance] = append(costs[tolerance], (cpu()-before)*1e6/calls)
			return perSecond
		}), bothModes(keys.name+": µs of Redis CPU a decision", func(tolerance float64) float64 { return measure.Quantile(costs[tolerance], 0.5) }))
	}
	return table
}
