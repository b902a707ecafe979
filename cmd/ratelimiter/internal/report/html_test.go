package report

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPageHasChartsForEachRuleThatMatched(t *testing.T) {
	rule := busyRule()
	rule.Keys += 2
	page := written(t, reportOf(Rule{Name: "idle"}, rule).WriteHTML)
	assert.Equal(t, 4, strings.Count(page, "<svg"), "two charts at two widths")
	for _, want := range []string{
		`<a href="#rule-0">api</a>`, `id="rule-0"`, "idle <small>matched nothing", ">Limit 120<", ">12:00<",
		"Each bar is 10 minutes.", "203.0.113.7", "leaves out 2 keys with another limit",
	} {
		assert.Contains(t, page, want)
	}
}

func TestPageKeepsLogTextAsTextAndFetchesNothing(t *testing.T) {
	page := written(t, hostileReport().WriteHTML)
	assert.True(t, utf8.ValidString(page))
	assert.Equal(t, 7, strings.Count(page, "&lt;script&gt;x&lt;/script&gt;"+hostileEscapes), "the rule's name shows twice")
	assert.NotRegexp(t, `<script|<link|src=|url\(|@import|href="[^#]|[\x1b\x{202e}]|x{100}`, page)
	assert.Contains(t, page, `content="default-src &#39;none&#39;;`)
}

func TestPageOfSuggestions(t *testing.T) {
	page := written(t, suggestingReport().WriteHTML)
	assert.Equal(t, 1, strings.Count(page, "<h3>Requests over time"))
	assert.Equal(t, 3, strings.Count(page, "<h3>Number of clients at each peak"))
	assert.NotContains(t, page, `class="limit`)
	assert.Contains(t, page, "&#34;limit&#34;: 1200")
}

func TestPageOfManyRulesShowsThoseThatRefusedMost(t *testing.T) {
	r := hugeReport()
	page := written(t, r.WriteHTML)
	assert.Equal(t, 50, strings.Count(page, "<section id="))
	assert.Contains(t, page, `<a href="#rule-0">rule-99975</a>`)
	assert.Contains(t, page, "4,000 rules matched requests. This page shows the 50")
	assert.Less(t, len(page), 1<<20)
	assert.Equal(t, "rule-0", r.Rules[0].Name, "the report keeps its order")
}

func TestPageMarksAnyLimitForOneKeyAndOneStep(t *testing.T) {
	for _, limit := range []int{0, 1, 7, math.MaxInt} {
		page := written(t, reportOf(tinyRule("one", &limit)).WriteHTML)
		assert.Contains(t, page, ">Limit "+number(limit)+"<")
		assert.NotRegexp(t, `[ML] (-|\d{4})|[ML] \d+ (-|\d{4})`, page, "a point is off the chart")
	}
}

func TestOneRefusalShowsBesideMillions(t *testing.T) {
	svg := written(t, Timeline{From: start, StepSeconds: 1, Allowed: []int{9e6, 9e6}, Refused: []int{1, 9e6}}.figure().Render)
	path := regexp.MustCompile(`d="([^"]*)" class="refused`).FindStringSubmatch(svg)
	require.NotNil(t, path)
	var x, base, end int
	_, err := fmt.Sscanf(path[1], "M %d %d\nL %d %d", &x, &base, &x, &end)
	require.NoError(t, err)
	assert.Equal(t, minBar, end-base)
}

func TestHistogramSplitsKeysAtTheLimit(t *testing.T) {
	peaks := []Peak{{0, 3}, {1, 9000}, {120, 40}, {121, 5}, {50_000, 2}, {math.MaxInt, 1}}
	for limit, want := range map[int]int{0: 9048, 1: 48, 100: 48, 120: 8, 50_000: 1, math.MaxInt: 0} {
		h, over := newHistogram(peaks, &limit), 0
		for _, keys := range h.keys[h.over:] {
			over += keys
		}
		assert.Equal(t, want, over, "limit %d", limit)
	}
}

func TestTimeAxisHasFewLabelsAtAnyStep(t *testing.T) {
	for _, step := range []int64{1, 5, 30, 300, 3600, day, 64 * day} {
		for _, steps := range []int{1, 49, 240} {
			ticks := Timeline{From: start.Add(7e9), StepSeconds: step, Allowed: make([]int, steps)}.timeAxis(narrowChart).ticks
			assert.NotEmpty(t, ticks, "%d steps of %d seconds", steps, step)
			assert.LessOrEqual(t, len(ticks), 5, "%d steps of %d seconds", steps, step)
		}
	}
}
