// Bench measures the library beside its peers, and prints Markdown tables.
//
//	go -C bench run .                  every suite
//	go -C bench run . decisions redis  some of them
//	go -C bench run . -write           also rewrite the tables and pictures in docs/
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/bench/envoy"
	"github.com/ratelimiter/ratelimiter/bench/file"
	"github.com/ratelimiter/ratelimiter/bench/inprocess"
	"github.com/ratelimiter/ratelimiter/bench/interceptors"
	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/bench/middleware"
	"github.com/ratelimiter/ratelimiter/bench/outgoing"
	"github.com/ratelimiter/ratelimiter/bench/picture"
	"github.com/ratelimiter/ratelimiter/bench/replay"
	"github.com/ratelimiter/ratelimiter/bench/service"
	"github.com/ratelimiter/ratelimiter/bench/storages"
)

var order = []string{"decisions", "inputs", "verbs", "memory", "flood", "file", "redis", "memcached", "postgres", "tolerance", "middleware", "interceptors", "outgoing", "service", "envoy", "replay"}

var suites = map[string]func() []measure.Table{
	"decisions":    inprocess.Run,
	"inputs":       inprocess.Inputs,
	"verbs":        inprocess.Verbs,
	"memory":       inprocess.Memory,
	"flood":        inprocess.Flood,
	"file":         file.Run,
	"postgres":     storages.Postgres,
	"tolerance":    storages.Tolerance,
	"redis":        storages.Redis,
	"memcached":    storages.Memcached,
	"middleware":   middleware.Run,
	"interceptors": interceptors.Run,
	"outgoing":     outgoing.Run,
	"envoy":        envoy.Run,
	"service":      service.Run,
	"replay":       replay.Run,
}

func main() {
	write := flag.Bool("write", false, "rewrite the tables and pictures in docs/")
	flag.IntVar(&measure.Rounds, "rounds", measure.Rounds, "samples of each contender in each cell")
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = order
	}
	if measure.Rounds < 1 || slices.ContainsFunc(names, func(name string) bool { return suites[name] == nil }) {
		log.Fatalf("usage: bench [-write] [-rounds N] [SUITE ...], where N is positive and a suite is one of %v", order)
	}

	if len(names) > 1 { // each in a process of its own, so that none pays for another's heap
		for _, name := range names {
			cmd := exec.Command(os.Args[0], fmt.Sprint("-write=", *write), fmt.Sprint("-rounds=", measure.Rounds), name)
			cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
			measure.Check(cmd.Run())
		}
		return
	}
	var tables strings.Builder
	for _, table := range suites[names[0]]() {
		fmt.Fprintln(&tables, table)
	}
	fmt.Print(tables.String())
	if *write {
		publish(names[0], tables.String())
	}
}

// section matches a suite's part of the performance page.
func section(suite string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)<!-- ` + suite + ` -->.*?<!-- end -->`)
}

// publish draws the chart from the page, so that the two always agree.
func publish(suite, tables string) {
	const docs = "../docs/"
	page := string(measure.Must(os.ReadFile(docs + "performance.md")))
	page = section(suite).ReplaceAllLiteralString(page, "<!-- "+suite+" -->\n\n"+tables+"<!-- end -->")

	var groups []picture.Group
	for _, g := range [][2]string{{"In memory", "decisions"}, {"Redis", "redis"}, {"memcached", "memcached"}, {"Middleware", "middleware"}} {
		groups = append(groups, picture.Group{Title: g[0], Ratios: measure.Ratios(section(g[1]).FindString(page))})
	}
	for name, text := range map[string]string{"performance.md": page, "performance.svg": picture.Ratios(groups), "algorithms.svg": picture.Algorithms()} {
		measure.Check(os.WriteFile(docs+name, []byte(text), 0o644))
	}
}
