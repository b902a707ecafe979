package report

import (
	"io"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/internal/cli"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

func TestTextOfRules(t *testing.T) {
	r := reportOf(busyRule(), Rule{Name: "uploads", Limit: new(5), Shadow: true})
	r.Lines, r.Skipped, r.FirstSkipped = r.Lines+3, 3, &Line{"access.log", 1042, "not a request"}
	r.Rules[0].Held, r.Rules[0].Suggestions[0].Burst = 2, 100_000
	assert.Equal(t, `Replayed 1,284,310 requests from 2026-03-09 00:00:00 to 23:59:59 UTC.
The rules would have refused 61,204 of them (4.8%).
3 of 1,284,313 lines could not be read. The first is line 1,042 of access.log:
  not a request

Rule                        Limit   Requests  Refused    Keys  Keys refused
api               120 in 1 minute  1,284,310   61,204  18,411            14
uploads (shadow)      5 in flight          0        0       0             0

api: 120 in 1 minute, TokenBucket
  Refused 61,204 of 1,284,310 requests (4.8%), from 14 of 18,411 keys. Made 2 requests wait.

  Most refused keys  Requests  Refused    Peak  First (UTC)  Last (UTC)
  203.0.113.1          52,000   30,000  50,000     09:10:00    09:43:07
  203.0.113.2          26,000   15,000  25,000     09:10:00    09:43:07
  203.0.113.3          13,000    7,500  12,500     09:10:00    09:43:07
  203.0.113.4           6,500    3,750   6,250     09:10:00    09:43:07
  203.0.113.5           3,250    1,875   3,125     09:10:00    09:43:07

  To refuse                        Lowest limit  Keys refused
  none of the keys        50,000, burst 100,000             0
  up to 0.1% of the keys                     96            14
  up to 1% of the keys                       41           104

  At the same limit        Refused  Keys refused
  TokenBucket (this rule)   61,204            14
  FixedWindow               60,377            11
  SlidingWindowLog          63,950            19

A key's peak is the lowest limit that would never have refused it.
`, written(t, r.WriteText))
}

func TestTextSuggestsARuleFileThatLoads(t *testing.T) {
	text := written(t, suggestingReport().WriteText)
	assert.Regexp(t, `1 hour +50,000 \(refuses 0\) +1,800 \(refuses 14\) +41 \(refuses 104\)`, text)
	assert.Contains(t, text, "Busiest clients")

	_, example, _ := strings.Cut(text, "-f rules.json:\n")
	assert.Contains(t, example, `"limit": 1200, "interval": "1 minute"`)
	_, err := rulefile.Read("rules.json", strings.NewReader(example))
	assert.NoError(t, err)
}

func TestTextFitsAndHasNoControlCharacters(t *testing.T) {
	r := hostileReport()
	r.To = r.To.Add(2 * 365 * 24 * time.Hour) // for the longest form of times
	text := written(t, r.WriteText)
	require.True(t, utf8.ValidString(text))
	assert.Contains(t, text, hostileEscapes)
	assert.Contains(t, text, "2026-03-09 09:10:00")
	for line := range strings.SplitSeq(text, "\n") {
		assert.LessOrEqual(t, uniseg.StringWidth(line), 100, line)
		assert.False(t, strings.ContainsFunc(line, func(char rune) bool { return !unicode.IsPrint(char) }), "%q", line)
	}
}

func TestTextCountsRulesThatMatchedNothing(t *testing.T) {
	text := written(t, hugeReport().WriteText)
	assert.Contains(t, text, "95,990 more rules matched nothing.")
	assert.Equal(t, 4000, strings.Count(text, ": 5 in 1 second, FixedWindow"))
}

func TestEmptyLog(t *testing.T) {
	r := &Report{Suggesting: true, Rules: make([]Rule, 3)}
	assert.Equal(t, "The log has no requests.\n", written(t, r.WriteText))
	assert.Contains(t, written(t, r.WriteHTML), "The log has no requests.")
}

func TestWriteErrorsAreReturned(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	assert.ErrorIs(t, reportOf().WriteText(closed), io.ErrClosedPipe)
	assert.ErrorIs(t, reportOf().WriteHTML(closed), io.ErrClosedPipe)
}

func TestVisible(t *testing.T) {
	for text, want := range map[string]string{
		`Zoë "a\b" 界`:                       `Zoë "a\b" 界`,
		"\x1b]0;\a\t\x7f":                   `\x1b]0;\a\t\x7f`,
		"\u2066\u2028\u3164":                `\u2066\u2028\u3164`,
		"a\xc3":                             `a\xc3`,
		"0123456789abcdefghij":              "0123456789abcdefghij",
		"0123456789abcdefghijk":             "0123456789ab...ghijk",
		"a" + strings.Repeat("\x00", 9):     `a\x00\x00...\x00`,
		strings.Repeat("界", 11):             "界界界界界界...界界",
		"a" + strings.Repeat("\u0301", 100): "a" + strings.Repeat("\u0301", 11) + "..." + strings.Repeat("\u0301", 5),
	} {
		assert.Equal(t, want, cli.Visible(20, text))
	}
}

func TestShareKeepsTheExtremesApart(t *testing.T) {
	for part, want := range map[int]string{0: "0%", 1: "<0.1%", 1250: "12.5%", 9999: ">99.9%", 10_000: "100%"} {
		assert.Equal(t, want, share(part, 10_000))
	}
}
