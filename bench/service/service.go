// Package service measures the built command under wrk, beside nginx's limit_req
// and an empty net/http handler. Each server has one core and wrk the other.
// It needs Linux, wrk, nginx and redis-server.
package service

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
	"github.com/ratelimiter/ratelimiter/rules"
)

// Run measures the whole suite.
func Run() []measure.Table {
	r := newRig()
	defer r.Close()
	return append(r.headline(), r.inputs(), r.setups(), r.withTolerance(), r.features(), r.onFile(), loading())
}

const (
	plenty = `"limit": 1000000, "interval": "1s"`
	scarce = `"limit": 1, "interval": "1h"`
)

// routes returns a file with n rules, for /r0/{id} and so on.
func routes(n int, fields string) string {
	each := make([]string, n)
	for i := range each {
		each[i] = fmt.Sprintf(`{"route": "/r%d/{id}", %s}`, i, fields)
	}
	return `{"routes": [` + strings.Join(each, ",\n") + `]}`
}

// usual has 10,000 keys, spread over n routes.
func usual(n int) load { return load{key: `"user-" .. i`, routes: n} }

func (r *rig) headline() []measure.Table {
	p99s := map[string][]float64{}
	contender := func(name, url string, l load) measure.Contender {
		return measure.Contender{Name: name, Sample: func() float64 {
			perSecond, p99 := r.wrk(url, l)
			p99s[name] = append(p99s[name], p99)
			return perSecond
		}}
	}
	all := measure.Compare("",
		contender("ratelimiter", r.ours(routes(10, plenty)), usual(10)),
		contender("empty net/http", r.empty(), usual(10)),
		contender("nginx limit_req", r.nginx(false), usual(10)),
		contender("with 10,000 rules", r.ours(routes(10_000, plenty)), usual(10_000)),
	).Figures
	latency := measure.Row{Cell: "10,000 keys"}
	for _, f := range all {
		latency.Figures = append(latency.Figures, measure.Figure{Name: f.Name, Value: measure.Quantile(p99s[f.Name], 0.5)})
	}
	return []measure.Table{
		{Title: "service, requests a second", Better: measure.Higher, Rows: []measure.Row{
			{Cell: "beside no limiter", Figures: []measure.Figure{all[0], all[1]}},
			{Cell: "beside nginx", Figures: []measure.Figure{all[0], all[2]}},
			{Cell: "10 rules beside 10,000", Figures: []measure.Figure{all[0], all[3]}},
		}},
		{Title: "service, p99 in ms", Rows: []measure.Row{latency}},
	}
}

func (r *rig) contender(name, url string, l load) measure.Contender {
	return measure.Contender{Name: name, Sample: func() float64 {
		perSecond, _ := r.wrk(url, l)
		return perSecond
	}}
}

func (r *rig) inputs() measure.Table {
	table := measure.Table{Title: "service by input, requests a second", Better: measure.Higher}
	for _, c := range []struct {
		cell, fields string
		load
	}{
		{"Zipf keys", plenty, load{key: `"user-" .. math.floor(10000 ^ math.random())`}},
		{"a new key every time", plenty, load{key: `"user-" .. i`, fresh: true}},
		{"200-byte keys", plenty, load{key: `string.rep("k", 190) .. string.format("%010d", i)`}},
		{"mostly refusals", scarce, load{key: `"user-" .. i`, refused: true}},
	} {
		table.Rows = append(table.Rows, measure.Compare(c.cell,
			r.contender("ratelimiter", r.ours(routes(10, c.fields)), c.load),
			r.contender("nginx limit_req", r.nginx(c.refused), c.load)))
	}
	return table
}

func (r *rig) setups() measure.Table {
	one := routes(10, plenty)
	three := strings.Replace(one, "[", `[{"route": "/*", "limit": 1000000000, "interval": "1m"}, {"route": "/r0/*", `+plenty+"},", 1)
	ipv6 := load{key: `string.format("2001:db8:%x::1", i)`, header: `X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /r0/7\r\nX-Forwarded-For`}
	return measure.Table{Title: "service by set-up, requests a second", Rows: []measure.Row{measure.Compare("10,000 keys",
		r.contender("one rule a request", r.ours(one), usual(1)),
		r.contender("three rules", r.ours(three), usual(1)),
		r.contender("forward auth, IPv6", r.ours(one, "-mode", "caddy"), ipv6),
		r.contender("Redis", r.ours(one, "-storage", "redis://"+testserver.Redis(r).Addr), usual(1)),
	)}}
}

// withTolerance times the second of two runs, which pays for the writes that the first has left.
func (r *rig) withTolerance() measure.Table {
	table := measure.Table{Title: "service at a tolerance of 1%, requests a second", Better: measure.Higher}
	for _, c := range [][2]string{{"10,000 keys, a limit per minute", `"limit": 1000000, "interval": "1m"`}, {"10,000 keys, a limit per second", plenty}} {
		file := routes(1, c[1]+`, "tolerance": "1%"`)
		redis := r.contender("Redis", r.ours(file, "-storage", "redis://"+testserver.Redis(r).Addr), usual(1))
		table.Rows = append(table.Rows, measure.Compare(c[0],
			measure.Contender{Name: redis.Name, Sample: func() float64 {
				defer time.Sleep(time.Second) // or its last write would fall in memory's time
				redis.Sample()
				return redis.Sample()
			}},
			r.contender("memory", r.ours(file), usual(1))))
	}
	return table
}

// onFile has a rule under which every key lasts for a day, and so is written. The writer shares the server's core.
func (r *rig) onFile() measure.Table {
	table := measure.Table{Title: "service on a file, requests a second", Better: measure.Higher}
	daily := routes(1, `"algorithm": "FixedWindowCounter", "limit": 1000000, "interval": "1d"`)
	for _, c := range []struct {
		cell string
		load
	}{
		{"10,000 keys", usual(1)},
		{"a new key every time", load{key: `"user-" .. i`, fresh: true}},
	} {
		file := r.contender("file", r.ours(daily, "-storage=file:"+filepath.Join(r.TempDir(), "usage.db")), c.load)
		table.Rows = append(table.Rows, measure.Compare(c.cell,
			measure.Contender{Name: file.Name, Sample: func() float64 {
				defer time.Sleep(time.Second) // or its last write would fall in memory's time
				return file.Sample()
			}},
			r.contender("memory", r.ours(daily), c.load)))
	}
	return table
}

// overridden returns a file whose one rule has n overrides.
func overridden(n int) string {
	each := make([]string, n)
	for i := range each {
		each[i] = fmt.Sprintf(`"user-%d": {"limit": %d}`, i, 1_000_000+i)
	}
	return routes(1, plenty+`, "overrides": {`+strings.Join(each, ",\n")+"}")
}

func (r *rig) features() measure.Table {
	keyed := func(name, key string, l load) measure.Contender {
		return r.contender(name, r.ours(routes(1, plenty+`, "key": `+key)), l)
	}
	in := func(header, prefix string) load {
		return load{header: `X-Rate-Limit-Key: k\r\n` + header, key: fmt.Sprintf(`%q .. i`, prefix)}
	}
	const costs = `, "costs": {"POST": 5, "GET /r0/export": 50, "/r0/status": 0}`
	return measure.Table{Title: "service by feature, requests a second", Rows: []measure.Row{measure.Compare("10,000 keys",
		r.contender("none", r.ours(routes(1, plenty)), usual(1)),
		keyed("path", `"path:id"`, in("X-Original-Path", "/r0/user-")),
		keyed("query", `"query:user"`, in("X-Original-Path", "/r0/7?page=2&user=user-")),
		keyed("cookie", `"cookie:session"`, in("Cookie", "theme=dark; session=user-")),
		keyed("bearer", `"bearer"`, in("Authorization", "Bearer user-")),
		keyed("a list", `["path:id", "bearer"]`, in("Authorization", "Bearer user-")),
		r.contender("costs", r.ours(routes(1, plenty+costs)), load{header: `X-Original-Method: GET\r\nX-Rate-Limit-Key`, key: usual(1).key}),
		r.contender("100,000 overrides", r.ours(overridden(100_000)), usual(1)),
	)}}
}

func loading() measure.Table {
	table := measure.Table{Title: "loading a rule file, ms"}
	for _, c := range [][2]string{{"10,000 rules", routes(10_000, plenty)}, {"100,000 rules", routes(100_000, plenty)}, {"100,000 overrides", overridden(100_000)}} {
		file := []byte(c[1])
		table.Rows = append(table.Rows, measure.Compare(c[0], measure.Contender{Name: "ratelimiter", Sample: func() float64 {
			began := time.Now()
			measure.Check(measure.Must(rules.New(measure.Must(rules.Parse("bench", file)), rules.Options{})).Close())
			return time.Since(began).Seconds() * 1000
		}}))
	}
	return table
}
