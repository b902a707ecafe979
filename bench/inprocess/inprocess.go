// Package inprocess times keyed decisions in memory, beside other Go limiters.
package inprocess

import (
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

const user = "user-%07d"

var everyone = slices.Concat([]keyed{ours}, peers)

// Run returns the table of ratios to the peers.
func Run() []measure.Table {
	table := measure.Table{Title: "ns per decision", Better: measure.Lower}
	for _, w := range []workload{
		uniform("1 key, allowing", generous, names(1, user)),
		uniform("1 key, denying", spent, names(1, user)),
		uniform("10,000 keys", generous, names(10_000, user)),
		uniform("1,000,000 keys", generous, names(1_000_000, user)),
	} {
		table.Rows = append(table.Rows, w.compare(everyone, 1, 2)...)
	}
	return []measure.Table{table}
}

// Inputs compares the same limiters, on one core, with traffic of other shapes.
func Inputs() []measure.Table {
	table := measure.Table{Title: "ns per decision", Better: measure.Lower}
	for _, size := range []struct {
		keys int
		name string
	}{{10_000, "10,000"}, {100_000, "100,000"}} {
		for _, w := range []workload{
			zipf("Zipf over "+size.name+" keys", names(size.keys, user)),
			uniform(size.name+" keys of 200 bytes", generous, names(size.keys, strings.Repeat("k", 188)+user)),
			uniform(size.name+" IPv6 addresses", generous, names(size.keys, "2001:db8:85a3:8d3:1319:8a2e:%x")),
			uniform(size.name+" keys, all refused", spent, names(size.keys, user)),
		} {
			table.Rows = append(table.Rows, w.compare(everyone, 1)...)
		}
	}
	table.Rows = append(table.Rows,
		filling("a new key each call, to 100,000", everyone, names(100_000, user)),
		filling("a new key each call, to 1,000,000", everyone, names(1_000_000, user)))
	return []measure.Table{table}
}
