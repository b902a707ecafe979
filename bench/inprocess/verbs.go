package inprocess

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/storage/ristretto"
)

var everyAlgorithm = []algorithms.Algorithm{
	algorithms.TokenBucket{}, algorithms.FixedWindow{}, algorithms.SlidingWindowCounter{}, algorithms.SlidingWindowLog{},
}

func limiterOf(a algorithms.Algorithm, q algorithms.Quota, opts ratelimiter.Options) *ratelimiter.BucketLimiter {
	opts.DeleteAfter = time.Hour
	return measure.Must(ratelimiter.New(measure.Must(algorithms.New(a, q)), opts))
}

// Nothing comes back under plenty during a run, and nothing runs out.
var plenty = algorithms.Quota{Limit: 1_000_000, Per: 1_000_000 * time.Hour}

type limiter = *ratelimiter.BucketLimiter

func allow(l limiter, key string) bool { return l.GetOrAdd(key).Allow() }

func passed(r ratelimiter.Result, err error) bool { return r.Allowed && err == nil }

var verbs = []struct {
	name string
	opts ratelimiter.Options
	call func(l limiter, key string) bool
}{
	{name: "Allow", call: allow},
	{name: "Take", call: func(l limiter, key string) bool { return passed(l.GetOrAdd(key).Take(ctx, 1)) }},
	{name: "Allow, named", call: allow, opts: ratelimiter.Options{Name: "api"}},
	{name: "Allow, with OnDecision", call: allow, opts: ratelimiter.Options{OnDecision: func(string, ratelimiter.Result, error) {}}},
	{name: "Allow, with OnEvent", call: allow, opts: ratelimiter.Options{OnEvent: func(context.Context, ratelimiter.Event) {}}},
	{name: "Allow, WithPriority", call: func(l limiter, key string) bool { return l.GetOrAdd(key).WithPriority(1).Allow() }},
	{name: "Allow, WithQuota", call: func(l limiter, key string) bool {
		return l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: 2 * plenty.Limit, Per: plenty.Per}).Allow()
	}},
	{name: "Allow, every tenth key blocked", call: func(l limiter, key string) bool {
		b := l.GetOrAdd(key)
		if allowed := b.Allow(); !allowed || key[len(key)-1] != '0' {
			return true
		}
		return b.Block(ctx, time.Hour) == nil
	}},
	{name: "Wait, with no need to", call: func(l limiter, key string) bool { return l.GetOrAdd(key).Wait(ctx) == nil }},
	{name: "Peek", call: func(l limiter, key string) bool { return passed(l.GetOrAdd(key).Peek(ctx)) }},
	{name: "Spend", call: func(l limiter, key string) bool { return passed(l.GetOrAdd(key).Spend(ctx, 1)) }},
	{name: "TakeAll of two", call: func(l limiter, key string) bool {
		rs, err := ratelimiter.TakeAll(ctx, ratelimiter.Charge{Bucket: l.GetOrAdd(key), Cost: 1}, ratelimiter.Charge{Bucket: l.GetOrAdd(key[1:]), Cost: 1})
		return passed(rs.Strictest(), err)
	}},
	{name: "Take and Settle", call: func(l limiter, key string) bool {
		r, err := l.GetOrAdd(key).Take(ctx, 2)
		return passed(r, err) && l.GetOrAdd(key).Settle(ctx, r, 1) == nil
	}},
	{name: "Block and Reset", call: func(l limiter, key string) bool {
		return l.GetOrAdd(key).Block(ctx, time.Hour) == nil && l.GetOrAdd(key).Reset(ctx) == nil
	}},
}

// Verbs times each verb under each algorithm, and the storages in process, on one core.
func Verbs() (tables []measure.Table) {
	measure.OnCores(1, func() {
		tables = []measure.Table{verbTable(), calendarTable(), inFlightTable(), logTable(), ristrettoTable()}
	})
	return tables
}

// All the cells are sampled in the same rounds, so that rows compare as well as columns.
func verbTable() measure.Table {
	w := uniform("", generous, names(10_000, user))
	var contenders []measure.Contender
	for _, verb := range verbs {
		for _, a := range everyAlgorithm {
			l := limiterOf(a, plenty, verb.opts)
			defer l.Close()
			contenders = append(contenders, w.timed(strings.ReplaceAll(a.Name(), "-", " "), func(key string) bool { return verb.call(l, key) }))
		}
	}
	figures, table := measure.Compare("", contenders...).Figures, measure.Table{Title: "ns per call, 10,000 keys"}
	for i, verb := range verbs {
		table.Rows = append(table.Rows, measure.Row{Cell: verb.name, Figures: figures[i*len(everyAlgorithm):][:len(everyAlgorithm)]})
	}
	return table
}

// calendarTable gives each key a quota of its own in every cell, as a program with plans does.
func calendarTable() measure.Table {
	const keys = 100_000
	zone, all := measure.Must(time.LoadLocation("Europe/Berlin")), names(keys, user)
	w := uniform("", generous, all)
	timed := func(name string, a algorithms.Algorithm, anchorOf func(key string) time.Time) measure.Contender {
		l := limiterOf(a, plenty, ratelimiter.Options{})
		return w.timed(name, func(key string) bool {
			return passed(l.GetOrAdd(key).WithQuota(algorithms.Quota{Limit: plenty.Limit, Per: algorithms.Month, Anchor: anchorOf(key)}).Take(ctx, 1))
		})
	}
	first := time.Now().Unix() - 3*keys*60
	own := func(key string) time.Time {
		n, _ := strconv.Atoi(strings.TrimLeftFunc(key, func(c rune) bool { return c < '0' || c > '9' }))
		return time.Unix(first+int64(n)*60, 0).In(zone)
	}
	shared := func(key string) time.Time { own(key); return time.Unix(first, 0).In(zone) } // the same work as own
	return measure.Table{Title: "ns per take, 100,000 keys", Rows: []measure.Row{measure.Compare("a month",
		timed("fixed window", algorithms.FixedWindow{}, shared),
		timed("calendar, one anchor", algorithms.CalendarWindow{}, shared),
		timed("calendar, an anchor for each key", algorithms.CalendarWindow{}, own),
	)}}
}

func inFlightTable() measure.Table {
	table := measure.Table{Title: "ns per call"}
	for _, w := range []workload{uniform("1 key", generous, names(1, user)), uniform("10,000 keys", generous, names(10_000, user))} {
		rate := limiterOf(algorithms.TokenBucket{}, algorithms.Quota{Limit: 1 << 30, Per: plenty.Per}, ratelimiter.Options{})
		places := limiterOf(algorithms.InFlight{}, algorithms.Quota{Limit: 10, Per: 10 * time.Second}, ratelimiter.Options{})
		table.Rows = append(table.Rows, measure.Compare(w.name,
			w.timed("a token bucket's take", func(key string) bool { return passed(rate.GetOrAdd(key).Take(ctx, 1)) }),
			w.timed("an in-flight take and release", func(key string) bool {
				r, err := places.GetOrAdd(key).Take(ctx, 1)
				places.GetOrAdd(key).Release(r)
				return passed(r, err)
			})))
	}
	return table
}

func logTable() measure.Table {
	timed := func(name string, limit int, spacing time.Duration) measure.Contender {
		l := limiterOf(algorithms.SlidingWindowLog{}, algorithms.Quota{Limit: limit, Per: time.Duration(limit) * spacing}, ratelimiter.Options{})
		return uniform("", generous, names(1, user)).timed(name, func(key string) bool { allow(l, key); return true })
	}
	row := func(cell string, spacing time.Duration) measure.Row {
		return measure.Compare(cell, timed("limit 10", 10, spacing), timed("limit 100,000", 100_000, spacing))
	}
	return measure.Table{Title: "ns per sliding-log decision", Rows: []measure.Row{row("allowing, as old hits expire", 50*time.Nanosecond), row("denying", time.Minute)}}
}

func ristrettoTable() measure.Table {
	cached := keyed{"ratelimiter on ristretto", func(limit) (func(string) bool, func()) {
		s := measure.Must(ristretto.New(ristretto.Options{}))
		l := limiterOf(algorithms.TokenBucket{}, plenty, ratelimiter.Options{Storage: s})
		return func(key string) bool { return allow(l, key) }, func() { l.Close(); s.Close() }
	}}
	table := measure.Table{Title: "ns per decision", Better: measure.Lower}
	for _, w := range []workload{uniform("10,000 keys", generous, names(10_000, user)), uniform("1,000,000 keys", generous, names(1_000_000, user))} {
		table.Rows = append(table.Rows, w.compare([]keyed{cached, sethvargo}, 1)...)
	}
	return table
}
