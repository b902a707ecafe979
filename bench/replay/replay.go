// Package replay times "ratelimiter replay" beside GoAccess, on the same log.
package replay

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/traffic"
)

// Each line matches the first rule, and two in five another too.
const rules = `{"routes": [
	{"name": "site", "route": "/*", "key": "ip", "limit": 100, "interval": "1m"},
	{"name": "api", "route": "/api/*", "key": "ip", "algorithm": "SlidingWindowCounter", "limit": 30, "interval": "1m"},
	{"name": "login", "route": "/login", "methods": ["POST"], "key": "ip", "algorithm": "SlidingWindowLog",
	 "limit": 5, "interval": "15m", "countStatus": [401], "block": "1h"}]}`

// otherPanels are all of GoAccess's but the one for client addresses. It is half as fast again without them.
const otherPanels = `VISITORS REQUESTS REQUESTS_STATIC NOT_FOUND OS BROWSERS VISIT_TIMES VIRTUAL_HOSTS REFERRERS REFERRING_SITES
	KEYPHRASES STATUS_CODES REMOTE_USER CACHE_STATUS GEO_LOCATION`

// Run measures the whole suite. It needs goaccess, and 2 GB in the system's temporary directory.
func Run() []measure.Table {
	var servers measure.Servers
	defer servers.Close()
	dir := servers.TempDir()
	binary, logFile, ruleFile := measure.Must(servicetest.Build(dir)), filepath.Join(dir, "access.log"), filepath.Join(dir, "rules.json")
	measure.Check(os.WriteFile(ruleFile, []byte(rules), 0o600))
	withRules, suggesting := []string{binary, "replay", "-f", ruleFile, logFile}, []string{binary, "replay", logFile}
	goaccess := []string{"goaccess", logFile, "--log-format=COMBINED", "--no-progress", "--no-global-config", "-q", "-o", filepath.Join(dir, "report.json")}
	for panel := range strings.FieldsSeq(otherPanels) {
		goaccess = append(goaccess, "--ignore-panel="+panel)
	}

	speed := measure.Table{Title: "lines a second", Better: measure.Higher}
	memory := measure.Table{Title: "peak MB"}
	for _, l := range []traffic.Log{
		{Lines: 1_000_000, Clients: 10_000, Length: 24 * time.Hour},
		{Lines: 1_000_000, Clients: 100_000, Length: 24 * time.Hour},
		{Lines: 10_000_000, Clients: 10_000, Length: 24 * time.Hour},
	} {
		f := measure.Must(os.Create(logFile))
		measure.Check(l.Write(f))
		measure.Check(f.Close())
		cell := fmt.Sprintf("%d million lines, up to %d clients", l.Lines/1_000_000, l.Clients)
		ours, suggests, peer := &program{l.Lines, withRules, 0}, &program{l.Lines, suggesting, 0}, &program{l.Lines, goaccess, 0}

		rounds := measure.Rounds
		measure.Rounds = min(rounds, max(3_000_000/l.Lines, 1)) // GoAccess takes several seconds for each million
		figures := measure.Compare(cell, ours.as("ratelimiter"), suggests.as("ratelimiter"), peer.as("GoAccess")).Figures
		measure.Rounds = rounds

		speed.Rows = append(speed.Rows,
			measure.Row{Cell: cell + ", three rules", Figures: []measure.Figure{figures[0], figures[2]}},
			measure.Row{Cell: cell + ", no rule file", Figures: []measure.Figure{figures[1], figures[2]}})
		memory.Rows = append(memory.Rows, measure.Row{Cell: cell, Figures: []measure.Figure{
			{Name: "three rules", Value: ours.peakMB}, {Name: "no rule file", Value: suggests.peakMB}, {Name: "GoAccess", Value: peer.peakMB},
		}})
	}
	return []measure.Table{speed, memory}
}

type program struct {
	lines  int
	argv   []string
	peakMB float64
}

func (p *program) as(name string) measure.Contender {
	return measure.Contender{Name: name, Sample: func() float64 {
		cmd, start := exec.Command(p.argv[0], p.argv[1:]...), time.Now()
		measure.Check(cmd.Run())
		p.peakMB = max(p.peakMB, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss/1024))
		return float64(p.lines) / time.Since(start).Seconds()
	}}
}
