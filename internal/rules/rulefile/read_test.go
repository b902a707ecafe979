package rulefile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
)

func read(t testing.TB, text string) *rulefile.File {
	t.Helper()
	file, err := rulefile.Read("f", strings.NewReader(text))
	require.NoError(t, err)
	return file
}

// withRule returns a file of one rule for every path.
func withRule(fields string) string { return `{"routes": [{"route": "/*", ` + fields + `}]}` }

func readRule(t testing.TB, fields string) *rulefile.Rule {
	t.Helper()
	return &read(t, withRule(fields)).Rules[0]
}

func errorLines(t *testing.T, text string) []string {
	t.Helper()
	_, err := rulefile.Read("f", strings.NewReader(text))
	require.Error(t, err, text)
	return strings.Split(err.Error(), "\n")
}

func TestEveryErrorIsReportedInTheOrderOfTheFile(t *testing.T) {
	lines := errorLines(t, `{ /* a comment of
		two lines */ "limitsIp": {"limit": -1, "window": "1s"},
		"routes": [
			{"interval": "30",
			 "methods": ["PSOT",
			   "GOT"], "limit": 1, "route": "/a"},
			{"route": "/b"},
		],
		"on failure": "ignore",
		"colour": 1,
	}`)
	want := []string{
		"2: limit must be", "4: interval: ", `5: unknown method "PSOT"`, `6: unknown method "GOT"`,
		"7: interval is missing", "7: limit is missing", "9: unknown onFailure", `10: unknown field "colour"`,
	}
	require.Len(t, lines, len(want))
	for i := range want {
		assert.Contains(t, lines[i], "f: line "+want[i])
	}
}

func TestManyErrorsEndInACount(t *testing.T) {
	for rules, want := range map[int]string{21: "f: and 1 more error", 50: "f: and 30 more errors", 5000: "f: and at least 980 more errors"} {
		lines := errorLines(t, `{"limitsIp": {"limit": "1/s"}, "routes": [`+strings.Repeat("\n"+`{"route": "/", "limit": 1},`, rules)+`]}`)
		require.Len(t, lines, 21)
		assert.Contains(t, lines[0], "line 2: interval is missing")
		assert.Equal(t, want, lines[20])
	}
}

func TestOneMistakeIsOneError(t *testing.T) {
	for text, want := range map[string]string{
		withRule(`"limt": 5, "interval": "1s", "burst": 9, "cost": 7`):                                   `unknown field "limt"`,
		withRule(`"algo": "CalendarWindow", "limit": "5/month", "zone": "UTC"`):                          `unknown field "algo"`,
		withRule(`"algorithm": "InFlite", "limit": 5, "cost": 2`):                                        "unknown algorithm",
		withRule(`"limit": "five", "interval": "1s", "cost": 3, "plans": {"a": {"burst": 2}}`):           "limit must be",
		withRule(`"limit": "5/s", "burst": "x", "cost": 7`):                                              "burst must be",
		withRule(`"limit": "5/s", "key": ["ip", "barer"], "overrides": {"::1, a": {"limit": 1}}`):        "unknown key",
		withRule(`"limit": "5/s", "methods": "PSOT", "costs": {"POST": 2}`):                              "unknown method",
		withRule(`"limit": "5/s", "costs": {"PSOT": 2, "*": 1}`):                                         "is not a method",
		withRule(`"limit": "5/s", "block": 60, "maxBlock": "1d"`):                                        "no unit",
		withRule(`"limit": "5/s", "key": "global", "overrides": {"a": {"limit": 1}, "b": {"limit": 1}}`): "no overrides",
		`{"routes": {"route": "u/{id}", "key": "path:id", "except": "/u/1", "limit": "5/s"}}`:            "must begin with",
		`{"routes": [{"route": "a", "limit": "5/s"}, {"route": "/*", "limit": "5/s"}]}`:                  "must begin with",
		`{"algorithm": "InFlite", "routes": [{"route": "/", "limit": 1}, {"route": "/a", "limit": 1}]}`:  "unknown algorithm",
		`{"headers": {"limt": "X-Limit"}}`:                                                               "unknown field",
		`{"limitsAPI": [7]}`:                                                                             "must be an object",
		`{"limit": 1, "routes": [1 2]}`:                                                                  "check the quotes",
	} {
		lines := errorLines(t, text)
		assert.Len(t, lines, 1, text)
		assert.Contains(t, lines[0], want)
	}
}

func TestSpellingsOfALimitAndItsInterval(t *testing.T) {
	for fields, per := range map[string]time.Duration{
		`"limit": "100/min"`:                   time.Minute,
		`"limit": "100/1h"`:                    time.Hour,
		`"limit": "100/s"`:                     time.Second,
		`"limit": " 100 / 15 Minutes "`:        15 * time.Minute,
		`"limit": "100 per minute"`:            time.Minute,
		`"limit": "100 PER 2d"`:                48 * time.Hour,
		`"limit": "100/month"`:                 algorithms.Month,
		`"limit": 100, "interval": "minute"`:   time.Minute,
		`"limit": 100, "interval": "Day"`:      24 * time.Hour,
		`"limit": 100, "interval": "per hour"`: time.Hour,
		`"limit": 100, "interval": "per year"`: algorithms.Year,
	} {
		const calendar = `"algorithm": "CalendarWindow", `
		want := algorithms.Quota{Limit: 100, Per: per}
		assert.Equal(t, want, readRule(t, calendar+fields).Quota, fields)

		r := readRule(t, calendar+fmt.Sprintf(`"limit": "1/w", "plans": {"a": {%s}}, "overrides": {"a": {%[1]s}}`, fields))
		override, _ := r.Override("a")
		assert.Equal(t, want, r.Plans["a"], fields)
		assert.Equal(t, want, override, fields)
	}
	assert.Equal(t, readRule(t, `"limit": 100, "interval": "1m"`), readRule(t, `"limit": "100/min"`))
	assert.Equal(t, read(t, `{"limitsIp": {"limit": 5, "window": 1, "unit": "s"}}`).Rules, read(t, `{"limitsIp": {"limit": "5/s"}}`).Rules)
}

func TestADescriptionChangesNothing(t *testing.T) {
	const text = `{@ "routes": [{@ "route": "/", "limit": "1/s", "plans": {"a": {@ "limit": 2}}, "overrides": {"a": {@ "limit": 3}}}]}`
	assert.Equal(t, read(t, strings.ReplaceAll(text, "@", "")).Rules, read(t, strings.ReplaceAll(text, "@", `"description": "two\nlines",`)).Rules)
}

func TestABodyKey(t *testing.T) {
	key := readRule(t, `"limit": "1/s", "key": "body:userName"`).Key
	assert.Equal(t, rulefile.Key{Parts: []rulefile.Part{{Source: rulefile.Body, Name: "userName", IgnoreCase: true}}}, key)
	assert.Equal(t, "alice", key.Parts[0].Normalize(" Alice\t"))
	assert.Equal(t, "007", key.Parts[0].Normalize("007"))

	r := readRule(t, `"limit": "1/s", "key": ["ip", "body:user"], "ignoreCase": false`)
	assert.Equal(t, "/* by ip,body:user", r.Name)
	assert.Equal(t, "Alice", r.Key.Parts[1].Normalize("Alice"))
	assert.True(t, r.Key.Has(rulefile.Body))
	assert.False(t, r.Key.Has(rulefile.Query))
}

func TestBlocksHeadersAndRefusals(t *testing.T) {
	file := read(t, `{"refusalFormat": "json", "routes": [
		{"name": "a", "route": "/*", "except": ["/*.css", "/assets/*.js"], "key": "body:user", "limit": "5/min",
		 "countStatus": 401, "block": "hour", "maxBlock": "1d", "headers": "none"},
		{"name": "b", "route": "/", "limit": "5/min", "block": "1m", "shadow": true,
		 "overrides": {"10.0.0.0/8": {"limit": 9}, "::/0": {"limit": 9}, "10.0.0.1": {"limit": 9}}}
	]}`)
	assert.True(t, file.JSON)
	assert.False(t, read(t, `{"refusalFormat": "text"}`).JSON)
	assert.Equal(t, 24*time.Hour, file.Rules[0].MaxBlock)
	assert.True(t, file.Rules[0].NoHeaders)
	assert.False(t, file.Rules[1].NoHeaders)
	assert.Equal(t, `2 rules. Every rule that matches a request applies to it.

a
  any request to any path
  except any path that ends in .css, and any path under /assets that ends in .js
  5 per minute for each value of the field user in the body, in any letter case (TokenBucket)
  only a response of 401 counts, which needs a Go program or -upstream
  the key is read from the body, which needs a Go program or -upstream
  the counted response that uses up the allowance blocks the key for 1 hour
  a block that starts within 1 day of the last one's end lasts twice as long, up to 1 day
  its responses carry no limit headers, only Retry-After

b
  any request to /
  5 per minute for each caller (TokenBucket)
  but 9 per minute for 1 listed key
  but 9 per minute for each client in 2 listed ranges
  going over would block the key for 1 minute, but a shadow rule blocks nobody
  shadow: counted and reported, but nobody is refused

A refusal has a JSON body.
While the storage is out, each process enforces the limits by itself.
`, file.String())
}
