package report

import (
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// start is not in UTC, to show that the forms convert it.
var start = time.Date(2026, 3, 9, 2, 0, 0, 0, time.FixedZone("", 2*3600))

// busyRule has a day of traffic with two short floods, and a few heavy keys among many light ones.
func busyRule() Rule {
	rule := Rule{
		Name: "api", Algorithm: "TokenBucket", Limit: new(120), Interval: "1 minute",
		Matched: 1_284_310, Refused: 61_204, Keys: 18_411, KeysRefused: 14,
		Suggestions: []Suggestion{{0, 50_000, 0, 0}, {0.1, 96, 0, 14}, {1, 41, 0, 104}},
		Algorithms:  []Outcome{{"TokenBucket", 61_204, 14}, {"FixedWindow", 60_377, 11}, {"SlidingWindowLog", 63_950, 19}},
		Peaks: []Peak{
			{1, 9000}, {2, 4200}, {4, 3100}, {9, 1400}, {17, 480}, {41, 127}, {96, 90}, {150, 8}, {420, 3}, {3100, 1}, {50_000, 2},
		},
		Timeline: Timeline{From: start, StepSeconds: 600, Allowed: make([]int, 144), Refused: make([]int, 144)},
	}
	for i := range rule.Timeline.Allowed {
		rule.Timeline.Allowed[i] = 8000 - int(5500*math.Cos(float64(i-18)/23)) + i*7919%900
	}
	copy(rule.Timeline.Refused[55:], []int{9000, 24_000, 21_000, 4100})
	copy(rule.Timeline.Refused[110:], []int{3100, 0, 0, 0, 0, 0, 4})
	for i := range 7 {
		rule.Top = append(rule.Top, Key{
			Key: fmt.Sprintf("203.0.113.%d", i+1), Matched: 52_000 >> i, Refused: 30_000 >> i, Peak: 50_000 >> i,
			FirstRefused: start.Add(550 * time.Minute), LastRefused: start.Add(583*time.Minute + 7*time.Second),
		})
	}
	return rule
}

// tinyRule has one key and one step of time.
func tinyRule(name string, limit *int) Rule {
	return Rule{
		Name: name, Algorithm: "FixedWindow", Limit: limit, Interval: "1 second", Matched: 1, Keys: 1,
		Peaks: []Peak{{1, 1}}, Timeline: Timeline{From: start, StepSeconds: 1, Allowed: []int{1}, Refused: []int{0}},
	}
}

func reportOf(rules ...Rule) *Report {
	return &Report{Lines: 1_284_310, From: start, To: start.Add(24*time.Hour - time.Second), Refused: 61_204, Rules: rules}
}

func suggestingReport() *Report {
	r := reportOf()
	r.Suggesting, r.Refused = true, 0
	for i, interval := range []string{"1 second", "1 minute", "1 hour"} {
		rule := busyRule()
		rule.Algorithm, rule.Limit, rule.Interval, rule.Timeline.Refused = "SlidingWindowLog", nil, interval, make([]int, 144)
		rule.Suggestions[1].Limit = 600 * (i + 1)
		r.Rules = append(r.Rules, rule)
	}
	return r
}

const (
	hostile        = "<script>x</script>\x1b[2J\r\n\u202e\xff\u009b"
	hostileEscapes = `\x1b[2J\r\n\u202e\xff\u009b`
)

// hostileReport has hostile text as a file, a skipped line, two warnings, a rule's name and a key.
func hostileReport() *Report {
	rule := busyRule()
	rule.Name, rule.Top[0].Key, rule.Warnings = hostile, hostile, []string{hostile}
	rule.Top[1].Key, rule.Top[2].Key = strings.Repeat("x", 5000), strings.Repeat("界", 500)
	r := reportOf(rule)
	r.Skipped, r.FirstSkipped = 1, &Line{File: hostile, Number: 1, Text: hostile}
	r.Warnings = []string{hostile, strings.Repeat("long words ", 30) + strings.Repeat("y", 300)}
	return r
}

// hugeReport has 100,000 rules. Every 25th matched, and the later ones refused more.
func hugeReport() *Report {
	rules := make([]Rule, 100_000)
	for i := range rules {
		rules[i] = Rule{Name: fmt.Sprint("rule-", i), Limit: new(5), Interval: "1 second"}
		if i%25 == 0 {
			rules[i] = tinyRule(rules[i].Name, new(5))
			rules[i].Matched, rules[i].Refused = i+1, i
		}
	}
	return reportOf(rules...)
}

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, write(&out))
	return out.String()
}
