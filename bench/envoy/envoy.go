// Package envoy runs cmd/envoy-ratelimit beside envoyproxy/ratelimit.
package envoy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/envoytest"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// build returns the two binaries. module is the folder that pins the original.
func build(t testserver.T, module string) (ours, original string) {
	dir := t.TempDir()
	original = filepath.Join(dir, "original")
	if out, err := exec.Command("go", "-C", module, "build", "-o", original, "github.com/envoyproxy/ratelimit/src/service_cmd").CombinedOutput(); err != nil {
		t.Fatalf("building the original: %v\n%s", err, out)
	}
	return measure.Must(servicetest.BuildCommand(dir, "envoy-ratelimit")), original
}

const (
	callers = 64
	users   = 10_000
	sample  = time.Second

	// With a tolerance, Redis gets a call's charge up to a second later. So that sample
	// is longer, and Redis's CPU is read only after the last write.
	tolerantSample = 4 * time.Second
)

// limits has one for each user and one for each of 20 paths, and so many more for named tenants.
func limits(perUser, tenants int) string {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, `domain: edge
descriptors:
  - {key: user, rate_limit: {unit: hour, requests_per_unit: %d}}
  - {key: path, rate_limit: {unit: minute, requests_per_unit: 100000000}}
`, perUser)
	for i := range tenants {
		fmt.Fprintf(&yaml, "  - key: user\n    value: u%d\n    rate_limit:\n      unit: hour\n      requests_per_unit: %d\n", i, perUser)
	}
	return yaml.String()
}

// A contender is a running service.
type contender struct {
	name  string
	conn  *grpc.ClientConn
	redis *testserver.Server // nil if it has none

	isTolerant bool
}

// A result is one sample.
type result struct{ perSecond, p99, redisMicros float64 }

// load has the callers share one connection, as the requests of one of Envoy's workers do.
func (c contender) load(requests []encoded, callers int) result {
	latencies, redisBefore, began := make([][]float64, callers), c.redisSeconds(), time.Now()
	length, lastWrite := sample, time.Duration(0)
	if c.isTolerant {
		length, lastWrite = tolerantSample, time.Second
	}
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			for sent := time.Now(); sent.Sub(began) < length; {
				ctx, stop := context.WithTimeout(context.Background(), time.Second) // Envoy's calls have a deadline
				measure.Check(c.conn.Invoke(ctx, rls.RateLimitService_ShouldRateLimit_FullMethodName, requests[rand.IntN(len(requests))], nil))
				stop()
				now := time.Now()
				latencies[i], sent = append(latencies[i], now.Sub(sent).Seconds()*1e3), now
			}
		})
	}
	all.Wait()
	took, each := time.Since(began), slices.Concat(latencies...)
	calls := float64(len(each))
	time.Sleep(lastWrite)
	return result{calls / took.Seconds(), measure.Quantile(each, 0.99), (c.redisSeconds() - redisBefore) * 1e6 / calls}
}

var cpuTimes = regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`)

func (c contender) redisSeconds() (sum float64) {
	if c.redis == nil {
		return 0
	}
	for _, found := range cpuTimes.FindAllStringSubmatch(c.redis.Command("INFO cpu"), -1) {
		sum += measure.Must(strconv.ParseFloat(found[1], 64))
	}
	return sum
}

// The original's settings, of which each cell takes the best for each figure.
var originalSettings = [][]string{
	{"REDIS_POOL_SIZE=1", "REDIS_PIPELINE_WINDOW=150us"},
	{"REDIS_POOL_SIZE=1"},
}

// Run measures the whole suite.
func Run() []measure.Table {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // of the callers alone
	var binaries measure.Servers
	defer binaries.Close()
	ours, original := build(&binaries, "envoy/original")
	requests := make([]encoded, users)
	for i := range requests {
		requests[i] = measure.Must(proto.Marshal(envoytest.Request("edge", fmt.Sprint("user=u", i), fmt.Sprint("path=/", i%20))))
	}

	rate := measure.Table{Title: "calls a second", Better: measure.Higher}
	p99 := measure.Table{Title: "99th percentile, ms", Better: measure.Lower}
	redis := measure.Table{Title: "µs of Redis's CPU a call", Better: measure.Lower}
	for _, cell := range []struct {
		name                    string
		callers, users, perUser int
		oursOnly                string // the original rejects a file with a field that it does not know
	}{
		{"64 callers", callers, users, 1_000_000, ""},
		{"64 callers, every user over the limit", callers, users, 1, ""},
		{"1 caller", 1, users, 1_000_000, ""},
		{"64 callers, tolerance 1%", callers, users, 1_000_000, "tolerance: 1%\n"},
		{"64 callers, tolerance 1%, 1,000 users", callers, 1000, 1_000_000, "tolerance: 1%\n"},
	} {
		var servers measure.Servers
		yaml := limits(cell.perUser, 0)
		contenders := []contender{onRedis(&servers, "ours", ours, cell.oursOnly+yaml)}
		for _, settings := range originalSettings {
			contenders = append(contenders, onRedis(&servers, "original", original, yaml, append(settings, "LOCAL_CACHE_SIZE_IN_BYTES=10000000", "GOGC=400")...))
		}
		results := race(contenders, requests[:cell.users], cell.callers)
		rate.Rows = append(rate.Rows, row(cell.name, results, slices.Max, func(r result) float64 { return r.perSecond }))
		p99.Rows = append(p99.Rows, row(cell.name, results, slices.Min, func(r result) float64 { return r.p99 }))
		redis.Rows = append(redis.Rows, row(cell.name, results, slices.Min, func(r result) float64 { return r.redisMicros }))
		servers.Close()
	}
	return []measure.Table{rate, p99, redis, variations(ours, requests), loading(ours, original)}
}

func onRedis(servers *measure.Servers, name, binary, yaml string, environ ...string) contender {
	redis := testserver.Redis(servers)
	conn := envoytest.New(servers, yaml, append(environ, "REDIS_URL="+redis.Addr)...).Start(binary).Dial(lightClient...)
	return contender{name, conn, redis, strings.Contains(yaml, "tolerance")}
}

// race returns the samples of each contender, after one to warm up.
func race(contenders []contender, requests []encoded, callers int) [][]result {
	results := make([][]result, len(contenders))
	for round := range measure.Rounds + 1 {
		for i, c := range contenders {
			if r := c.load(requests, callers); round > 0 {
				results[i] = append(results[i], r)
			}
		}
	}
	return results
}

func row(cell string, results [][]result, best func([]float64) float64, figure func(result) float64) measure.Row {
	var medians []float64
	for _, samples := range results {
		var figures []float64
		for _, r := range samples {
			figures = append(figures, figure(r))
		}
		medians = append(medians, measure.Quantile(figures, 0.5))
	}
	return measure.Row{Cell: cell, Figures: []measure.Figure{{Name: "ours", Value: medians[0]}, {Name: "the original", Value: best(medians[1:])}}}
}

// variations shows what a large file, another algorithm and another storage change.
func variations(binary string, requests []encoded) measure.Table {
	var servers measure.Servers
	defer servers.Close()
	plain := limits(1_000_000, 0)
	var contenders []measure.Contender
	for _, c := range []contender{
		onRedis(&servers, "2 descriptors in the file", binary, plain),
		onRedis(&servers, "100,000", binary, limits(1_000_000, 100_000)),
		onRedis(&servers, "token buckets", binary, strings.ReplaceAll(plain, "{unit:", "{algorithm: token_bucket, unit:")),
		{name: "in memory", conn: envoytest.New(&servers, plain, "BACKEND_TYPE=memory").Start(binary).Dial(lightClient...)},
		{name: "no limit matches", conn: envoytest.New(&servers, "domain: other", "BACKEND_TYPE=memory").Start(binary).Dial(lightClient...)},
	} {
		contenders = append(contenders, measure.Contender{Name: c.name, Sample: func() float64 { return c.load(requests, callers).perSecond }})
	}
	return measure.Table{Title: "our calls a second", Rows: []measure.Row{measure.Compare("64 callers", contenders...)}}
}

func loading(ours, original string) measure.Table {
	var servers measure.Servers
	defer servers.Close()
	redis, yaml := testserver.Redis(&servers), limits(1_000_000, 100_000)
	start := func(name, binary string) measure.Contender {
		return measure.Contender{Name: name, Sample: func() float64 {
			s := envoytest.New(&servers, yaml, "REDIS_URL="+redis.Addr)
			began := time.Now()
			defer s.Start(binary).Kill()
			return time.Since(began).Seconds()
		}}
	}
	return measure.Table{Title: "seconds to start", Better: measure.Lower,
		Rows: []measure.Row{measure.Compare("100,000 descriptors", start("ours", ours), start("the original", original))}}
}
