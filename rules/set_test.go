package rules_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	_ "time/tzdata"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimiter/ratelimiter/rules"
)

func parse(t testing.TB, text string) *rules.Set {
	t.Helper()
	set, err := rules.Parse("rules.json", []byte(text))
	require.NoError(t, err, text)
	return set
}

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

var samples = []string{"routes", "limits", "full", "plans", "tolerance"}

func TestSamplesInPlainWords(t *testing.T) {
	for _, name := range samples {
		set, err := rules.Load(filepath.Join("testdata", name+".json"))
		require.NoError(t, err)
		assert.Equal(t, sample(t, name+".txt"), set.String())
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)
			require.NoError(t, err)
			return s
		}
	}
	for way, save := range map[string]func(string) string{
		"byte-order mark": func(s string) string { return "\uFEFF" + s },
		"UTF-16 LE":       utf16(unicode.LittleEndian),
		"UTF-16 BE":       utf16(unicode.BigEndian),
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"comments": func(s string) string {
			return "/* it's [ours] */" + strings.ReplaceAll(s, "\n", " // \"{\n") + "// end"
		},
		"trailing commas": strings.NewReplacer(" }", ", }", "}\n  ]", "},\n  ]").Replace,
		"letter case":     strings.NewReplacer(`"limit"`, `"LIMIT"`, "routes", "Routes", "POST", "post", "X-Api-Key", "x-api-key", `"ip"`, `"IP"`, "minutes", "Minutes").Replace,
		"separators":      strings.NewReplacer("TokenBucket", "token_bucket", "SlidingWindow", "sliding-window-", "onFailure", "on_failure", "FixedWindowCounter", "fixed window").Replace,
		"quoted":          strings.NewReplacer(": 5,", `: "5",`, ": 3,", `: " 3",`, "true", `"TRUE"`).Replace,
		"numbers":         strings.NewReplacer("2000,", "2e3,", ": 70,", ": 70.0,").Replace,
		"other spellings": strings.NewReplacer("limitsIp", "limitByIp", `["POST"]`, `"POST"`, `"10.0.0.0/8"`, `"::ffff:10.1.0.0/104"`).Replace,
		"null":            strings.NewReplacer(`"limit": 3,`, `"limit": 3, "burst": null,`).Replace,
	} {
		changed := false
		for _, name := range samples {
			clean := sample(t, name+".json")
			changed = changed || save(clean) != clean
			assert.Equal(t, sample(t, name+".txt"), parse(t, save(clean)).String(), "%s, %s", name, way)
		}
		assert.True(t, changed, way)
	}
}

func TestLengthsOfTime(t *testing.T) {
	for text, want := range map[string]string{
		"90s": "90 seconds", "1h30m": "90 minutes", "1d": "day", "15 minutes": "15 minutes", "1 hour 30 min": "90 minutes",
		"1.5H": "90 minutes", "0.1s": "100 milliseconds", "500ms": "500 milliseconds", "2w": "2 weeks", "5\u00a0s": "5 seconds",
	} {
		set := parse(t, fmt.Sprintf(`{"routes": [{"route": "/", "limit": 1, "interval": %q}]}`, text))
		assert.Contains(t, set.String(), "1 per "+want+" for", text)
	}
	for _, unit := range []string{"milliseconds", "seconds", "minutes", "hours", "days"} {
		set := parse(t, fmt.Sprintf(`{"limitsIp": {"limit": 1, "window": 2, "unit": %q}}`, unit))
		assert.Contains(t, set.String(), "1 per 2 "+unit)
	}
}

func TestErrorsGiveTheFileTheLineAndTheRemedy(t *testing.T) {
	const ok = `"route": "/", "limit": 1, "interval": "1s"`
	inRoute := map[string]string{
		ok + `, "limt": 2`:                                   `unknown field "limt"; the fields here are name, route,`,
		ok + `, "Limit": 2`:                                  "limit is given twice; remove one",
		ok + `, "algorithm": "Leaky"`:                        `unknown algorithm "Leaky"; use one of TokenBucket,`,
		ok + `, "algorithm": "SlidingWindowLog", "burst": 2`: "only a TokenBucket has a burst",
		ok + `, "burst": 0`:                                  "burst must be at least 1",
		ok + `, "methods": ["PSOT"]`:                         `unknown method "PSOT"`,
		ok + `, "methods": []`:                               "methods is empty",
		ok + `, "key": "form:id"`:                            `unknown key "form:id"; use "ip"`,
		ok + `, "key": "cookie:a b"`:                         "not a valid cookie name",
		ok + `, "key": "path:id"`:                            `the route "/" has no {id}`,
		ok + `, "key": []`:                                   "key is empty",
		ok + `, "key": ["ip", "IP"]`:                         `key has "IP" twice`,
		ok + `, "key": ["ip", "global"]`:                     "cannot be part of a list",
		ok + `, "key": ["ip", "bearer"], "overrides": {"s3cret": {"limit": 1}}`:                                      "has 2 parts",
		ok + `, "key": "query:u", "ignoreCase": true, "overrides": {"s3cret": {"limit": 1}, "S3CRET": {"limit": 2}}`: "two overrides",
		ok + `, "except": "/healthz"`: "leaves nothing out",
		ok + `, "except": "/*.css"`:   "leaves nothing out",
		`"route": "/", "algorithm": "InFlight", "limit": 1, "block": "1m", "maxBlock": "1d"`: "has no maxBlock",
		ok + `, "maxBlock": "1d"`:                                                        `add it, as in "block"`,
		ok + `, "block": "1h", "maxBlock": "1m"`:                                         "shorter than the block of 1 hour",
		ok + `, "headers": "ietf"`:                                                       "chosen for the whole file",
		ok + `, "overrides": {"sha256:s3cret": {"limit": 1}}`:                            "printf %s KEY | sha256sum",
		ok + `, "overrides": {s3cret: {"limit": 1}}`:                                     "check the quotes",
		ok + `, "plans": {"a": {"limit": "1/s", "interval": "1s"}}`:                      "already has an interval",
		`"route": "/", "limit": "9/min", "interval": "1s"`:                               `the limit "9/min" already has an interval`,
		`"route": "/", "limit": "9/fortnight"`:                                           `limit: unknown unit "fortnight"`,
		`"route": "/", "limit": "1,000/min"`:                                             "plain digits",
		`"route": "/", "limit": "9 a minute"`:                                            "plain digits",
		`"route": "/", "limit": 1, "interval": "minutes"`:                                "not a length of time",
		`"route": "/api/v[0-9]+/users", "limit": "1/s"`:                                  "write {name}",
		`"route": "/*.css", "limit": "1/s"`:                                              `may only end a path in "except"`,
		ok + `, "cost": 2`:                                                               "could never pass",
		ok + `, "costs": {"/": 2}`:                                                       "could never pass",
		ok + `, "costs": {"/": null}`:                                                    "a cost is missing",
		ok + `, "costs": {"/export": 1}`:                                                 "would never apply",
		ok + `, "methods": "GET", "costs": {"POST": 1}`:                                  "would never apply",
		ok + `, "costs": {"PSOT /": 1}`:                                                  "is not a method, a route or both",
		ok + `, "costs": {"GET /": 1, "head /": 0}`:                                      "twice",
		ok + `, "plans": {"pro": 5}`:                                                     "a plan must be an object",
		ok + `, "plans": {"": {"limit": 1}}`:                                             "empty name",
		ok + `, "plans": {"a": {"limit": 1}, "a": {"limit": 1}}`:                         "given twice",
		ok + `, "countStatus": [41]`:                                                     "is not a status",
		ok + `, "countStatus": []`:                                                       "countStatus is empty",
		ok + `, "zone": "UTC"`:                                                           `only a CalendarWindow has "zone"`,
		ok + `, "algorithm": "CalendarWindow", "zone": "Berlin"`:                         `unknown zone "Berlin"`,
		ok + `, "algorithm": "CalendarWindow", "zone": "Local"`:                          "unknown zone",
		ok + `, "algorithm": "CalendarWindow", "anchor": "01/02/2026"`:                   "is not a date",
		ok + `, "algorithm": "CalendarWindow", "anchor": "2026-02-30"`:                   "is not a date",
		ok + `, "algorithm": "CalendarWindow", "plans": {"a": {"interval": "3 months"}}`: "only one day, week, month or year",
		ok + `, "algorithm": "InFlight"`:                                                 "it has no interval",
		`"route": "/", "limit": 1, "algorithm": "InFlight", "countStatus": 401`:          "it has no countStatus",
		ok + `, "wait": 2`:                                                               "no unit",
		ok + `, "message": "a\r\nb"`:                                                     "invisible character",
		`"route": [], "limit": 1, "interval": "1s"`:                                      "route is empty",
		`"route": "/a.*/b", "limit": 1, "interval": "1s"`:                                ".* may only end the last segment",
		`"route": "/a/.*", "limit": 1, "interval": "1s"`:                                 "end with /*",
		ok + `, "key": "header:"`:                                                        "unknown key",
		ok + `, "host": "*.example.com"`:                                                 "is not a host",
		ok + `, "host": "https://example.com"`:                                           "is not a host",
		ok + `, "shadow": "maybe"`:                                                       "use one of false, true",
		ok + `, "name": "a\nb"`:                                                          "invisible character U+000A",
		`"route": "/a\u200b", "limit": 1, "interval": "1s"`:                              "invisible character U+200B",
		ok + `, "block": "` + strings.Repeat("1s", 3000) + `"`:                           "longer than 4096 bytes",
		ok + `, "block": 60`:                                                             "no unit",
		ok + ", \"name\": \"caf\xe9\"":                                                   "save the file as UTF-8",
		ok + `, "overrides": {"s3cret": {}}`:                                             "limit is missing",
		ok + `, "overrides": {"s3cret": 5}`:                                              "an override must be an object",
		ok + `, "key": "ip", "overrides": {"s3cret": {"limit": 1}}`:                      "must be for one address",
		ok + `, "key": "global", "overrides": {"s3cret": {}}`:                            "no overrides",
		ok + `, "overrides": {"s3cret": {"limit": 1}, "s3cret": {"limit": 2}}`:           "two overrides",
		`"route": "/", "interval": "1s"`:                                                 `limit is missing; add it, as in "limit": 10`,
		`"route": "/", "limit": 1`:                                                       "interval is missing",
		`"limit": 1, "interval": "1s"`:                                                   "route is missing",
		`"route": "/", "limit": 1, "interval": 30`:                                       `no unit; write it like "30s"`,
		`"route": "/", "limit": 1, "interval": "1h30"`:                                   "no unit",
		`"route": "/", "limit": 1, "interval": "1M"`:                                     "minutes or months",
		`"route": "/", "limit": 1, "interval": "1 month"`:                                `unknown unit "month"`,
		`"route": "/", "limit": 1, "interval": "0s"`:                                     "out of range",
		`"route": "/", "limit": 1, "interval": "999999d"`:                                "out of range",
		`"route": "/", "limit": 1, "interval": "-1s"`:                                    "not a length of time",
		`"route": "/", "limit": -1, "interval": "1s"`:                                    "limit must be a whole number",
		`"route": "/", "limit": 1.5, "interval": "1s"`:                                   "limit must be a whole number",
		`"route": "/", "limit": "1.000", "interval": "1s"`:                               "plain digits",
		`"route": "/", "limit": 1e99, "interval": "1s"`:                                  "limit must be a whole number",
		`"route": "api", "limit": 1, "interval": "1s"`:                                   `must begin with "/"`,
		`"route": "/a/*/b", "limit": 1, "interval": "1s"`:                                "* may only be the last segment",
		`"route": "/a*", "limit": 1, "interval": "1s"`:                                   "end with /*",
		`"route": "/a/:id", "limit": 1, "interval": "1s"`:                                "write {name}",
		`"route": "/a/{rest...}", "limit": 1, "interval": "1s"`:                          "end with /*",
		`"route": "/a?b=1", "limit": 1, "interval": "1s"`:                                "only the path is matched",
		`"route": "/a/../b", "limit": 1, "interval": "1s"`:                               "names nothing",
		`"route": "/" "limit": 1`:                                                        "check the quotes, commas and brackets",
	}
	cases := map[string]string{
		`"routes": [{"name": "a", ` + ok + `}, {"name": "a", ` + ok + `}]`:     `two rules are named "a", this and the one on line 2`,
		`"routes": [{` + ok + `}, {` + ok + `}]`:                               "give each its own name",
		`"routes": [null]`:                                                     "has a null",
		`"routes": ["/a"]`:                                                     "must be an object",
		`"routes": ` + strings.Repeat(`["]",`, 1<<16):                          "nested more than 32 deep",
		`"onFailure": "ignore"`:                                                "use one of local, open, closed",
		`"exempt": ["::/0"]`:                                                   "would switch limiting off",
		`"exempt": ["10.0.0.0/33"]`:                                            "not an address or a range",
		`"limitsIp": {"limit": "1/s"}, "limitByIp": {}`:                        "two spellings of one field",
		`"limitsIp": {"limit": 1, "window": 1}`:                                "unit is missing",
		`"limitsIp": {"limit": 1, "window": "1m", "unit": "hours"}`:            "window must be a number",
		`"limitsIp": {"limit": 1, "window": 1, "unit": "fortnights"}`:          "unknown unit",
		`"limitsAPI": [{"identifier": "http://u:s3cret@h/a", "limit": "1/s"}]`: "identifier must be a whole URL",
		`"limitsAPI": [{"identifier": "shop.example", "limit": "1/s"}]`:        "identifier must be a whole URL",
		`"limitsAPI": [{"identifier": "/v[0-9]+/a", "limit": "1/s"}]`:          "regular expression",
		`"refusalFormat": "xml"`:                                               "use one of text, json",
		`"ipv6Bits": 0`:                                                        "from 1 to 128",
		`"planFrom": "query:plan"`:                                             "a client could choose",
		`"headers": ["standard", "draft"]`:                                     "use one of standard, github, ietf",
		`"headers": ["standard", "none"]`:                                      "beside others",
		`"headers": ["standard", {"limit": "ratelimit-limit"}]`:                "sent twice",
		`"headers": {"limit": "a b"}`:                                          "not a valid header name",
		`"cors": "app.example"`:                                                "is not an origin",
		`"cors": "https://*.example"`:                                          "is not an origin",
		`"cors": "https://app.example/path"`:                                   "is not an origin",
	}
	for fields, want := range inRoute {
		cases[`"routes": [{`+fields+`}]`] = want
	}
	for fields, want := range cases {
		_, err := rules.Parse("my.json", []byte("{\n"+fields+"\n}"))
		require.ErrorContains(t, err, want)
		assert.Regexp(t, `^my.json: line 2\b.*$`, err.Error(), "one mistake is one line")
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestUnusableFiles(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                "the file is empty",
		"[]":                                 "the file must be an object",
		"null":                               "the file must be an object",
		"{} {}":                              "line 1",
		"{}" + strings.Repeat(" ", 16<<20):   "larger than 16 MB",
		"# limits\nroutes:\n  - route: /a\n": "looks like YAML",
		"---\n{}":                            "looks like YAML",
		`{"routes": [{"route": "/", "overrides": {` + strings.Repeat(`"key": {"limit": 1},`, 1<<20): "most of it is overrides",
		`{"routes": [` + strings.Repeat(`{"route": "/", "limit": 1},`, 1<<20):                       "most of it is rules",
	} {
		_, err := rules.Parse("my.json", []byte(text))
		assert.ErrorContains(t, err, want)
	}
	_, err := rules.Load(filepath.Join(t.TempDir(), "absent.json"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestUnnamedRulesAreNamedAfterWhatTheyCover(t *testing.T) {
	assert.Equal(t, []string{"/a per 1 second", "/a per 1 day", "GET,POST example.com/a/{}/* by header:X-Key"}, parse(t, `{"routes": [
		{"route": "/a", "limit": 1, "interval": "1s"},
		{"route": "/A/", "limit": 1, "interval": "1d"},
		{"route": "/a/{id}/*", "methods": ["POST", "HEAD"], "host": "Example.com", "key": "header:x-key", "limit": 1, "interval": "1s"}
	]}`).Names())
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	require.NoError(t, err)
	agree := func(text string, valid bool) {
		doc, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, valid, schema.Validate(doc) == nil, text)
		_, err = rules.Parse("rules.json", []byte(text))
		assert.Equal(t, valid, err == nil, text)
	}
	for _, name := range samples {
		text := sample(t, name+".json")
		agree(text, true)
		agree(strings.Replace(text, "{", `{"$schema": "schema.json",`, 1), true)
		for _, field := range []string{`"limits": 1, "limit":`, `"burst":`, `"limit": -`} {
			agree(strings.Replace(text, `, "limit": `, ", "+field, 1), false)
		}
	}
	agree(strings.Replace(sample(t, "routes.json"), "30s", "30", 1), false)
	agree(strings.Replace(sample(t, "routes.json"), "30s", "1h 15 minutes", 1), true)
	agree(strings.Replace(sample(t, "limits.json"), "limitsIp", "limitByIp", 1), true)

	// Each template has values that are valid, and then values that are not.
	const rest = `"limit": 9, "interval": "1s"}]}`
	const inRule = `{"routes": [{"route": "/{id}/*", "%s": %%s, ` + rest
	for template, values := range map[string][2]string{
		`{"routes": [{"route": %s, ` + rest: {
			`"*" "/" "/a/" "//a" "/a/*" "/a/{}/b" "/a:b" "/a.*" "/{id}.*" "/.env" "/c++" "/$a" "/a(1)" "/a[0]" ["/a","/b"]`,
			`"a" "/u/:id" "/u/<id>" "/a*" "/*/a" "/.*" "/a.*/b" "/{a}b" "/{a...}" "/a/../b" "/." "/a?b" [] "/*.css" "/v[0-9]" "/(a|b)" "/a$" "/.+" "/\\d" "/[id]"`,
		},
		`{"routes": [{"route": "/", "limit": 1, "interval": %s}]}`:     {`"1s" ".5h" "2msec" "1h30m" "s" "minute"`, `"0s" "1" 1 "1M" "minutes" "month"`},
		`{"routes": [{"route": "/", "limit": %s}]}`:                    {`"9/min" "9/1h" "9/s" "9/day"`, `"9/" "/s" "9/1" "9/month" "1.5/s" "9/s","interval":"1s" "9/s","algorithm":"InFlight"`},
		`{"routes": [{"route": "/", "limit": "9/s", "maxBlock": %s}]}`: {`"1d","block":"1h"`, `"1d" 1,"block":"1h"`},
		`{"limitsIp": {"limit": %s}}`:                                  {`"9/s" "9/s","description":"a"`, `9 "9/s","window":"1s" "9/s","unit":"s"`},
		`{"refusalFormat": %s}`:                                        {`"json" "text"`, `"xml"`},
		fmt.Sprintf(inRule, "headers"):                                 {`"none" ["none"]`, `"ietf" [] {"limit":"L"}`},
		fmt.Sprintf(inRule, "description"):                             {`"a" "" "a\nb"`, ``},
		fmt.Sprintf(inRule, "overrides"):                               {`{"10.0.0.0/8":{"limit":"1/s"}} {"sha256:` + strings.Repeat("aB", 32) + `":{"limit":1}}`, `{"sha256:ab":{"limit":1}}`},
		fmt.Sprintf(inRule, "host"):                                    {`"a.example" "a.example.:80" "[::1]:80" "localhost"`, `"*.a.com" "http://a" "a..b" "a:b" "a/b"`},
		fmt.Sprintf(inRule, "burst"):                                   {`1 "10"`, `0 "0" "00" -1 1.5`},
		fmt.Sprintf(inRule, "algorithm"):                               {`"FixedWindow" "FixedWindowCounter"`, `"Leaky"`},
		fmt.Sprintf(inRule, "methods"):                                 {`"GET" ["GET"]`, `[] "GOT"`},
		fmt.Sprintf(inRule, "key"):                                     {`"bearer" "path:id" "query:a[b]" "cookie:s" "body:email" ["ip","bearer"] ["global"]`, `[] "path" "body" "bearer:a" "header:a,b" ["ip","ip"] ["ip","global"]`},
		fmt.Sprintf(inRule, "except"):                                  {`"/a" ["/a/*"] [] "/*.css" "*.css" "/a/*.min.js"`, `"a" ["/:a"] "/*.css/a" "/*.*" "/*/*.css"`},
		fmt.Sprintf(inRule, "countStatus"):                             {`401 ["4xx","200"]`, `[] 99 600 "6xx" "40x"`},
		fmt.Sprintf(inRule, "costs"):                                   {`{"POST":2} {"/a":0} {}`, `{"a":1} {"/a":-1} []`},
		fmt.Sprintf(inRule, "plans"):                                   {`{"a":{"limit":1}} {"a":{"limit":"1/h","description":"b"}}`, `{"a":{"description":"b"}} {"a":{"limit":"1/h","interval":"1h"}} {"a":{}} {"":{"limit":1}} {"a":1}`},
		fmt.Sprintf(inRule, "tolerance"):                               {`"0%" "1%" "0.5%" ".5%" "49.9%" "50%" "50.0%"`, `1 0.01 0 "1" "" "%" "-1%" "50.1%" "51%" "100%" "NaN%" "1%%" true ["1%"]`},
		fmt.Sprintf(inRule, "message"):                                 {`"a"`, `"" "a\nb" ["a"]`},
		`{"routes": [{"route": "/", "limit": 1, "algorithm": "CalendarWindow", %s}]}`: {
			`"interval":"1month" "interval":"year" "interval":"1d","zone":"Asia/Tokyo" "interval":"1w","anchor":"2026-01-31T09:00+02:00"`,
			`"interval":"2months" "zone":"UTC" "interval":"1d","zone":"Local" "interval":"1d","anchor":"31.1.2026" "interval":"1d","burst":2`,
		},
		`{"routes": [{"route": "/", "limit": 1%s}]}`:                {`,"algorithm":"InFlight"`, `,"algorithm":"InFlight","interval":"1s" ,"algorithm":"InFlight","tolerance":"1%" ,"cost":1 ,"interval":"1month" ,"interval":"1d","zone":"UTC"`},
		`{"algorithm": %s, "routes": [{"route": "/", "limit": 1}]}`: {`"InFlight"`, `"CalendarWindow"`},
		`{"ipv6Bits": %s}`:  {`1 128 "56"`, `0 129 "0" "129"`},
		`{"tolerance": %s}`: {`"1%"`, `1 "51%"`},
		`{"algorithm": "InFlight", "tolerance": "1%%", "routes": [{"route": "/", "limit": 1%s}]}`: {`,"cost":1`, `,"tolerance":"1%"`},
		`{"planFrom": %s}`: {`"header:X-Plan"`, `"X-Plan" "header:" "cookie:plan"`},
		`{"headers": %s}`:  {`"ietf" "none" ["none"] [] ["github",{"reset":"R"}]`, `"x" ["none","ietf"] {} {"limit":"a:b"}`},
		`{"cors": %s}`:     {`"*" ["https://a.example/"] "http://[::1]:80"`, `"a.example" "https://*.a" "https://a/b"`},
		`{"exempt": %s}`:   {`"10.0.0.1" ["::1/128"]`, `"a.example"`},
		`{"limitsIp": {"limit": 1, "window": %s}}`:                        {`"30s"`, `30 "30" "0s"`},
		`{"limitsIp": {"limit": 1, "unit": "minute", "window": %s}}`:      {`30 "1.5"`, `"30s" 0 "0"`},
		`{"limitsAPI": [{"limit": 1, "window": "1s", "identifier": %s}]}`: {`"payments" "/a" "a.example/" "a.example/b" "http://a.example" "http://a:1/b@c"`, `"a.example" "a:1" "/a?b" "http://u@a/b"`},
	} {
		for i, valid := range []bool{true, false} {
			for value := range strings.FieldsSeq(values[i]) {
				agree(fmt.Sprintf(template, value), valid)
			}
		}
	}
}

// FuzzParse checks that a file is either refused by name, or can be enforced.
func FuzzParse(f *testing.F) {
	for _, name := range samples {
		f.Add([]byte(sample(f, name+".json")))
	}
	f.Add([]byte(`{"routes": [{"route": "/*", "except": "/*.css", "limit": "9/min", "block": "hour", "maxBlock": "1d", "headers": "none",
		"overrides": {"10.0.0.0/8": {"limit": "1 per day"}, "::/0": {"burst": 2}}}], "refusalFormat": "json"} // a comment`))
	f.Fuzz(func(t *testing.T, data []byte) {
		before := bytes.Clone(data)
		set, err := rules.Parse("my.json", data)
		require.Equal(t, before, data)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "my.json: "), err)
			return
		}
		require.NotEmpty(t, set.String())
		limiter, err := rules.New(set, rules.Options{Plan: func(*http.Request) string { return "paid" }})
		require.NoError(t, err)
		defer limiter.Close()
		for _, name := range set.Names() {
			handler, err := limiter.Rule(name, backend)
			require.NoError(t, err)
			require.Contains(t, []int{200, 429}, send(handler, "GET /").Code)
		}
	})
}
