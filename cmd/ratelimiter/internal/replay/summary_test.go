package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimiter/ratelimiter/cmd/ratelimiter/internal/report"
	"github.com/ratelimiter/ratelimiter/internal/rules/rulefile"
	"github.com/ratelimiter/ratelimiter/internal/testing/traffic"
)

func generated(t *testing.T, l traffic.Log) string {
	var log strings.Builder
	require.NoError(t, l.Write(&log))
	return log.String()
}

// oneRule replays a rule of all paths by address.
func oneRule(t *testing.T, log, format string, args ...any) report.Rule {
	t.Helper()
	result, _ := replayed(t, fileOf(`"route": "/*", "key": "ip", `+fmt.Sprintf(format, args...)), log)
	return result.Rules[0]
}

func TestASuggestedLimitIsTheLowestThatRefusesSoFewKeys(t *testing.T) {
	shop := generated(t, traffic.Log{Lines: 8000, Clients: 5000, Length: time.Hour})
	for name, log := range map[string]string{"whole seconds": shop, "microseconds": caddyLog(randomVisits(1, 1000))} {
		for _, a := range compared {
			for _, more := range []string{``, `, "costs": {"POST": 2}`} {
				rule := `"algorithm": "` + rulefile.AlgorithmName(a) + `", "interval": "20s", "limit": %d` + more
				suggestions := oneRule(t, log, rule, 3).Suggestions
				require.Len(t, suggestions, 3)
				for _, s := range suggestions[:2] {
					at, below := oneRule(t, log, rule, s.Limit), oneRule(t, log, rule, s.Limit-1)
					share := float64(at.Keys) * s.PercentOfKeys / 100
					assert.Equal(t, s.KeysRefused, at.KeysRefused, "%s: %s", name, rule)
					assert.LessOrEqual(t, float64(at.KeysRefused), share, "%s: %s", name, rule)
					assert.Greater(t, float64(below.KeysRefused), share, "%s: %s", name, rule)
				}
			}
		}
	}
}

func TestSuggestionsHeedTheBurstTheStatusAndThePlacesInFlight(t *testing.T) {
	log := caddyLog(randomVisits(2, 1000))
	s := oneRule(t, log, `"limit": 4, "burst": 8, "interval": "5s"`).Suggestions[0]
	assert.Equal(t, 2*s.Limit, s.Burst)
	assert.Zero(t, oneRule(t, log, `"limit": %d, "burst": %d, "interval": "5s"`, s.Limit, s.Burst).Refused)
	assert.Positive(t, oneRule(t, log, `"limit": %d, "burst": %d, "interval": "5s"`, s.Limit-1, s.Burst-2).Refused)

	shop := generated(t, traffic.Log{Lines: 4000, Clients: 500, Length: time.Hour})
	for rule, log := range map[string]string{
		`"algorithm": "InFlight", "limit": %d`:                                                 log,
		`"limit": %d, "interval": "1m", "countStatus": [401]`:                                  shop,
		`"algorithm": "SlidingWindowLog", "limit": %d, "interval": "1m", "countStatus": [401]`: shop,
	} {
		limit := oneRule(t, log, rule, 1).Suggestions[0].Limit
		assert.Zero(t, oneRule(t, log, rule, limit).Refused, rule)
		assert.Positive(t, oneRule(t, log, rule, limit-1).Refused, rule)
	}
}

func TestEachOtherAlgorithmIsReportedAsItsOwnReplayWouldBe(t *testing.T) {
	log := generated(t, traffic.Log{Lines: 8000, Clients: 2000, Length: time.Hour})
	for _, more := range []string{``, `, "block": "1m"`, `, "costs": {"POST": 5}`, `, "countStatus": [200]`, `, "wait": "4s"`, `, "wait": "4s", "shadow": true`} {
		outcomes := oneRule(t, log, `"limit": 6, "interval": "20s"%s`, more).Algorithms
		require.Len(t, outcomes, 5)
		for _, o := range outcomes {
			own := oneRule(t, log, `"algorithm": %q, "limit": 6, "interval": "20s"%s`, o.Algorithm, more)
			assert.Equal(t, report.Outcome{Algorithm: o.Algorithm, Refused: own.Refused, KeysRefused: own.KeysRefused}, o, more)
			assert.Positive(t, o.Refused)
		}
	}
}

func combined(client string, second int, more string) string {
	at := time.Date(2026, time.March, 2, 9, 0, second, 0, time.UTC).Format("02/Jan/2006:15:04:05 -0700")
	return fmt.Sprintf(`%s [%s] "GET /a HTTP/1.1" 200 5 "-" "agent"%s`+"\n", client, at, more)
}

func TestWhoWasHitAndWhen(t *testing.T) {
	log := strings.Repeat(combined("192.0.2.1 - -", 0, ""), 3) + strings.Repeat(combined("host17.crawlers.example.com - -", 30, ""), 4) +
		combined("192.0.2.2 - -", 40, "") + combined("host17.crawlers.example.com - -", 50, "") + combined("192.0.2.1 - -", 3000, "")
	rule := oneRule(t, log, `"algorithm": "SlidingWindowLog", "limit": 2, "interval": "1m"`)
	at := func(second int) time.Time { return time.Date(2026, time.March, 2, 9, 0, second, 0, time.UTC) }

	assert.Equal(t, []int{10, 4, 3, 2}, []int{rule.Matched, rule.Refused, rule.Keys, rule.KeysRefused})
	assert.Equal(t, []report.Key{
		{Key: "host17.crawlers.example.com", Matched: 5, Refused: 3, Peak: 5, FirstRefused: at(30), LastRefused: at(50)},
		{Key: "192.0.2.1", Matched: 4, Refused: 1, Peak: 3, FirstRefused: at(0), LastRefused: at(0)},
	}, rule.Top)
	assert.Equal(t, []report.Peak{{Peak: 1, Keys: 1}, {Peak: 3, Keys: 1}, {Peak: 5, Keys: 1}}, rule.Peaks)

	want := report.Timeline{From: at(0), StepSeconds: 30, Allowed: make([]int, 101), Refused: make([]int, 101)}
	want.Allowed[0], want.Refused[0], want.Allowed[1], want.Refused[1], want.Allowed[100] = 2, 1, 3, 3, 1
	assert.Equal(t, want, rule.Timeline)
	assert.Empty(t, rule.Warnings)
}

func TestItSaysWhatTheLogCannotShow(t *testing.T) {
	log := combined("192.0.2.1 - alice", 0, "") + combined("10.0.0.1 - -", 120, ` "192.0.2.9"`)
	for rule, warning := range map[string]string{
		`"limit": 5, "interval": "500ms"`:                              "cannot judge an allowance that comes back in less than a second",
		`"limit": 6000, "burst": 10, "interval": "1m"`:                 "cannot judge an allowance that comes back in less than a second",
		`"limit": 5, "interval": "1s"`:                                 "figures are rough",
		`"limit": 5, "interval": "1d"`:                                 "covers less than 1 day",
		`"limit": 5, "algorithm": "InFlight"`:                          "cannot judge a limit on requests in flight",
		`"limit": 5, "interval": "1m", "key": "header:X-Api-Key"`:      "(the value of the header X-Api-Key) in 2 of 2 requests",
		`"limit": 5, "interval": "1m", "key": "basic-auth"`:            "in 1 of 2 requests",
		`"limit": 5, "interval": "1m", "host": "example.com"`:          "does not show the host",
		`"limit": 5, "interval": "1m", "plans": {"pro": {"limit": 9}}`: "shows no plan",
	} {
		result, _ := replayed(t, fileOf(`"route": "/*", `+rule), log)
		require.Len(t, result.Rules[0].Warnings, 1, rule)
		assert.Contains(t, result.Rules[0].Warnings[0], warning)
		require.Len(t, result.Warnings, 1)
		assert.Contains(t, result.Warnings[0], "a proxy at 10.0.0.1")
	}
}

func TestWithNoRulesItMeasuresEachClient(t *testing.T) {
	var log strings.Builder
	for _, second := range []int{0, 0, 30, 59, 60, 61, 3000, 3600} {
		log.WriteString(combined("10.0.0.1 - -", second, ` "192.0.2.9"`))
	}
	result, _ := replayed(t, "", log.String())
	var limits []int
	for _, rule := range result.Rules {
		assert.Equal(t, "192.0.2.9", rule.Top[0].Key)
		assert.Equal(t, 8, rule.Matched)
		limits = append(limits, rule.Suggestions[0].Limit)
	}
	assert.Equal(t, []int{2, 4, 7}, limits)

	var text strings.Builder
	require.NoError(t, result.WriteText(&text))
	_, file, _ := strings.Cut(text.String(), "{")
	suggested, _ := replayed(t, "{"+file, log.String())
	assert.Equal(t, result.Rules[1].Suggestions, suggested.Rules[0].Suggestions, "the printed rule file finds the same clients")
	assert.Empty(t, suggested.Warnings)
}

func TestAProxyWithAPublicAddressIsPointedOutOnlyIfItBringsMuchOfTheTraffic(t *testing.T) {
	forwarded := combined("198.51.100.1 - -", 0, ` "192.0.2.9"`)
	result, _ := replayed(t, "", forwarded)
	require.Len(t, result.Warnings, 1)
	assert.Contains(t, result.Warnings[0], "a proxy at 198.51.100.1")

	result, _ = replayed(t, "", forwarded+strings.Repeat(combined("192.0.2.1 - -", 0, ""), 9))
	assert.Empty(t, result.Warnings)
}

func TestTheSkippedLineShowsNoSecret(t *testing.T) {
	for line, want := range map[string]string{
		`192.0.2.1 - - [02/Mar/2026:09:00:00 +0000] "GET /a?api_key=s3cret HT`: `192.0.2.1 - - [02/Mar/2026:09:00:00 +0000] "GET /a?... HT`,
		`{"request":{"uri":"/a","headers":{"X-Api-Key":["s3cret"`:              `{"request":{"uri":"/a","headers"...`,
	} {
		result, _ := replayed(t, "", combined("192.0.2.1 - -", 0, "")+line)
		assert.Equal(t, want, result.FirstSkipped.Text)
	}
}

func TestARuleThatAStricterOneHidesIsPointedOut(t *testing.T) {
	result, _ := replayed(t, fileOf(`"name": "loose", "route": "/*", "limit": 5, "interval": "10s"`, `"route": "/a", "limit": 2, "interval": "10s"`),
		strings.Repeat(combined("192.0.2.1 - -", 0, ""), 9)+combined("192.0.2.1 - -", 60, ""))
	assert.Zero(t, result.Rules[0].Refused)
	assert.Equal(t, []string{"Other rules refused some of this rule's requests first. Alone, it would have refused 4."}, result.Rules[0].Warnings)
	assert.Empty(t, result.Rules[1].Warnings)
}
