package replay

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/accesslog"
	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/arithmetic"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

// measuringRules stand in for a rule file. Only the first is given to the engine, to find each request's client.
func measuringRules() (*rulefile.File, error) {
	return rulefile.Read("built-in rules", strings.NewReader(`{
		"algorithm": "SlidingWindowLog",
		"trustedProxies": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1", "fc00::/7"],
		"routes": [
			{"name": "per second", "route": "/*", "key": "ip", "limit": 1000000000, "interval": "1s"},
			{"name": "per minute", "route": "/*", "key": "ip", "limit": 1000000000, "interval": "1m"},
			{"name": "per hour", "route": "/*", "key": "ip", "limit": 1000000000, "interval": "1h"}
		]}`))
}

// secretParts are a query string, and all from the headers of a JSON line on.
var secretParts = regexp.MustCompile(`(\?)[^\s"]+|("headers"|"request_[A-Z]).*`)

// withoutSecrets is for a line that was cut short, as the last of a log in use often is. Reports are passed around.
func withoutSecrets(l *accesslog.Line) *report.Line {
	if l == nil {
		return nil
	}
	return &report.Line{File: l.File, Number: l.Number, Text: secretParts.ReplaceAllString(l.Text, "$1$2...")}
}

func timeOf(at int64) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return time.Unix(0, at).UTC()
}

func (r *replay) report(stats *accesslog.Stats) *report.Report {
	r.counter.axis.extendTo(r.log.to, r.counter.tallies)
	out := &report.Report{
		Lines: stats.Lines, Skipped: stats.Skipped, FirstSkipped: withoutSecrets(stats.FirstSkipped),
		From: timeOf(r.log.from), To: timeOf(r.log.to), Refused: r.refused,
		Suggesting: r.suggesting, Warnings: r.logWarnings(stats), Rules: make([]report.Rule, len(r.counter.tallies)),
	}
	if r.suggesting {
		out.Proxy = r.log.trustedProxy
	}
	for i := range r.counter.tallies {
		t, rule := &r.counter.tallies[i], &out.Rules[i]
		*rule = report.Rule{
			Name: t.rule.Name, Algorithm: rulefile.AlgorithmName(t.rule.Algorithm), Burst: t.rule.Quota.Burst, Shadow: t.rule.Shadow,
			Matched: t.matched.total, Refused: t.refused.total, Held: t.held, Keys: len(t.keys),
			Warnings: r.ruleWarnings(t), Top: t.top(r.suggesting), Timeline: r.timeline(t),
		}
		if !r.suggesting {
			rule.Limit = &t.rule.Quota.Limit
		}
		if !t.rule.InFlight() {
			rule.Interval = rulefile.FormatDuration(t.rule.Quota.Per)
		}
		t.summarizeKeys(rule)
	}
	return out
}

func (r *replay) timeline(t *tally) report.Timeline {
	steps, axis := 0, &r.counter.axis
	if t.matched.total > 0 {
		steps = axis.step(r.log.to) + 1
	}
	line := report.Timeline{
		From: time.Unix(axis.from, 0).UTC(), StepSeconds: axis.seconds,
		Allowed: t.matched.padded(steps), Refused: t.refused.padded(steps),
	}
	for i, refused := range line.Refused {
		line.Allowed[i] -= refused
	}
	return line
}

const topKeys = 10

// top returns the keys that were refused most, or else those with the highest peaks.
func (t *tally) top(byPeak bool) []report.Key {
	order := func(a, b report.Key) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.Peak, a.Peak), cmp.Compare(b.Matched, a.Matched), cmp.Compare(a.Key, b.Key))
	}
	top := []report.Key{}
	for name, k := range t.keys {
		row := report.Key{Key: name, Matched: k.matched, Refused: k.refused, Peak: toInt(k.peak), FirstRefused: timeOf(k.first), LastRefused: timeOf(k.last)}
		if i, _ := slices.BinarySearchFunc(top, row, order); i < topKeys && (byPeak || k.refused > 0) {
			top = slices.Insert(top[:min(len(top), topKeys-1)], i, row)
		}
	}
	for i := range top {
		top[i].Key = t.rule.Key.Label(top[i].Key)
	}
	return top
}

func toInt(n int64) int { return int(min(n, math.MaxInt)) }

func (t *tally) summarizeKeys(rule *report.Rule) {
	keysByPeak := map[int]int{}
	var keysRefusedBy [len(compared)]int
	for _, k := range t.keys {
		rule.KeysRefused += min(k.refused, 1)
		if !k.otherQuota { // the rule's limit is not theirs
			keysByPeak[toInt(k.peak)]++
		}
		for i := range keysRefusedBy {
			keysRefusedBy[i] += int(k.refusedBy >> i & 1)
		}
	}

	rule.Peaks, rule.Algorithms = []report.Peak{}, []report.Outcome{}
	for _, peak := range slices.Sorted(maps.Keys(keysByPeak)) {
		rule.Peaks = append(rule.Peaks, report.Peak{Peak: peak, Keys: keysByPeak[peak]})
	}
	rule.Suggestions = t.suggestions(rule.Peaks)
	for i := 0; t.compares && len(t.keys) > 0 && i < len(compared); i++ {
		rule.Algorithms = append(rule.Algorithms, report.Outcome{
			Algorithm: rulefile.AlgorithmName(compared[i]), Refused: t.refusedBy[i], KeysRefused: keysRefusedBy[i],
		})
	}
}

func (t *tally) suggestions(peaks []report.Peak) []report.Suggestion {
	suggestions, keys := []report.Suggestion{}, 0
	for _, p := range peaks {
		keys += p.Keys
	}
	if keys == 0 {
		return suggestions
	}
	i, refused := len(peaks)-1, 0
	for _, perThousand := range []int{0, 1, 10} {
		for ; (refused+peaks[i].Keys)*1000 <= keys*perThousand; i-- {
			refused += peaks[i].Keys
		}
		s := report.Suggestion{PercentOfKeys: float64(perThousand) / 10, Limit: peaks[i].Peak, KeysRefused: refused}
		if q := t.rule.Quota; q.Burst > 0 {
			s.Burst = toInt(arithmetic.Mul(int64(s.Limit), int64(q.Burst)).DivUp(int64(q.Limit)))
		}
		suggestions = append(suggestions, s)
	}
	return suggestions
}
